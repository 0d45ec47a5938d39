//! Writes merged versions as a run, choosing each column's encoding by trying them.

use afterimage_model::{Column, RelationId, Type};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{concat, max, min};
use arrow::datatypes::TimestampMicrosecondType;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use rayon::prelude::*;

use super::DraftRun;
use super::builder::{Chunk, Group, encode_column, paged, write_file};
use super::layout::{BlockKeys, Meta, block_rows};
use crate::manifest::FileEntry;
use crate::{Result, Store};

const GROUP_BLOCKS: usize = 64;
const GROUP_BYTES: usize = 16 << 20;
const FILE_BYTES: usize = 32 << 20;
const TRIAL_BLOCKS: usize = 8;
/// Reading any one page means reading its dictionary too.
const DICTIONARY_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// For a run that will soon be merged again.
    Quick,
    /// Small, and on the calling thread alone, so that ingest keeps the other cores.
    Patient,
    /// Small, on every core.
    Full,
    /// On every core, and several times slower for a tenth less text.
    Utmost,
}

pub struct DenseWriter<'a> {
    store: &'a Store,
    drafts: &'a DraftRun<'a>,
    relation: RelationId,
    columns: Vec<Column>,
    effort: Effort,
    block_rows: usize,
    /// For each column, what is not yet in a group.
    waiting: Vec<Vec<ArrayRef>>,
    groups: Vec<Group>,
    files: Vec<FileEntry>,
}

impl<'a> DenseWriter<'a> {
    /// `rows` and `decoded_bytes` tell how large a row is.
    pub fn new(
        store: &'a Store,
        drafts: &'a DraftRun<'a>,
        relation: RelationId,
        columns: Vec<Column>,
        effort: Effort,
        (rows, decoded_bytes): (u64, u64),
    ) -> Self {
        let (waiting, block_rows) = (vec![Vec::new(); columns.len()], block_rows(rows, decoded_bytes));
        Self { store, drafts, relation, columns, effort, block_rows, waiting, groups: Vec::new(), files: Vec::new() }
    }

    /// Takes the next versions, as one array for each stored column.
    pub fn write(&mut self, arrays: Vec<ArrayRef>) -> Result<()> {
        self.waiting.iter_mut().zip(arrays).for_each(|(waiting, array)| waiting.push(array));
        let bytes: usize = self.waiting.iter().flatten().map(|array| array.get_buffer_memory_size()).sum();
        if self.waiting_rows() >= self.block_rows * GROUP_BLOCKS || bytes >= GROUP_BYTES {
            self.end_group()?;
        }
        if self.groups.iter().flat_map(|group| &group.chunks).map(Chunk::bytes).sum::<usize>() >= FILE_BYTES {
            self.end_file()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<FileEntry>> {
        self.end_group()?;
        self.end_file()?;
        Ok(self.files)
    }

    fn waiting_rows(&self) -> usize {
        self.waiting[0].iter().map(|array| array.len()).sum()
    }

    fn end_group(&mut self) -> Result<()> {
        let rows = self.waiting_rows();
        if rows == 0 {
            return Ok(());
        }
        let whole =
            |parts: &mut Vec<ArrayRef>| concat(&std::mem::take(parts).iter().map(AsRef::as_ref).collect::<Vec<_>>());
        let arrays = self.waiting.iter_mut().map(whole).collect::<Result<Vec<_>, _>>()?;
        let encode = |(column, values)| encode(column, values, self.block_rows, self.effort);
        let chunks: Vec<_> = match self.effort {
            Effort::Full | Effort::Utmost => self.columns.par_iter().zip(&arrays).map(encode).collect::<Result<_>>()?,
            _ => self.columns.iter().zip(&arrays).map(encode).collect::<Result<_>>()?,
        };
        let keys = arrays[Meta::Key as usize].as_binary::<i32>();
        let blocks = (0..rows).step_by(self.block_rows).map(|first| {
            BlockKeys(keys.value(first).to_vec(), keys.value(rows.min(first + self.block_rows) - 1).to_vec())
        });
        let times = arrays[Meta::At as usize].as_primitive::<TimestampMicrosecondType>();
        self.groups.push(Group {
            chunks: chunks.into_iter().flatten().collect(),
            blocks: blocks.collect(),
            rows,
            decoded_bytes: arrays.iter().map(set_bytes).sum(),
            earliest: min(times).unwrap_or_default(),
            latest: max(times).unwrap_or_default(),
        });
        Ok(())
    }

    fn end_file(&mut self) -> Result<()> {
        if !self.groups.is_empty() {
            let (path, groups) = (self.drafts.next_path(self.relation), std::mem::take(&mut self.groups));
            self.files.push(write_file(self.store, path, &self.columns, self.block_rows, groups)?);
        }
        Ok(())
    }
}

fn encode(column: &Column, values: &ArrayRef, block_rows: usize, effort: Effort) -> Result<Vec<Chunk>> {
    if effort == Effort::Quick {
        return encode_column(column, values, paged(block_rows).set_compression(Compression::LZ4_RAW).build());
    }
    let encode = |values: &ArrayRef, encoding, level| {
        let builder = paged(block_rows).set_compression(Compression::ZSTD(ZstdLevel::try_new(level)?));
        let builder = match encoding {
            Encoding::RLE_DICTIONARY => {
                builder.set_dictionary_enabled(true).set_dictionary_page_size_limit(DICTIONARY_BYTES)
            }
            _ => builder.set_encoding(encoding),
        };
        encode_column(column, values, builder.build())
    };
    let mut best = (usize::MAX, Encoding::PLAIN);
    let sample = values.slice(0, values.len().min(block_rows * TRIAL_BLOCKS));
    for &encoding in candidates(&column.ty) {
        let bytes = encode(&sample, encoding, 1)?.iter().map(Chunk::bytes).sum();
        if bytes < best.0 {
            best = (bytes, encoding);
        }
    }
    encode(values, best.1, if effort == Effort::Utmost { 14 } else { 6 })
}

fn candidates(ty: &Type) -> &'static [Encoding] {
    use Encoding as E;
    match ty {
        Type::Boolean => &[E::PLAIN],
        Type::Float | Type::Double => &[E::PLAIN, E::RLE_DICTIONARY, E::BYTE_STREAM_SPLIT],
        Type::String | Type::Json | Type::Bytes => {
            &[E::PLAIN, E::RLE_DICTIONARY, E::DELTA_LENGTH_BYTE_ARRAY, E::DELTA_BYTE_ARRAY]
        }
        Type::Array(_) | Type::Struct(_) | Type::Map(_) | Type::Decimal { precision: 19.., .. } => {
            &[E::PLAIN, E::RLE_DICTIONARY]
        }
        _ => &[E::PLAIN, E::RLE_DICTIONARY, E::DELTA_BINARY_PACKED],
    }
}

/// Leaves out the slots of untouched cells, as a fresh run's count does.
fn set_bytes(array: &ArrayRef) -> usize {
    let slot = array.data_type().primitive_width().unwrap_or(4);
    array.get_buffer_memory_size().saturating_sub(array.null_count() * slot)
}
