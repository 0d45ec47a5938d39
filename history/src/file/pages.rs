//! Feeds a few pages of one column to Parquet's decoder.
//!
//! Its usual reader walks the whole schema and sets Zstandard up afresh for each column, which takes longer than
//! decoding the page that a lookup needs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::bulk::Decompressor;
use zstd::zstd_safe::get_frame_content_size;

thread_local! {
    static ZSTD: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Decompressed pages of one leaf, its dictionary first.
#[derive(Clone, Default)]
pub struct Pages(VecDeque<Page>);

impl Pages {
    /// `bytes` are whole pages of the chunk, with their headers.
    pub fn append(&mut self, chunk: &ColumnChunkMetaData, bytes: Bytes) -> Result<()> {
        let is_zstd = matches!(chunk.compression(), Compression::ZSTD(_));
        let part = ColumnChunkMetaData::builder(chunk.column_descr_ptr())
            .set_compression(if is_zstd { Compression::UNCOMPRESSED } else { chunk.compression() })
            .set_total_compressed_size(bytes.len() as i64)
            .build()?;
        for page in SerializedPageReader::new(Arc::new(bytes), &part, 0, None)? {
            let mut page = page?;
            if is_zstd && let Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } = &mut page {
                let size = get_frame_content_size(buf).ok().flatten().unwrap_or_default() as usize;
                *buf = ZSTD.with_borrow_mut(|zstd| zstd.decompress(buf, size))?.into();
            }
            self.0.push_back(page);
        }
        Ok(())
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop_front().map(Ok)
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.pop_front())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.0.front().map(|page| PageMetadata {
            num_rows: None,
            num_levels: page.is_data_page().then(|| page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

/// The pages of a column's leaves, all beginning at one row.
pub struct ColumnPages<'a> {
    pub file: &'a ParquetMetaData,
    pub first_leaf: usize,
    pub leaves: Vec<Pages>,
    pub rows: usize,
}

struct OneChunk(Option<Pages>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

impl RowGroups for ColumnPages<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let pages = leaf.checked_sub(self.first_leaf).and_then(|leaf| self.leaves.get(leaf));
        let pages = pages.ok_or_else(|| ParquetError::General(format!("leaf {leaf} is of another column")))?;
        Ok(Box::new(OneChunk(Some(pages.clone()))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}
