//! Decodes blocks of one file, checking every byte that it reads.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use afterimage_model::Column;
use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::Schema;
use bytes::{Buf, Bytes};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
    RowSelector,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::evolve::evolve;
use super::layout::{EXTENT_BYTES, FOOTER_KEY, Footer, extent_checksums};
use crate::cache::{self, Recipe};
use crate::manifest::{FileEntry, checksum};
use crate::{Result, Store};

/// A file this small is read whole, once.
const SMALL_BYTES: u64 = 256 << 10;
/// A remote file is read, and cached, in pieces this large: a request costs more than its bytes.
const SEGMENT_BYTES: u64 = 1 << 20;

pub struct Block {
    pub first_key: Vec<u8>,
    pub last_key: Vec<u8>,
    /// Within its row group.
    pub rows: Range<usize>,
    group: usize,
}

pub struct DataFile {
    pub recipe: Recipe,
    pub blocks: Vec<Block>,
    path: String,
    tail: u64,
    columns: Vec<Column>,
    /// The Parquet leaves of each column.
    leaves: Vec<Range<usize>>,
    block_rows: usize,
    extents: Vec<u8>,
    metadata: ArrowReaderMetadata,
    whole: Option<Bytes>,
}

impl DataFile {
    pub fn open(store: &Store, entry: &FileEntry) -> Result<Arc<Self>> {
        let recipe = Recipe::of((&entry.path, &entry.checksum));
        cache::through(Some(store.cache()), recipe, || {
            let start = if entry.bytes <= SMALL_BYTES { 0 } else { entry.tail };
            let bytes = read_exactly(store, &entry.path, start..entry.bytes)?;
            let tail = bytes.slice((entry.tail - start) as usize..);
            if checksum(&tail) != entry.checksum {
                return Err(store.damaged(&entry.path, "its footer's checksum is wrong"));
            }
            let mut file = Self::parse(entry, recipe, tail).map_err(|error| store.damaged(&entry.path, error))?;
            if start == 0 {
                file.check(store, 0, &bytes[..entry.tail as usize])?;
                file.whole = Some(bytes.clone());
            }
            let size = file.metadata.metadata().memory_size() + 2 * bytes.len();
            Ok((file, size))
        })
    }

