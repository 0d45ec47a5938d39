//! Encodes versions that are in key order as one row group.

use std::fmt::Write;

use afterimage_model::{Cell, Column, Micros, Op, Relation, Type, Version, columnar, text};
use parquet::basic::Compression;
use parquet::schema::types::SchemaDescriptor;

use super::Occasion;
use super::builder::{Group, encode_column, paged, parquet_schema};
use super::layout::{BlockKeys, Meta, op_code, stored_columns};
use super::plain::{PageBuffer, PlainColumn, PlainPage};
use crate::Result;

/// The pages of each of a table's own columns in one row group, where it is flat.
pub type GroupPages = Vec<Option<Vec<PlainPage>>>;

pub struct Encoder<'a> {
    pub relation: &'a Relation,
    pub columns: Vec<Column>,
    pub block_rows: usize,
    parquet: SchemaDescriptor,
    occasion: Occasion,
}

enum Sink<'a> {
    Flat(PlainColumn),
    /// It has its pages already.
    Given(PlainColumn),
    /// A cell for each row up to the last one set.
    Nested(Vec<Cell<'a>>),
}

impl<'a> Sink<'a> {
    /// `row` counts from the start of the block, and `first` is that block's first row.
    #[inline(always)]
    fn set(&mut self, first: usize, row: usize, cell: &'a [u8]) {
        match self {
            Sink::Flat(column) => column.page.set(row, cell),
            Sink::Given(_) => {}
            Sink::Nested(cells) => {
                cells.resize(first + row, None);
                cells.push(Some(cell));
            }
        }
    }

    fn flat(&mut self) -> Option<&mut PlainColumn> {
        match self {
            Sink::Flat(column) => Some(column),
            Sink::Given(_) | Sink::Nested(_) => None,
        }
    }
}

impl<'r> Encoder<'r> {
    pub fn new(relation: &'r Relation, block_rows: usize, occasion: Occasion) -> Result<Self> {
        let columns = stored_columns(&relation.schema);
        Ok(Self { relation, parquet: parquet_schema(&columns)?, columns, block_rows, occasion })
    }

    fn time(&self, version: &Version) -> Micros {
        if self.relation.has_source_time() { version.time } else { self.occasion.committed_at }
    }

    fn sinks<'a>(&self, given: GroupPages) -> Vec<Sink<'a>> {
        let mut leaves: Vec<_> = (0..self.parquet.num_columns()).collect();
        leaves.dedup_by_key(|leaf| self.parquet.get_column_root_idx(*leaf));
        let flat = self.columns.iter().zip(leaves).map(|(c, leaf)| PlainColumn::new(&c.ty, self.parquet.column(leaf)));
        let mut given = Meta::ALL.map(|_| None).into_iter().chain(given);
        let sink = |column| match (column, given.next().flatten()) {
            (Some::<PlainColumn>(mut column), Some(pages)) => {
                column.pages = pages;
                Sink::Given(column)
            }
            (column, _) => column.map_or(Sink::Nested(Vec::new()), Sink::Flat),
        };
        flat.map(sink).collect()
    }

    /// `given` has the pages of the columns that need no encoding.
    pub fn encode(&self, versions: &[&Version], given: GroupPages) -> Result<(Group, GroupPages)> {
        let mut sinks = self.sinks(given);
        let (mut scratch, mut blocks) = (Vec::new(), Vec::new());
        for (block, versions) in versions.chunks(self.block_rows).enumerate() {
            sinks.iter_mut().filter_map(Sink::flat).for_each(|column| column.page.begin(versions.len()));
            self.fill_block(&mut sinks, block * self.block_rows, versions);
            for column in sinks.iter_mut().filter_map(Sink::flat) {
                column.end_page(versions.len(), &mut scratch)?;
            }
            blocks.push(BlockKeys(versions[0].key.to_vec(), versions[versions.len() - 1].key.to_vec()));
        }
        let pages = sinks[Meta::ALL.len()..].iter_mut().map(|sink| Some(sink.flat()?.pages.clone())).collect();
        let (mut chunks, mut decoded_bytes) = (Vec::new(), 0);
        for (sink, column) in sinks.into_iter().zip(&self.columns) {
            match sink {
                Sink::Flat(column) | Sink::Given(column) => {
                    decoded_bytes += column.decoded_bytes();
                    chunks.push(column.finish()?);
                }
                Sink::Nested(mut cells) => {
                    cells.resize(versions.len(), None);
                    let values = columnar::to_array(&cells, &column.ty)?;
                    decoded_bytes += values.get_buffer_memory_size();
                    let properties = paged(self.block_rows).set_compression(Compression::LZ4_RAW).build();
                    chunks.extend(encode_column(column, &values, properties)?);
                }
            }
        }
        let times = versions.iter().map(|version| self.time(version));
        let (earliest, latest) = times.fold((Micros::MAX, Micros::MIN), |(a, b), time| (a.min(time), b.max(time)));
        Ok((Group { chunks, blocks, rows: versions.len(), decoded_bytes, earliest, latest }, pages))
    }

