//! Writes cells straight into `PLAIN` Parquet pages.
//!
//! Going by way of Arrow costs a transpose, a level for every untouched cell and a second copy of every value. Here
//! an untouched cell is a bit that stays clear.

use afterimage_model::{Type, cell};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::{OffsetIndexMetaData, PageLocation};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::builder::Chunk;
use crate::{HistoryError, Result};

#[derive(Clone, Copy)]
enum Shape {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    Bytes,
    /// A big-endian integer of this many bytes.
    Wide(usize),
}

/// The values of one flat column in one block.
pub struct PageBuffer {
    shape: Shape,
    /// The definition levels: a header, then one bit a row.
    bytes: Vec<u8>,
    levels: std::ops::Range<usize>,
}

impl PageBuffer {
    /// Begins a page in which every row is NULL.
    pub fn begin(&mut self, rows: usize) {
        let groups = rows.div_ceil(8);
        let run_header = groups << 1 | 1;
        let header_bytes = if run_header < 0x80 { 1 } else { 2 };
        self.bytes.clear();
        self.bytes.extend_from_slice(&((header_bytes + groups) as u32).to_le_bytes());
        match header_bytes {
            1 => self.bytes.push(run_header as u8),
            _ => self.bytes.extend_from_slice(&[run_header as u8 | 0x80, (run_header >> 7) as u8]),
        }
        self.levels = self.bytes.len()..self.bytes.len() + groups;
        self.bytes.resize(self.levels.end, 0);
    }

    /// Rows must be set in ascending order.
    #[inline(always)]
    pub fn set(&mut self, row: usize, cell: &[u8]) {
        self.define(row);
        let bytes = &mut self.bytes;
        match self.shape {
            Shape::Boolean => bytes.push((!cell.is_empty()).into()),
            Shape::Int32 => bytes.extend_from_slice(&(cell::small_integer(cell) as i32).to_le_bytes()),
            Shape::Int64 => bytes.extend_from_slice(&cell::small_integer(cell).to_le_bytes()),
            Shape::Float => bytes.extend_from_slice(&(cell::float(cell) as f32).to_le_bytes()),
            Shape::Double => bytes.extend_from_slice(&cell::float(cell).to_le_bytes()),
            Shape::Bytes => {
                bytes.extend_from_slice(&(cell.len() as u32).to_le_bytes());
                bytes.extend_from_slice(cell);
            }
            Shape::Wide(width) => bytes.extend_from_slice(&cell::integer(cell).to_be_bytes()[16 - width..]),
        }
    }

    /// Sets a row to a number's little-endian bytes, as wide as the column.
    #[inline]
    pub fn set_number<const WIDTH: usize>(&mut self, row: usize, bytes: [u8; WIDTH]) {
        self.define(row);
        self.bytes.extend_from_slice(&bytes);
    }

    #[inline(always)]
    fn define(&mut self, row: usize) {
        self.bytes[self.levels.start + row / 8] |= 1 << (row % 8);
    }

    fn pack_booleans(&mut self) {
        let values = self.bytes.split_off(self.levels.end);
        self.bytes.extend(values.chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit)));
    }
}

/// One flat column of one row group.
pub struct PlainColumn {
    pub page: PageBuffer,
    descriptor: ColumnDescPtr,
    pub pages: Vec<PlainPage>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct PlainPage {
    compressed: Bytes,
    plain_bytes: usize,
    rows: usize,
}

impl PlainColumn {
    /// `None` for a nested type.
    pub fn new(ty: &Type, descriptor: ColumnDescPtr) -> Option<Self> {
        let shape = match descriptor.physical_type() {
            _ if ty.is_nested() => return None,
            Physical::BOOLEAN => Shape::Boolean,
            Physical::INT32 => Shape::Int32,
            Physical::INT64 => Shape::Int64,
            Physical::FLOAT => Shape::Float,
            Physical::DOUBLE => Shape::Double,
            Physical::BYTE_ARRAY => Shape::Bytes,
            Physical::FIXED_LEN_BYTE_ARRAY | Physical::INT96 => Shape::Wide(descriptor.type_length() as usize),
        };
        Some(Self { page: PageBuffer { shape, bytes: Vec::new(), levels: 0..0 }, descriptor, pages: Vec::new() })
    }

    pub fn end_page(&mut self, rows: usize, scratch: &mut Vec<u8>) -> Result<()> {
        if matches!(self.page.shape, Shape::Boolean) {
            self.page.pack_booleans();
        }
        let plain = &self.page.bytes;
        scratch.resize(scratch.len().max(lz4_flex::block::get_maximum_output_size(plain.len())), 0);
        let length = lz4_flex::compress_into(plain, scratch).map_err(|error| HistoryError::Other(error.into()))?;
        let compressed = Bytes::copy_from_slice(&scratch[..length]);
        self.pages.push(PlainPage { compressed, plain_bytes: plain.len(), rows });
        Ok(())
    }

    pub fn decoded_bytes(&self) -> usize {
        self.pages.iter().map(|page| page.plain_bytes).sum()
    }

    pub fn finish(self) -> Result<Chunk> {
        let capacity = self.pages.iter().map(|page| page.compressed.len() + 32).sum();
        let mut sink = TrackedWrite::new(Vec::with_capacity(capacity));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let (mut rows, mut uncompressed, mut page_locations) = (0, 0, Vec::new());
        for PlainPage { compressed, plain_bytes, rows: page_rows } in self.pages {
            let page = Page::DataPage {
                buf: compressed,
                num_values: page_rows as u32,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let written = writer.write_page(CompressedPage::new(page, plain_bytes))?;
            page_locations.push(PageLocation {
                offset: written.offset as i64,
                compressed_page_size: written.compressed_size as i32,
                first_row_index: rows,
            });
            rows += page_rows as i64;
            uncompressed += written.uncompressed_size as i64;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(Compression::LZ4_RAW)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_num_values(rows)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed)
            .set_data_page_offset(0)
            .build()?;
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(OffsetIndexMetaData { page_locations, unencoded_byte_array_data_bytes: None }),
        };
        Ok(Chunk::Pages(bytes, close))
    }
}
