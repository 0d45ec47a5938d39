//! The options of a table that is read from files.

use std::time::Duration;

use afterimage_model::Schema;
use encoding_rs::Encoding;

use crate::columns::find_column;
use crate::options::{Options, Setting};
use crate::{FileFormat, Origin, SourceSpec, SqlError, ValueFormat};

#[derive(Clone, Debug)]
pub struct FileOptions {
    /// Of files that have no byte order mark. `None` is UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// The column of each `{name}` in the pattern.
    pub path_columns: Vec<usize>,
    pub complete_by: Option<CompleteBy>,
    /// How long a file must stay unchanged before the service takes it for complete.
    pub settle_time: Duration,
}

/// Each file is the whole content of a group of rows.
#[derive(Clone, Debug)]
pub struct CompleteBy {
    /// The rows of a group agree in these. With none, the group is the table.
    pub columns: Vec<usize>,
    pub max_delete: MaxDelete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxDelete {
    /// Of the rows that the group has.
    Percent(f64),
    Rows(u64),
}

/// The options as written, until the columns are known.
#[derive(Default)]
pub(crate) struct Written {
    options: FileOptions,
    complete_by: Option<Setting>,
    max_delete: Option<Setting>,
}

/// Windows code pages under the names that Python and Java give them, which the Encoding Standard lacks.
const CODE_PAGES: [(&str, &str); 5] =
    [("cp932", "shift_jis"), ("cp936", "gbk"), ("cp949", "euc-kr"), ("ms949", "euc-kr"), ("cp950", "big5")];

impl Default for FileOptions {
    fn default() -> Self {
        Self { encoding: None, path_columns: Vec::new(), complete_by: None, settle_time: Duration::from_secs(10) }
    }
}

impl MaxDelete {
    pub fn allows(self, deletes: u64, rows: u64) -> bool {
        match self {
            Self::Percent(percent) => deletes as f64 * 100.0 <= percent * rows as f64,
            Self::Rows(most) => deletes <= most,
        }
    }
}

impl std::fmt::Display for MaxDelete {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Rows(rows) => write!(f, "{rows}"),
        }
    }
}

impl Written {
    pub fn take(options: &mut Options, origin: Option<&Origin>) -> Result<Self, SqlError> {
        if !matches!(origin, Some(Origin::File { .. }) | None) {
            return Ok(Self::default());
        }
        let encoding = options.take("ENCODING").map(|option| encoding(&option)).transpose()?;
        let mut plain = FileOptions { encoding: encoding.filter(|&it| it != encoding_rs::UTF_8), ..Default::default() };
        if let Some(micros) = options.duration("SETTLE_TIME")? {
            plain.settle_time = Duration::from_micros(micros.cast_unsigned());
        }
        Ok(Self { options: plain, complete_by: options.take("COMPLETE_BY"), max_delete: options.take("MAX_DELETE") })
    }

    /// `description` gains the group, since the local state is laid out by what the catalog says.
    pub fn resolve(
        self,
        spec: &SourceSpec,
        schema: &Schema,
        description: &mut String,
    ) -> Result<FileOptions, SqlError> {
        let mut options = self.options;
        let Origin::File { pattern, format, .. } = &spec.origin else { return Ok(options) };
        let has_plain_rows =
            *format == FileFormat::Lines && matches!(spec.format, ValueFormat::Json | ValueFormat::Csv);
        for part in pattern.split('{').skip(1) {
            let (name, _) = part.split_once('}').ok_or_else(|| SqlError::new("a { in FILE has no closing }"))?;
            let column = find_column(schema, name)?;
            if !has_plain_rows || options.path_columns.contains(&column) || spec.rest == Some(column) {
                return Err(SqlError::new(format!("FILE can fill {name} only once, and only for JSON or CSV rows")));
            }
            options.path_columns.push(column);
        }
        let Some(option) = self.complete_by else {
            return self.max_delete.map_or(Ok(options), |option| Err(option.error("it needs COMPLETE_BY")));
        };
        if !has_plain_rows || schema.key.is_empty() {
            return Err(option.error("it is for a table of JSON or CSV rows"));
        }
        let columns = option.columns(schema)?;
        if columns.iter().any(|&column| spec.ignored.contains(column)) {
            return Err(option.error("a column of the group cannot be in IGNORE_CHANGES"));
        }
        let names: Vec<_> = columns.iter().map(|&column| schema.columns[column].name.as_str()).collect();
        *description += &format!(", COMPLETE_BY '{}'", names.join(", "));
        let max_delete = self.max_delete.map_or(Ok(MaxDelete::Percent(50.0)), |option| max_delete(&option))?;
        options.complete_by = Some(CompleteBy { columns, max_delete });
        Ok(options)
    }
}

fn encoding(option: &Setting) -> Result<&'static Encoding, SqlError> {
    let label = option.value.trim();
    let code_page = CODE_PAGES.iter().find(|(name, _)| name.eq_ignore_ascii_case(label));
    Encoding::for_label_no_replacement(code_page.map_or(label, |(_, label)| label).as_bytes())
        .ok_or_else(|| option.error("write an encoding such as 'UTF-8', 'Shift_JIS', 'CP949' or 'windows-1252'"))
}

fn max_delete(option: &Setting) -> Result<MaxDelete, SqlError> {
    let value = option.value.trim();
    match value.strip_suffix('%') {
        Some(share) => share.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(MaxDelete::Percent),
        None => value.parse().ok().map(MaxDelete::Rows),
    }
    .ok_or_else(|| option.error("write a share of the group, such as '50%', or a number of rows"))
}
