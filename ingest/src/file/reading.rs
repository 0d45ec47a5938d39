//! Reads one file from front to back, in steps: CSV, and files that are compressed, encoded or complete.
//!
//! A file that counts as a whole is read twice. The first pass changes nothing: it finds damage, and what
//! `COMPLETE_BY` would delete. Then the rows are applied, and the deletes come last. Until they are done the file's
//! progress says that it is partial, and a restart takes it up again.

use std::sync::Arc;

use afterimage_model::{Edit, Key, Record, Reject, RowBuilder, Target, cell, key, time};
use afterimage_sql::CompleteBy;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::Spares;
use super::census::{Census, Comparison, Lacking, Named};
use super::ledger::Progress;
use super::listing::{Kind, Listing, fingerprint};
use super::records::{Place, Records, Shape};
use super::section::Section;
use super::settled::Stamp;
use super::sorter::Sorted;
use super::text::start_of;
use super::trouble::Trouble;
use crate::feed::{BATCH_BYTES, Batch, Feed};
use crate::{IngestError, Mode, csv};

/// What listing a key, or deleting its row, is taken to cost, as bytes of input.
const LISTED_KEY_BYTES: usize = 64;
const DELETED_ROW_BYTES: usize = 1024;

pub(super) struct Reading {
    name: String,
    file: Section,
    stamp: Stamp,
    kind: Kind,
    is_complete: bool,
    /// What the store is told once something of the file has been applied.
    progress: Progress,
    /// An earlier run has begun to apply this very content, so it is too late to set it aside.
    is_resumed: bool,
    stage: Option<Stage>,
}

enum Stage {
    /// Of the raw bytes, which tells a new delivery under an old name from a file that was only touched.
    Digest(Box<Xxh3>, Section),
    Survey(Box<Records>, Census),
    Compare(Comparison),
    Apply(Box<Records>, Option<Sorted>),
    Delete(Sorted),
}

/// What a step works with.
pub(super) struct Tools<'a> {
    pub shape: &'a Shape,
    pub listing: &'a mut Listing,
    pub feed: &'a mut Feed,
    pub spares: &'a Spares,
    pub table: &'a mut dyn Target,
    pub bytes: usize,
    pub mode: Mode,
}

impl Reading {
    pub fn start(name: &str, listing: &Listing) -> Result<Self, IngestError> {
        let ((stamp, kind), file) = (listing.seen(name), Arc::new(listing.open(name)?));
        let earlier = listing.progress().get(name).cloned().unwrap_or_default();
        let fingerprint = fingerprint(&file, stamp.size).unwrap_or_default();
        let progress = Progress {
            offset: stamp.size,
            fingerprint,
            text: earlier.text.or(Some(earlier.offset)),
            modified: Some(stamp.modified_nanos),
            ..earlier
        };
        let (file, is_complete) =
            (Section { file, range: 0..stamp.size }, kind == Kind::Whole || listing.is_settled(name));
        Ok(Self { name: name.to_owned(), file, stamp, kind, is_complete, progress, is_resumed: false, stage: None })
    }

    /// Does about `tools.bytes` of work. `true` when the file's turn is over.
    pub fn step(&mut self, tools: &mut Tools<'_>) -> Result<bool, IngestError> {
        let name = self.name.clone();
        // Whatever went wrong with a file that was being overwritten says nothing about it.
        match self.advance(tools).or_else(|trouble| self.check_unchanged().and(Err(trouble))) {
            Ok(false) => return Ok(false),
            Ok(true) => {}
            Err(Trouble::Changed) => tools.listing.look_again(&name),
            Err(Trouble::Unfinished) => tools.listing.await_settling(&name),
            Err(Trouble::SetAside(reason)) => {
                let part = if self.progress.text > Some(0) { "the rest of the file" } else { "the whole file" };
                let reason = format!("{part} is set aside: {reason}");
                tracing::warn!(file = name, "{reason}");
                let reject = Reject { position: name.clone(), record: name.into(), reason, ..Default::default() };
                tools.table.reject(reject);
                self.finish(tools.listing);
            }
            Err(Trouble::System(cause)) => return Err(IngestError::File { path: name, cause }),
            Err(Trouble::Lasting(error)) => return Err(error),
        }
        Ok(true)
    }