    fn parse(entry: &FileEntry, recipe: Recipe, tail: Bytes) -> Result<Self> {
        let metadata = ParquetMetaDataReader::new()
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(PageIndexPolicy::Required)
            .parse_and_finish(&Fetched(vec![(entry.tail, tail)]))?;
        let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let footer = pairs.find(|pair| pair.key == FOOTER_KEY).and_then(|pair| pair.value.as_deref());
        let Footer { columns, block_rows, blocks, extents } = serde_json::from_str(footer.unwrap_or_default())?;

        let places = metadata.row_groups().iter().enumerate().flat_map(|(group, rows)| {
            let rows = rows.num_rows() as usize;
            (0..rows).step_by(block_rows).map(move |first| (group, first..rows.min(first + block_rows)))
        });
        let blocks = blocks.into_iter().zip(places);
        let blocks = blocks.map(|(keys, (group, rows))| Block { first_key: keys.0, last_key: keys.1, rows, group });
        let blocks = blocks.collect();
        let parquet = metadata.file_metadata().schema_descr();
        let roots: Vec<_> = (0..parquet.num_columns()).map(|leaf| parquet.get_column_root_idx(leaf)).collect();
        let first_leaves = (0..=columns.len()).map(|column| roots.partition_point(|&root| root < column));
        let leaves = first_leaves.tuple_windows().map(|(first, end)| first..end).collect();

        let schema = Schema::new(columns.iter().map(Column::to_arrow).collect::<Vec<_>>());
        let metadata =
            ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new().with_schema(Arc::new(schema)))?;
        let (path, tail) = (entry.path.clone(), entry.tail);
        Ok(Self { recipe, blocks, path, tail, columns, leaves, block_rows, extents, metadata, whole: None })
    }

    /// One array for each of the blocks, which ascend, in the type that the column has now.
    pub fn decode(&self, store: &Store, column: &Column, blocks: &[usize]) -> Result<Vec<ArrayRef>> {
        let Some(stored) = self.columns.iter().position(|stored| stored.id == column.id) else {
            let nulls = |&block: &usize| new_null_array(&column.ty.to_arrow(), self.blocks[block].rows.len());
            return Ok(blocks.iter().map(nulls).collect());
        };
        let mut arrays = Vec::with_capacity(blocks.len());
        for adjacent in blocks.chunk_by(|&a, &b| a + 1 == b && self.blocks[a].group == self.blocks[b].group) {
            let (first, last) = (&self.blocks[adjacent[0]], &self.blocks[adjacent[adjacent.len() - 1]]);
            let rows = first.rows.start..last.rows.end;
            let pages = self.fetch(store, stored, first.group, &rows)?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, self.metadata.clone())
                .with_row_groups(vec![first.group])
                .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), self.leaves[stored].clone()))
                .with_row_selection(RowSelection::from(vec![
                    RowSelector::skip(rows.start),
                    RowSelector::select(rows.len()),
                ]))
                .with_row_selection_policy(RowSelectionPolicy::Selectors)
                .with_batch_size(self.block_rows)
                .build()
                .map_err(|error| store.damaged(&self.path, error))?;
            for batch in reader {
                let batch = batch.map_err(|error| store.damaged(&self.path, error))?;
                arrays.push(evolve(batch.column(0), &self.columns[stored].ty, &column.ty)?);
            }
        }
        if arrays.len() != blocks.len() {
            return Err(store.damaged(&self.path, "it has fewer rows than its footer says"));
        }
        Ok(arrays)
    }

    /// The dictionaries of a column, and its pages that hold the rows.
    fn fetch(&self, store: &Store, column: usize, group: usize, rows: &Range<usize>) -> Result<Fetched> {
        if let Some(whole) = &self.whole {
            return Ok(Fetched(vec![(0, whole.clone())]));
        }
        let metadata = self.metadata.metadata();
        let index = metadata.offset_index().ok_or_else(|| store.damaged(&self.path, "it has no page index"))?;
        let mut wanted = Vec::new();
        for leaf in self.leaves[column].clone() {
            let pages = index[group][leaf].page_locations();
            let first = pages.partition_point(|page| page.first_row_index as usize <= rows.start) - 1;
            // The reader of a list looks into the next page to see that its last row has ended.
            let beyond = usize::from(self.columns[column].ty.is_nested());
            let end = pages.partition_point(|page| (page.first_row_index as usize) < rows.end) + beyond;
            let last = &pages[end.min(pages.len()) - 1];
            wanted.push(metadata.row_group(group).column(leaf).byte_range().0..pages[0].offset as u64);
            wanted.push(pages[first].offset as u64..last.offset as u64 + last.compressed_page_size as u64);
        }
        let unit = if store.local_path().is_some() { EXTENT_BYTES as u64 } else { SEGMENT_BYTES };
        let extents = wanted
            .into_iter()
            .filter(|range| !range.is_empty())
            .map(|range| range.start / unit * unit..range.end.next_multiple_of(unit).min(self.tail))
            .coalesce(|a, b| if b.start <= a.end { Ok(a.start..b.end) } else { Err((a, b)) });
        let fetched = extents.map(|range| {
            let start = range.start;
            Ok((start, if unit == SEGMENT_BYTES { self.segments(store, range)? } else { self.read(store, range)? }))
        });
        fetched.collect::<Result<_>>().map(Fetched)
    }

    fn segments(&self, store: &Store, range: Range<u64>) -> Result<Bytes> {
        let segments = range.step_by(SEGMENT_BYTES as usize).map(|start| {
            let read = || self.read(store, start..self.tail.min(start + SEGMENT_BYTES));
            let sized = || read().map(|bytes| (bytes, SEGMENT_BYTES as usize));
            cache::through(Some(store.cache()), Recipe::of((self.recipe, start)), sized).map(Arc::unwrap_or_clone)
        });
        Ok(match segments.collect::<Result<Vec<Bytes>>>()?.as_slice() {
            [only] => only.clone(),
            several => several.concat().into(),
        })
    }

    fn read(&self, store: &Store, range: Range<u64>) -> Result<Bytes> {
        let bytes = read_exactly(store, &self.path, range.clone())?;
        self.check(store, range.start, &bytes).map(|()| bytes)
    }

    fn check(&self, store: &Store, start: u64, bytes: &[u8]) -> Result<()> {
        let expected = self.extents.iter().skip(start as usize / EXTENT_BYTES * 4);
        if extent_checksums(bytes).eq(expected.take(bytes.len().div_ceil(EXTENT_BYTES) * 4).copied()) {
            return Ok(());
        }
        Err(store.damaged(&self.path, format!("a checksum after byte {start} is wrong")))
    }
}

fn read_exactly(store: &Store, path: &str, range: Range<u64>) -> Result<Bytes> {
    match store.backend().read_range(path, range.clone()) {
        Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
        Ok(_) => Err(store.damaged(path, "it is cut short")),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(store.missing(path)),
        Err(error) => Err(store.failed("read", path)(error)),
    }
}

/// Checked parts of a file, each with its offset, in ascending order.
struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    fn rest(&self, start: u64, at_least: usize) -> Result<Bytes, ParquetError> {
        let part = self.0.iter().rfind(|(offset, _)| *offset <= start);
        let part = part.filter(|(offset, bytes)| (start - offset) as usize + at_least <= bytes.len());
        let rest = part.map(|(offset, bytes)| bytes.slice((start - offset) as usize..));
        rest.ok_or_else(|| ParquetError::General(format!("its index leaves out byte {start}")))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.rest(start, length).map(|rest| rest.slice(..length))
    }
}
