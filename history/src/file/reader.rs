//! Decodes blocks of one file, checking every byte that it reads.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use afterimage_model::Column;
use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::Fields;
use bytes::Bytes;
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection, RowSelector};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};

use super::evolve::evolve;
use super::layout::{EXTENT_BYTES, FOOTER_KEY, Footer, extent_checksums};
use super::pages::{ColumnPages, Pages};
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
    metadata: ParquetMetaData,
    fields: Fields,
    levels: Vec<OnceLock<FieldLevels>>,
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
            let size = file.metadata.memory_size() + 2 * bytes.len();
            Ok((file, size))
        })
    }

    fn parse(entry: &FileEntry, recipe: Recipe, tail: Bytes) -> Result<Self> {
        let mut reader = ParquetMetaDataReader::new()
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(PageIndexPolicy::Required);
        reader.try_parse_sized(&tail, entry.bytes)?;
        let metadata = reader.finish()?;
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

        let (fields, levels) = (columns.iter().map(Column::to_arrow).collect(), vec![OnceLock::new(); columns.len()]);
        let (path, tail) = (entry.path.clone(), entry.tail);
        Ok(Self {
            recipe,
            blocks,
            path,
            tail,
            columns,
            leaves,
            block_rows,
            extents,
            metadata,
            fields,
            levels,
            whole: None,
        })
    }

    /// One array for each of the blocks, which ascend, in the type that the column has now.
    pub fn decode(&self, store: &Store, column: &Column, blocks: &[usize]) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::with_capacity(blocks.len());
        for adjacent in blocks.chunk_by(|&a, &b| a + 1 == b && self.blocks[a].group == self.blocks[b].group) {
            let (first, last) = (&self.blocks[adjacent[0]], &self.blocks[adjacent[adjacent.len() - 1]]);
            arrays.extend(self.decode_in_group(store, column, first.group, first.rows.start..last.rows.end)?);
        }
        Ok(arrays)
    }

    /// Some rows of one block, counted from its start.
    pub fn decode_part(&self, store: &Store, column: &Column, block: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let Block { group, rows: Range { start, .. }, .. } = self.blocks[block];
        Ok(self.decode_in_group(store, column, group, start + rows.start..start + rows.end)?.remove(0))
    }

    /// The rows, in arrays as long as a block.
    fn decode_in_group(
        &self,
        store: &Store,
        column: &Column,
        group: usize,
        rows: Range<usize>,
    ) -> Result<Vec<ArrayRef>> {
        let lengths = rows.clone().step_by(self.block_rows).map(|first| self.block_rows.min(rows.end - first));
        let Some(stored) = self.columns.iter().position(|stored| stored.id == column.id) else {
            return Ok(lengths.map(|length| new_null_array(&column.ty.to_arrow(), length)).collect());
        };
        let (pages, first_row) = self.fetch(store, stored, group, &rows)?;
        let selection =
            RowSelection::from(vec![RowSelector::skip(rows.start - first_row), RowSelector::select(rows.len())]);
        let batch_rows = self.block_rows.min(rows.len());
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            self.levels(stored)?,
            &pages,
            batch_rows,
            Some(selection),
        );
        let mut arrays = Vec::new();
        for batch in reader.map_err(|error| store.damaged(&self.path, error))? {
            let batch = batch.map_err(|error| store.damaged(&self.path, error))?;
            arrays.push(evolve(batch.column(0), &self.columns[stored].ty, &column.ty)?);
        }
        if !arrays.iter().map(|array| array.len()).eq(lengths) {
            return Err(store.damaged(&self.path, "it has other rows than its footer says"));
        }
        Ok(arrays)
    }

    fn levels(&self, column: usize) -> Result<&FieldLevels> {
        if let Some(levels) = self.levels[column].get() {
            return Ok(levels);
        }
        let schema = self.metadata.file_metadata().schema_descr();
        let mask = ProjectionMask::leaves(schema, self.leaves[column].clone());
        let levels = parquet_to_arrow_field_levels(schema, mask, Some(&self.fields))?;
        Ok(self.levels[column].get_or_init(|| levels))
    }

    /// The dictionaries of a column, its pages that hold the rows, and the row at which those begin.
    fn fetch(
        &self,
        store: &Store,
        column: usize,
        group: usize,
        rows: &Range<usize>,
    ) -> Result<(ColumnPages<'_>, usize)> {
        let index = self.metadata.offset_index().ok_or_else(|| store.damaged(&self.path, "it has no page index"))?;
        let leaves = self.leaves[column].clone();
        let starts = |leaf: usize| index[group][leaf].page_locations().iter().map(|page| page.first_row_index as usize);
        // A page that fills up ends early, so the leaves of a nested column need not break at the same rows.
        let is_shared =
            |&row: &usize| row <= rows.start && leaves.clone().skip(1).all(|leaf| starts(leaf).contains(&row));
        let first_row = starts(leaves.start).rfind(is_shared).unwrap_or_default();
        let pages = leaves.clone().map(|leaf| {
            let (chunk, places) = (self.metadata.row_group(group).column(leaf), index[group][leaf].page_locations());
            let first = &places[places.partition_point(|page| (page.first_row_index as usize) < first_row)];
            let last = &places[places.partition_point(|page| (page.first_row_index as usize) < rows.end) - 1];
            let dictionary = chunk.byte_range().0..places[0].offset as u64;
            let data = first.offset as u64..last.offset as u64 + last.compressed_page_size as u64;
            let mut pages = Pages::default();
            for range in [dictionary, data].into_iter().filter(|range| !range.is_empty()) {
                pages.append(chunk, self.bytes(store, range)?).map_err(|error| store.damaged(&self.path, error))?;
            }
            Ok(pages)
        });
        let (first_leaf, leaves) = (leaves.start, pages.collect::<Result<_>>()?);
        Ok((ColumnPages { file: &self.metadata, first_leaf, leaves, rows: rows.end - first_row }, first_row))
    }

    fn bytes(&self, store: &Store, range: Range<u64>) -> Result<Bytes> {
        let around = |unit: u64| range.start / unit * unit..range.end.next_multiple_of(unit).min(self.tail);
        let (start, bytes) = match (&self.whole, store.local_path()) {
            (Some(whole), _) => (0, whole.clone()),
            (None, Some(_)) => (around(EXTENT_BYTES as u64).start, self.read(store, around(EXTENT_BYTES as u64))?),
            (None, None) => (around(SEGMENT_BYTES).start, self.segments(store, around(SEGMENT_BYTES))?),
        };
        Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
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