    fn advance(&mut self, tools: &mut Tools<'_>) -> Result<bool, Trouble> {
        let complete_by = tools.shape.spec.files.complete_by.as_ref();
        let next = match self.stage.take() {
            None if complete_by.is_some() => Some(Stage::Digest(Box::default(), self.file.clone())),
            None if self.kind == Kind::Whole => Some(self.survey(tools)?),
            None => Some(self.apply(tools, None)?),
            Some(Stage::Digest(mut digest, mut rest)) => {
                digest.update(&start_of(&mut rest, self.stamp.size.min(tools.bytes as u64))?);
                self.check_unchanged()?;
                if rest.range.is_empty() {
                    self.digested(digest.digest(), tools)?
                } else {
                    Some(Stage::Digest(digest, rest))
                }
            }
            Some(Stage::Survey(mut records, mut census)) => {
                let in_path = |at: &usize| tools.shape.spec.files.path_columns.contains(at);
                let in_rows = complete_by.map(|by| &by.columns[..]).filter(|columns| !columns.iter().all(in_path));
                let (feed, schema) = (&*tools.feed, &tools.shape.schema);
                let count = |batch: &Batch| complete_by.map(|_| Named::in_batch(batch, feed, schema, in_rows));
                let batches = read_batches(&mut records, tools, count)?;
                let has_ended = batches.is_empty();
                for (batch, _, named) in batches {
                    named.map(|named| census.add(named)).transpose()?;
                    tools.spares.keep(batch);
                }
                Some(match (has_ended, complete_by) {
                    (false, _) => Stage::Survey(records, census),
                    _ if records.is_unfinished() => {
                        return Err(Trouble::SetAside("its JSON array is cut short".into()));
                    }
                    (true, Some(_)) => Stage::Compare(census.compare()),
                    (true, None) => self.apply(tools, None)?,
                })
            }
            Some(Stage::Compare(mut comparison)) => {
                match (comparison.list(tools.table, tools.bytes.div_ceil(LISTED_KEY_BYTES))?, complete_by) {
                    (true, Some(complete_by)) => {
                        let deletes = self.judge(comparison.finish()?, complete_by)?;
                        Some(self.apply(tools, deletes)?)
                    }
                    _ => Some(Stage::Compare(comparison)),
                }
            }
            Some(Stage::Apply(mut records, deletes)) => match self.apply_rows(&mut records, tools)? {
                true => Some(Stage::Apply(records, deletes)),
                false if !self.is_complete && records.is_unfinished() => return Err(Trouble::Unfinished),
                false => deletes.map(Stage::Delete),
            },
            Some(Stage::Delete(mut keys)) => {
                self.note_partial(tools.listing);
                let (time, mut has_more) = (time::now(), false);
                for key in keys.by_ref().take(tools.bytes.div_ceil(DELETED_ROW_BYTES)) {
                    let (key, edit) = (key?, Edit::Delete);
                    let record = Record { key, time, position: None, partition: None, snapshot: false, edit };
                    tools.table.apply(record).map_err(IngestError::Table)?;
                    has_more = true;
                }
                has_more.then_some(Stage::Delete(keys))
            }
        };
        self.stage = next;
        if self.stage.is_none() {
            self.finish(tools.listing);
        }
        Ok(self.stage.is_none())
    }

    fn digested(&mut self, digest: u64, tools: &Tools<'_>) -> Result<Option<Stage>, Trouble> {
        if self.progress.digest.replace(digest) != Some(digest) {
            (self.progress.text, self.progress.lines) = (Some(0), 0);
        } else if self.progress.partial {
            self.is_resumed = true;
        } else {
            return Ok(None);
        }
        self.survey(tools).map(Some)
    }

    fn survey(&self, tools: &Tools<'_>) -> Result<Stage, Trouble> {
        let mut census = Census::default();
        self.group_in_path(tools)?.map(|group| census.add_group(group)).transpose()?;
        Ok(Stage::Survey(self.records(tools, Place::default())?, census))
    }

    fn apply(&self, tools: &Tools<'_>, deletes: Option<Sorted>) -> Result<Stage, Trouble> {
        Ok(Stage::Apply(self.records(tools, self.place())?, deletes))
    }

    fn place(&self) -> Place {
        Place { offset: self.progress.text.unwrap_or(0), lines: self.progress.lines }
    }

    fn records(&self, tools: &Tools<'_>, from: Place) -> Result<Box<Records>, Trouble> {
        let path_values = tools.listing.path_values(&self.name);
        Records::open(self.file.clone(), tools.shape, &path_values, from, self.is_complete).map(Box::new)
    }

