//! The event that comes before a table's rows, and tells how they are stored.

use std::sync::Arc;

use afterimage_model::{Row, find_name};

use super::layout::Layout;
use crate::mysql::Declared;
use crate::mysql::server::{Fault, Result, Server};
use crate::mysql::value::{Bytes, Charset, Kind};

pub(in crate::mysql) struct TableMap<'a> {
    pub id: usize,
    pub database: &'a [u8],
    pub name: &'a [u8],
    pub columns: &'a [u8],
}

/// How to read one table's row events into its declared columns.
pub(in crate::mysql) struct Shape {
    /// For each logged column.
    pub columns: Vec<Kind>,
    /// For each declared column, the logged one.
    pub sources: Vec<Option<usize>>,
    /// For each declared column, a row of one cell.
    pub defaults: Vec<Option<Row>>,
    /// MySQL's names for the key's columns.
    pub key_names: Vec<String>,
}

/// The optional fields of a table map, by their tags. Names and labels need `binlog_row_metadata = FULL`.
struct Metadata<'a>([Option<&'a [u8]>; 12]);

const SIGNS: usize = 1;
const TEXT_CHARSETS: usize = 2;
const NAMES: usize = 4;
const SET_LABELS: usize = 5;
const ENUM_LABELS: usize = 6;
const LABEL_CHARSETS: usize = 10;

const ENUM: u8 = 247;
const SET: u8 = 248;
const STRING: u8 = 254;

impl<'a> TableMap<'a> {
    pub fn parse(event: &'a [u8]) -> Option<Self> {
        let mut input = Bytes(event);
        let (id, _flags) = (input.number(6)?, input.take(2)?);
        let mut name = || input.counted().filter(|_| input.take(1).is_some());
        Some(Self { id, database: name()?, name: name()?, columns: input.0 })
    }

    /// `None` if neither the event nor `layout` names the columns.
    pub async fn shape(
        &self,
        layout: Option<&Layout>,
        declared: &Declared,
        server: &mut Server,
    ) -> Result<Option<Shape>> {
        let (types, _, metadata) = self.parts().ok_or_else(malformed)?;
        let names: Vec<String> = match (metadata.0[NAMES], layout) {
            (Some(names), _) => counted(names).map(|name| String::from_utf8_lossy(name).into_owned()).collect(),
            (None, Some(layout)) => layout.0.iter().map(|column| column.name.clone()).collect(),
            (None, None) => return Ok(None),
        };
        if names.len() != types.len() {
            return Err(Fault::Lasting(format!(
                "the log has {} columns for {}, not {}: was it altered with sql_log_bin = 0?",
                types.len(),
                declared.table,
                names.len()
            )));
        }
        let known = |at: usize| layout?.0.iter().find(|column| column.name == names[at]);
        let labels = |at: usize| known(at).map(|column| column.labels.clone()).unwrap_or_default();
        let columns = self.kinds(labels, server).await?;

        let source = |column: &afterimage_model::Column| find_name(names.iter().map(String::as_str), &column.name);
        let sources: Vec<_> = declared.schema.columns.iter().map(source).collect();
        let default = |source: &Option<usize>| hex::decode(known((*source)?)?.default.as_ref()?).ok();
        let defaults = sources.iter().map(|source| default(source).map(|cell| Row::from_bytes(&cell))).collect();
        let key_name = |&at: &usize| {
            let missing = || format!("{} has no column {}", declared.table, declared.schema.columns[at].name);
            sources[at].map(|source| names[source].clone()).ok_or_else(|| Fault::Lasting(missing()))
        };
        let key_names = declared.schema.key.iter().map(key_name).collect::<Result<_>>()?;
        Ok(Some(Shape { columns, sources, defaults, key_names }))
    }

