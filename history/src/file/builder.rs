//! Assembles encoded column chunks into a file.

use std::io;
use std::sync::Arc;

use afterimage_model::{Column, Micros};
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::layout::{BlockKeys, FOOTER_KEY, Footer, extent_checksums};
use crate::manifest::{FileEntry, checksum};
use crate::{Result, Store};

/// One Parquet leaf of one row group.
pub enum Chunk {
    Arrow(ArrowColumnChunk),
    Pages(Bytes, ColumnCloseResult),
}

impl Chunk {
    pub fn bytes(&self) -> usize {
        match self {
            Chunk::Arrow(chunk) => chunk.close().bytes_written as usize,
            Chunk::Pages(bytes, _) => bytes.len(),
        }
    }
}

pub struct Group {
    pub chunks: Vec<Chunk>,
    pub blocks: Vec<BlockKeys>,
    pub rows: usize,
    pub decoded_bytes: usize,
    pub earliest: Micros,
    pub latest: Micros,
}

pub fn parquet_schema(columns: &[Column]) -> Result<SchemaDescriptor> {
    Ok(ArrowSchemaConverter::new().convert(&Schema::new(columns.iter().map(Column::to_arrow).collect::<Vec<_>>()))?)
}

/// One page a block, and no statistics.
pub fn paged(block_rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_data_page_row_count_limit(block_rows)
        .set_write_batch_size(block_rows)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false)
}

/// Encodes one column of a row group by itself, so that each can have its own settings and thread.
pub fn encode_column(column: &Column, values: &ArrayRef, properties: WriterProperties) -> Result<Vec<Chunk>> {
    let field = column.to_arrow();
    let root = parquet_schema(std::slice::from_ref(column))?.root_schema_ptr();
    let file = SerializedFileWriter::new(io::sink(), root, Arc::new(properties))?;
    let factory = ArrowRowGroupWriterFactory::new(&file, Arc::new(Schema::new(vec![field.clone()])));
    let leaves = factory.create_column_writers(0)?.into_iter().zip(compute_leaves(&field, values)?);
    leaves
        .map(|(mut writer, leaf)| {
            writer.write(&leaf)?;
            Ok(Chunk::Arrow(writer.close()?))
        })
        .collect()
}

/// Writes the groups, of which there is at least one, as a durable file.
pub fn write_file(
    store: &Store,
    path: String,
    columns: &[Column],
    block_rows: usize,
    groups: Vec<Group>,
) -> Result<FileEntry> {
    let size: usize = groups.iter().flat_map(|group| &group.chunks).map(|chunk| chunk.bytes() + 256).sum();
    let root = parquet_schema(columns)?.root_schema_ptr();
    let mut file = SerializedFileWriter::new(Vec::with_capacity(size + size / 32 + 16384), root, Arc::default())?;
    let mut footer = Footer { columns: columns.to_vec(), block_rows, ..Footer::default() };
    let mut entry = FileEntry { path, earliest: Micros::MAX, latest: Micros::MIN, ..FileEntry::default() };
    for group in groups {
        let mut row_group = file.next_row_group()?;
        for chunk in group.chunks {
            match chunk {
                Chunk::Arrow(chunk) => chunk.append_to_row_group(&mut row_group)?,
                Chunk::Pages(bytes, close) => row_group.append_column(&bytes, close)?,
            }
        }
        row_group.close()?;
        footer.blocks.extend(group.blocks);
        entry.rows += group.rows as u64;
        entry.decoded_bytes += group.decoded_bytes as u64;
        entry.earliest = entry.earliest.min(group.earliest);
        entry.latest = entry.latest.max(group.latest);
    }
    file.flush().map_err(store.failed("write", &entry.path))?;
    let tail = file.inner().len();
    footer.extents = extent_checksums(file.inner()).collect();
    file.append_key_value_metadata(KeyValue::new(FOOTER_KEY.to_owned(), serde_json::to_string(&footer)?));
    let bytes = Bytes::from(file.into_inner()?);

    entry.first_key.clone_from(&footer.blocks[0].0);
    entry.last_key.clone_from(&footer.blocks[footer.blocks.len() - 1].1);
    (entry.bytes, entry.tail, entry.checksum) = (bytes.len() as u64, tail as u64, checksum(&bytes[tail..]));
    if !store.create(&entry.path, &bytes)? {
        return Err(store.failed("write", &entry.path)(io::ErrorKind::AlreadyExists.into()));
    }
    Ok(entry)
}