    fn group_in_path(&self, tools: &Tools<'_>) -> Result<Option<Key>, Trouble> {
        let (files, values) = (&tools.shape.spec.files, tools.listing.path_values(&self.name));
        let Some(complete_by) = &files.complete_by else { return Ok(None) };
        let mut group = Key::new();
        for &at in &complete_by.columns {
            let Some(place) = files.path_columns.iter().position(|&column| column == at) else { return Ok(None) };
            let (column, mut row) = (&tools.shape.schema.columns[at], RowBuilder::default());
            csv::read_path_value(values[place], &column.ty, &mut row)
                .map_err(|reason| Trouble::SetAside(format!("the {} in its path: {reason}", column.name)))?;
            key::push(&mut group, cell::sequence(row.as_bytes()).next().flatten(), &column.ty);
        }
        Ok(Some(group))
    }

    /// The keys to delete, if the file may be applied.
    fn judge(&self, lacking: Lacking, CompleteBy { max_delete, .. }: &CompleteBy) -> Result<Option<Sorted>, Trouble> {
        let Lacking { keys, count, out_of, unreadable } = lacking;
        if !self.is_resumed && !max_delete.allows(count.saturating_sub(unreadable), out_of) {
            return Err(Trouble::SetAside(format!(
                "it would delete {count} of {out_of} rows, and MAX_DELETE is {max_delete}; if it is right, raise \
                 MAX_DELETE and give the file a new name"
            )));
        }
        if count > 0 && unreadable > 0 {
            tracing::warn!(
                file = self.name,
                "the {count} rows that it lacks stay: {unreadable} of its own have no readable key"
            );
        }
        Ok((count > 0 && unreadable == 0).then_some(keys))
    }

    /// `false` once there are no more.
    fn apply_rows(&mut self, records: &mut Records, tools: &mut Tools<'_>) -> Result<bool, Trouble> {
        let (feed, held) = (&*tools.feed, &*tools.table);
        let mode = tools.mode;
        let decode = |batch: &Batch| feed.has_schemas(batch, mode).map(|has| has.then(|| feed.decode(batch, held)));
        let batches = read_batches(records, tools, decode)?;
        self.check_unchanged()?;
        let has_read = !batches.is_empty();
        for (batch, place, decoded) in batches {
            let Some(decoded) = decoded? else {
                *records = *self.records(tools, self.place())?;
                break;
            };
            tools.feed.apply(&batch, decoded, tools.table, &|frame| format!("{}:{}", self.name, frame.place + 1))?;
            (self.progress.text, self.progress.lines) = (Some(place.offset), place.lines);
            self.note_partial(tools.listing);
            tools.spares.keep(batch);
        }
        Ok(has_read)
    }

    fn check_unchanged(&self) -> Result<(), Trouble> {
        let has_only_grown = || fingerprint(&self.file.file, self.stamp.size).ok() == Some(self.progress.fingerprint);
        let is_same =
            Stamp::of(&self.file.file.metadata()?) == self.stamp || self.kind != Kind::Whole && has_only_grown();
        if is_same { Ok(()) } else { Err(Trouble::Changed) }
    }

    fn note_partial(&self, listing: &mut Listing) {
        listing.note(&self.name, Progress { partial: true, ..self.progress.clone() });
    }

    fn finish(&self, listing: &mut Listing) {
        listing.note(&self.name, Progress { partial: false, ..self.progress.clone() });
    }
}

/// The next batches in order, with what `work` makes of each. A thread works on the one that it has just read.
fn read_batches<T: Send>(
    records: &mut Records,
    tools: &Tools<'_>,
    work: impl Fn(&Batch) -> T + Sync,
) -> Result<Vec<(Batch, Place, T)>, Trouble> {
    let (spares, mut left, trouble) = (tools.spares, tools.bytes, Mutex::new(None));
    let batches = std::iter::from_fn(|| {
        let next = (left > 0).then(|| records.next(spares.take()))?;
        let (batch, place) = next.map_err(|error| *trouble.lock() = Some(error)).ok()??;
        left = left.saturating_sub(batch.bytes.len().max(BATCH_BYTES / 2));
        Some((batch, place))
    });
    let worked = batches.fuse().par_bridge().map(|(batch, place)| {
        let made = work(&batch);
        (batch, place, made)
    });
    let worked = worked.collect::<Vec<_>>().into_iter().sorted_by_key(|(_, place, _)| place.offset).collect();
    trouble.into_inner().map_or(Ok(worked), Err)
}