    /// How each column is stored. `known_labels` serves where the event has none.
    pub async fn kinds(
        &self,
        known_labels: impl Fn(usize) -> Vec<Option<String>>,
        server: &mut Server,
    ) -> Result<Vec<Kind>> {
        let (types, mut details, metadata) = self.parts().ok_or_else(malformed)?;
        let (mut numbers, mut texts, mut labelled) = (0, 0, 0);
        let mut label_lists = [ENUM_LABELS, SET_LABELS].map(|tag| metadata.0[tag].map(Bytes));
        let mut columns = Vec::new();
        for (at, &column_type) in types.iter().enumerate() {
            let mut detail = || details.number(1).ok_or_else(malformed);
            let is_number = matches!(column_type, 1..=5 | 8 | 9 | 13 | 246);
            let signs = metadata.0[SIGNS].and_then(|signs| signs.get(numbers / 8));
            let unsigned = signs.is_some_and(|signs| signs & 0x80 >> (numbers % 8) != 0);
            numbers += usize::from(is_number);
            let mut text = async |header, least, server: &mut Server| -> Result<Kind> {
                texts += 1;
                let charset = metadata.charset(TEXT_CHARSETS, texts - 1, server).await?;
                let is_binary = matches!(*charset, Charset::Binary);
                Ok(if is_binary { Kind::Bytes { header, least } } else { Kind::Text { header, charset } })
            };
            let header_for = |most: usize| if most > 255 { 2 } else { 1 };
            let kind = match column_type {
                1 | 2 => Kind::Integer { bytes: column_type.into(), unsigned },
                9 => Kind::Integer { bytes: 3, unsigned },
                3 => Kind::Integer { bytes: 4, unsigned },
                8 => Kind::Integer { bytes: 8, unsigned },
                4 => detail().map(|_size| Kind::Float)?,
                5 => detail().map(|_size| Kind::Double)?,
                246 => Kind::Decimal { precision: detail()?, scale: detail()? },
                13 => Kind::Year,
                10 | 14 => Kind::Date,
                17 => Kind::Timestamp { digits: detail()?.min(6) as u8 },
                18 => Kind::DateTime { digits: detail()?.min(6) as u8 },
                19 => Kind::Time { digits: detail()?.min(6) as u8 },
                16 => Kind::Bits { bytes: (detail()?.min(1) + detail()?).min(8) },
                245 => Kind::Json { header: detail()? },
                // A geometry.
                255 => Kind::Bytes { header: detail()?, least: 0 },
                // A BLOB, a TEXT or a VECTOR.
                252 | 242 => text(detail()?, 0, server).await?,
                15 => text(header_for(detail()? | detail()? << 8), 0, server).await?,
                STRING => match (detail()? as u8, detail()?) {
                    (real @ (ENUM | SET), bytes) => {
                        let labels = match &mut label_lists[usize::from(real == SET)] {
                            Some(lists) => {
                                let charset = metadata.charset(LABEL_CHARSETS, labelled, server).await?;
                                next_labels(lists, &charset).ok_or_else(malformed)?
                            }
                            None => known_labels(at),
                        };
                        labelled += 1;
                        if real == SET { Kind::Set { bytes, labels } } else { Kind::Enum { bytes, labels } }
                    }
                    // Two bits of the length are flipped into the type.
                    (real, low) => {
                        let most = usize::from(!real & 0x30) << 4 | low;
                        text(header_for(most), most, server).await?
                    }
                },
                other => {
                    return Err(Fault::Lasting(format!("column {} has the unknown type {other} in the log", at + 1)));
                }
            };
            columns.push(kind);
        }
        Ok(columns)
    }

    fn parts(&self) -> Option<(&'a [u8], Bytes<'a>, Metadata<'a>)> {
        let mut input = Bytes(self.columns);
        let (types, details) = (input.counted()?, input.counted()?);
        let _nullable = input.take(types.len().div_ceil(8))?;
        let mut fields = [None; 12];
        while let Some(tag) = input.number(1) {
            let value = input.counted()?;
            fields.get_mut(tag).map(|field| field.replace(value));
        }
        Some((types, Bytes(details), Metadata(fields)))
    }
}

impl Metadata<'_> {
    /// The field at `tag` holds a default and its exceptions; the next one lists every column instead.
    async fn charset(&self, tag: usize, index: usize, server: &mut Server) -> Result<Arc<Charset>> {
        let numbers = |field: &[u8]| {
            let mut input = Bytes(field);
            std::iter::from_fn(|| input.packed()).collect::<Vec<_>>()
        };
        let collation = match (self.0[tag].map(numbers).as_deref(), self.0[tag + 1].map(numbers)) {
            (Some([usual, exceptions @ ..]), _) => {
                Some(exceptions.as_chunks().0.iter().find(|[at, _]| *at == index).map_or(*usual, |[_, own]| *own))
            }
            (_, all) => all.and_then(|all| all.get(index).copied()),
        };
        server.charset_of(collation.ok_or_else(malformed)? as u64).await
    }
}

fn next_labels(lists: &mut Bytes<'_>, charset: &Charset) -> Option<Vec<Option<String>>> {
    (0..lists.packed()?).map(|_| Some(charset.decode(lists.counted()?).map(String::from))).collect()
}

fn counted(field: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut input = Bytes(field);
    std::iter::from_fn(move || input.counted())
}

fn malformed() -> Fault {
    Fault::Lasting("a table's description in the binary log cannot be read".into())
}