    fn fill_block<'a>(&self, sinks: &mut [Sink<'a>], first: usize, versions: &[&'a Version]) {
        let (meta, sinks) = sinks.split_at_mut(Meta::ALL.len());
        let mut meta: Vec<_> = meta.iter_mut().filter_map(Sink::flat).map(|column| &mut column.page).collect();
        let columns = &self.relation.schema.columns;
        let actor_at = self.relation.actor().unwrap_or(usize::MAX);
        let (mut cleared, mut scratch) = (String::new(), Vec::new());
        for (row, version) in versions.iter().enumerate() {
            let mut actor = None;
            match version.op {
                Op::Insert => {
                    for (at, (sink, cell)) in sinks.iter_mut().zip(version.row.cells()).enumerate() {
                        let Some(cell) = cell else { continue };
                        sink.set(first, row, cell);
                        if at == actor_at {
                            actor = Some(cell);
                        }
                    }
                }
                Op::Update => {
                    let (mut cells, mut next) = (version.row.cells(), 0);
                    for at in version.changed.iter().take_while(|&at| at < columns.len()) {
                        if (next..=at).contains(&actor_at) {
                            actor = cells.nth(actor_at - next).flatten();
                            next = actor_at + 1;
                        }
                        let cell = if at == actor_at { actor } else { cells.nth(at - next).flatten() };
                        next = at + 1;
                        match cell {
                            Some(cell) => sinks[at].set(first, row, cell),
                            None => write!(cleared, ",{}", columns[at].id).expect("writing to a string cannot fail"),
                        }
                    }
                    if (next..columns.len()).contains(&actor_at) {
                        actor = cells.nth(actor_at - next).flatten();
                    }
                }
                Op::Delete => {}
            }
            if let Some(ids) = cleared.strip_prefix(',') {
                meta[Meta::Cleared as usize].set(row, ids.as_bytes());
                cleared.clear();
            }
            if let Some(actor) = actor {
                meta[Meta::Actor as usize].set(row, as_text(actor, &columns[actor_at].ty, &mut scratch));
            }
            self.fill_meta(&mut meta, row, version, &mut scratch);
        }
    }

    fn fill_meta(&self, meta: &mut [&mut PageBuffer], row: usize, version: &Version, scratch: &mut Vec<u8>) {
        let Occasion { commit, committed_at, .. } = self.occasion;
        let time = self.time(version);
        let mut number = |column: Meta, value: i64| meta[column as usize].set_number(row, value.to_le_bytes());
        number(Meta::At, time);
        number(Meta::Commit, commit.cast_signed());
        number(Meta::Seq, self.occasion.seq(version.ordinal));
        if committed_at != time {
            number(Meta::CommittedAt, committed_at);
        }
        if self.relation.is_source() && version.source_time != time {
            number(Meta::SourceAt, version.source_time);
        }
        meta[Meta::Op as usize].set_number(row, op_code(version.op).to_le_bytes());
        meta[Meta::Key as usize].set(row, &version.key);
        if let Some(partition) = version.partition {
            meta[Meta::Partition as usize].set_number(row, partition.to_le_bytes());
        }
        if let Some(position) = &version.position {
            scratch.clear();
            position.write(scratch);
            meta[Meta::Position as usize].set(row, scratch);
        }
    }
}

fn as_text<'a>(cell: &'a [u8], ty: &Type, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if *ty == Type::String {
        return cell;
    }
    scratch.clear();
    text::write_text(scratch, cell, ty);
    scratch
}
