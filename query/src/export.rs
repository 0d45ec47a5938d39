//! Writes whole rows as plain Parquet, for readers that know nothing of afterimage.

use std::sync::Arc;

use afterimage_history::{Backend, HistoryError};
use afterimage_model::{Micros, RowBuilder, find_name, time};
use arrow::array::RecordBatch;
use arrow::compute::partition;
use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::Ident;
use futures::TryStreamExt;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::Result;
use crate::output::Typed;
use crate::service::blocking;
use crate::{QueryError, Service};

/// A file is made in memory.
const FILE_BYTES: usize = 32 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Hive's name for the partition of NULL and of the empty string.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Copy, Debug)]
pub enum Rows {
    Present,
    AsOf(Micros),
    Versions,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Exported {
    pub rows: usize,
    pub files: usize,
}

impl Service {
    /// `target` must be empty. `_SUCCESS` is written last. The columns of `partition_by` name folders, as in Hive.
    pub async fn export(
        &self,
        table: &str,
        rows: Rows,
        partition_by: &[String],
        target: Arc<dyn Backend>,
    ) -> Result<Exported> {
        let (name, text) = (Ident::with_quote('"', table), table.replace('\'', "''"));
        let mut sql = match rows {
            Rows::Present => format!("SELECT * FROM {name}"),
            Rows::AsOf(at) => format!("SELECT * FROM {name} FOR SYSTEM_TIME AS OF TIMESTAMP '{}'", time::format(at)),
            Rows::Versions => format!("SELECT * FROM versions('{text}')"),
        };
        let schema = self.query(&format!("{sql} LIMIT 0"), &[]).await?.schema();
        let mut files = Files::new(target, &schema, partition_by)?;
        if !files.partition_by.is_empty() {
            // So that one file is open at a time.
            sql += &format!(" ORDER BY {}", files.partition_by.iter().map(|column| column + 1).join(", "));
        }
        let mut batches = self.query(&sql, &[]).await?.batches();
        files = blocking(move || files.require_empty().map(|()| files)).await?;
        while let Some(batch) = batches.try_next().await? {
            files = blocking(move || files.write(&batch).map(|()| files)).await?;
        }
        blocking(move || files.finish()).await
    }
}

struct Files {
    target: Arc<dyn Backend>,
    partition_by: Vec<usize>,
    /// The other columns.
    stored: Vec<usize>,
    schema: SchemaRef,
    /// With its folder.
    open: Option<(String, ArrowWriter<Vec<u8>>)>,
    done: Exported,
}

impl Files {
    fn new(target: Arc<dyn Backend>, schema: &SchemaRef, partition_by: &[String]) -> Result<Self> {
        let partition_by = partition_by.iter().map(|name| {
            let found = find_name(schema.fields().iter().map(|field| field.name().as_str()), name);
            let flat = found.filter(|&column| !schema.field(column).data_type().is_nested());
            flat.ok_or_else(|| QueryError::wrong(format!("there is no column {name} of a plain type to partition by")))
        });
        let partition_by = partition_by.collect::<Result<Vec<_>>>()?.into_iter().unique().collect_vec();
        let stored = (0..schema.fields().len()).filter(|column| !partition_by.contains(column)).collect_vec();
        if stored.is_empty() {
            return Err(QueryError::wrong("partitioning by every column would leave none for the files"));
        }
        let schema = Arc::new(schema.project(&stored)?);
        Ok(Self { target, partition_by, stored, schema, open: None, done: Exported::default() })
    }

    fn require_empty(&self) -> Result<()> {
        if self.target.list("").map_err(self.failed("list", ""))?.is_empty() {
            return Ok(());
        }
        Err(QueryError::wrong(format!("{} is not empty; export to a new folder", self.target.location())))
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (values, stored) = (batch.project(&self.partition_by)?, batch.project(&self.stored)?);
        let stretches = match values.columns() {
            [] => Vec::from_iter(Some(0..batch.num_rows())),
            columns => partition(columns)?.ranges(),
        };
        let typed = Typed::of(&values)?;
        for rows in stretches.into_iter().filter(|rows| !rows.is_empty()) {
            let parts = values.schema_ref().fields().iter().zip(&typed).map(|(field, column)| {
                let value = column.text(rows.start, &mut RowBuilder::default()).filter(|text| !text.is_empty());
                let [name, value] = [field.name(), value.as_deref().unwrap_or(NO_VALUE)];
                format!("{}={}/", escaped(name), escaped(value))
            });
            let file = self.file_in(parts.collect())?;
            file.write(&stored.slice(rows.start, rows.len())).map_err(unwritable)?;
            self.done.rows += rows.len();
        }
        Ok(())
    }

    fn file_in(&mut self, folder: String) -> Result<&mut ArrowWriter<Vec<u8>>> {
        let has_room = |file: &ArrowWriter<_>| file.bytes_written() + file.in_progress_size() < FILE_BYTES;
        if !self.open.as_ref().is_some_and(|(its, file)| *its == folder && has_room(file)) {
            self.close_file()?;
            let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
            let file = ArrowWriter::try_new(Vec::new(), Arc::clone(&self.schema), Some(properties.build()));
            self.open = Some((folder, file.map_err(unwritable)?));
        }
        Ok(&mut self.open.as_mut().expect("a file was just opened").1)
    }

    fn close_file(&mut self) -> Result<()> {
        let Some((folder, file)) = self.open.take() else { return Ok(()) };
        self.done.files += 1;
        self.create(&format!("{folder}part-{:05}.parquet", self.done.files), file.into_inner().map_err(unwritable)?)
    }

    fn finish(mut self) -> Result<Exported> {
        // Readers still need the schema.
        if self.done.rows == 0 {
            self.file_in(String::new())?;
        }
        self.close_file()?;
        self.create("_SUCCESS", Vec::new()).map(|()| self.done)
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.target.create(path, bytes.into()).map_err(self.failed("write", path))
    }

    fn failed(&self, action: &'static str, path: &str) -> impl FnOnce(std::io::Error) -> QueryError + use<> {
        let path = format!("{}/{path}", self.target.location());
        move |cause| HistoryError::Io { action, path, cause }.into()
    }
}

/// Only ASCII is escaped: Hive and Spark would read each escaped byte of another character as a character.
fn escaped(text: &str) -> String {
    let pieces = text.split_inclusive(|_| true);
    pieces.map(|one| if one.is_ascii() { utf8_percent_encode(one, ESCAPED).to_string() } else { one.into() }).collect()
}

fn unwritable(error: ParquetError) -> QueryError {
    QueryError::Failed(error.to_string())
}
