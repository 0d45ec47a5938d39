//! Takes a table's deliveries to the table, and keeps its progress.

use std::sync::Arc;

use afterimage_model::{Edit, Key, Micros, Outcome, Record, Reject, Row, RowBuilder, Target, Type};
use hashbrown::HashMap;
use rayon::prelude::*;

use super::change::{Address, Change, Declared, Image, Misfit, New, Piece};
use super::copy::Chunk;
use super::delivery::{Delivery, Item, Progress, Request, Rows};
use super::gtids::Gtid;
use super::log::changes;
use super::value::{Datum, apply_diffs};
use crate::IngestError;
use crate::held::held_row;
use crate::json::Json;

/// Each is part of every commit. With more to be read again, the whole table is.
const MOST_NOTED_KEYS: usize = 1_000;
const ROWS_PER_TASK: usize = 256;

type Result<T = ()> = std::result::Result<T, IngestError>;

pub(super) struct Applier {
    pub declared: Arc<Declared>,
    pub progress: Progress,
    pub resnapshot: bool,
    pub requests: Vec<Request>,
    /// Whether a finished copy deletes the rows that it did not bring.
    deletes: bool,
    /// The keys whose changes race the next chunk. With an address, the log has not told the whole row.
    raced: HashMap<Key, Option<Address>>,
    /// The transaction in hand, and how many of its rows have passed.
    passed: Option<(Gtid, u64)>,
}

/// An item's rows, made on many threads.
enum Decoded {
    Changes(Option<Vec<Change>>),
    Images(Vec<std::result::Result<Image, Misfit>>),
    Nothing,
}

impl Applier {
    pub fn new(declared: Arc<Declared>, progress: Progress, resnapshot: bool, deletes: bool) -> Self {
        let address = |(key, condition): (&String, &String)| {
            Some(Request::Row(Address { key: hex::decode(key).ok()?.into(), condition: condition.clone() }))
        };
        let requests = progress.wanted.iter().filter_map(address).collect();
        Self { declared, progress, resnapshot, requests, deletes, raced: HashMap::new(), passed: None }
    }

    /// Whether the table is as MySQL had it at the last transaction delivered.
    pub fn is_settled(&self) -> bool {
        let Progress { gtids, copy_time, wants_copy, wanted, .. } = &self.progress;
        gtids.is_some() && copy_time.is_none() && !wants_copy && wanted.is_empty()
    }

    pub fn ask_for_copy(&mut self) {
        if !std::mem::replace(&mut self.progress.wants_copy, true) {
            self.requests.push(Request::Copy);
        }
    }

    pub fn apply(&mut self, mut deliveries: Vec<Delivery>, table: &mut dyn Target) -> Result {
        let mut items: Vec<_> = deliveries.iter_mut().flat_map(|delivery| &mut delivery.items).collect();
        let is_copying =
            self.progress.copy_time.is_some() || items.iter().any(|item| matches!(item, Item::BeginCopy { .. }));
        let held = &*table;
        let decoded: Vec<_> = items.par_iter_mut().map(|item| self.decode(item, is_copying, held)).collect();
        let mut decoded = decoded.into_iter();
        for Delivery { items, through } in deliveries {
            let decoded: Vec<_> = decoded.by_ref().take(items.len()).collect();
            if decoded.iter().any(|decoded| matches!(decoded, Decoded::Changes(None))) {
                return Err(IngestError::Setup("rows in the binary log cannot be read".into()));
            }
            items.into_iter().zip(decoded).try_for_each(|(item, decoded)| self.item(item, decoded, table))?;
            self.progress.gtids.iter_mut().for_each(|gtids| gtids.add_all(&through));
            let Progress { gtids, partial, .. } = &mut self.progress;
            let further =
                |(gtid, rows): &(Gtid, u64)| partial.as_ref().is_none_or(|had| had.0 != *gtid || had.1 < *rows);
            let is_open = |(gtid, _): &(Gtid, u64)| gtids.as_ref().is_some_and(|gtids| !gtids.contains(gtid));
            *partial = self.passed.clone().filter(further).filter(is_open).or(partial.take()).filter(is_open);
        }
        Ok(())
    }

    fn decode(&self, item: &mut Item, with_old_rows: bool, held: &dyn Target) -> Decoded {
        match item {
            Item::Rows(Rows { event, shape, .. }) => {
                let changes =
                    changes(event.header().event_type_raw(), event.data(), shape, &self.declared, with_old_rows);
                for change in changes.iter().flatten() {
                    let hash = if let New::Whole(image) = &change.new { Some(image.hash) } else { None };
                    change.new.key().or(change.old_key.as_ref()).inspect(|key| _ = held.holds(key, hash));
                }
                Decoded::Changes(changes)
            }
            Item::Chunk { chunk, .. } | Item::Reread { chunk, .. } => {
                let rows = std::mem::take(&mut chunk.rows).into_par_iter().with_min_len(ROWS_PER_TASK);
                let chunk: &Chunk = chunk;
                let images = rows.map_init(RowBuilder::default, |out, row| {
                    chunk.image(&row, &self.declared, out).inspect(|image| _ = held.holds(&image.key, Some(image.hash)))
                });
                Decoded::Images(images.collect())
            }
            _ => Decoded::Nothing,
        }
    }

    fn item(&mut self, item: Item, decoded: Decoded, table: &mut dyn Target) -> Result {
        let progress = &mut self.progress;
        match (item, decoded) {
            (Item::Rows(rows), Decoded::Changes(Some(changes))) => self.rows(&rows, changes, table)?,
            (Item::Chunk { is_last, .. }, Decoded::Images(images)) => self.chunk(images, is_last, table)?,
            (Item::Reread { address, time, .. }, Decoded::Images(images)) => {
                let (key, time) = (hex::encode(&address.key), time.max(progress.floor));
                progress.wanted.remove(&key);
                progress.stale.remove(&key);
                // A row that is not found has its delete in the log.
                images.into_iter().try_for_each(|image| self.copied(image, time, table))?;
            }
            (Item::Start(gtids), _) => (progress.gtids, progress.partial, self.passed) = (Some(gtids), None, None),
            (Item::Truncate(time), _) => {
                let time = time.max(progress.latest);
                table.truncate(time, None);
                (progress.floor, progress.latest) = (time + 1, time + 1);
            }
            (Item::BeginCopy { time, was_asked }, _) => {
                let time = time.max(progress.latest + 1);
                (progress.floor, progress.latest, progress.copy_time) = (time, time, Some(time));
                (progress.wanted, progress.stale, self.raced) = Default::default();
                progress.wants_copy &= !was_asked;
                self.resnapshot &= !was_asked;
                table.begin_snapshot(time);
            }
            (Item::Lost { position, reason }, _) => table.reject(crate::resnapshot::note(position, reason)),
            (Item::Tracked(tracked), _) => progress.tracked = tracked,
            (Item::Stop(error), _) => return Err(error),
            (Item::Rows(_) | Item::Chunk { .. } | Item::Reread { .. }, _) => {}
        }
        Ok(())
    }

    fn chunk(
        &mut self,
        images: Vec<std::result::Result<Image, Misfit>>,
        is_last: bool,
        table: &mut dyn Target,
    ) -> Result {
        let (mut raced, time) =
            (std::mem::take(&mut self.raced), self.progress.copy_time.unwrap_or(self.progress.floor));
        for image in images {
            let key = image.as_ref().map_or_else(|misfit| misfit.key.as_ref(), |image| Some(&image.key));
            match key.and_then(|key| raced.remove(key)) {
                None => self.copied(image, time, table)?,
                Some(Some(address)) => self.want(address),
                Some(None) => {}
            }
        }
        if is_last {
            table.end_snapshot(if self.deletes { 1.0 } else { 0.0 });
            self.progress.copy_time = None;
        }
        Ok(())
    }

    fn copied(&mut self, image: std::result::Result<Image, Misfit>, time: Micros, table: &mut dyn Target) -> Result {
        match image {
            Ok(image) => self.put(image, time, &"copy", table)?,
            Err(misfit) => self.set_aside(misfit, time, &"copy", table),
        }
        Ok(())
    }

    fn rows(&mut self, rows: &Rows, changes: Vec<Change>, table: &mut dyn Target) -> Result {
        let before = self.passed.take().filter(|_| !rows.is_first).map_or(0, |(_, passed)| passed);
        self.passed = Some((rows.gtid.clone(), before + changes.len() as u64));
        let had = self.progress.partial.as_ref().filter(|(gtid, _)| *gtid == rows.gtid).map_or(0, |(_, had)| *had);
        let time = rows.time.max(self.progress.floor);
        for (at, change) in changes.into_iter().enumerate() {
            if rows.races_chunk {
                self.note_race(&change);
            }
            if before + at as u64 >= had {
                self.change(change, time, &rows.gtid, table)?;
            }
        }
        Ok(())
    }

    fn note_race(&mut self, Change { old_key, new, .. }: &Change) {
        self.raced.extend(old_key.clone().map(|key| (key, None)));
        let address = if let New::Partial(address, _) | New::Unknown(address, _) = new { Some(address) } else { None };
        self.raced.extend(new.key().map(|key| (key.clone(), address.cloned())));
    }

    fn change(&mut self, change: Change, time: Micros, gtid: &Gtid, table: &mut dyn Target) -> Result {
        let Change { old_key, old, mut new } = change;
        let is_copying = self.progress.copy_time.is_some();
        let is_new_key = new.key() != old_key.as_ref();
        if let Some(copy_time) = &mut self.progress.copy_time {
            // What the copy has not reached yet has been as the log finds it ever since the copy began.
            let since = *copy_time;
            if old.is_none() && old_key.is_some() {
                *copy_time = since.max(time);
            }
            if let Some(old) = old {
                self.put(old, since, gtid, table)?;
            }
            if let Some(key) = new.key().filter(|_| is_new_key) {
                self.edit(key.clone(), Edit::Delete, since, table)?;
            }
        }
        // A row that is yet to be read again is still part of its copy, or has been recorded already.
        let mut is_awaited = false;
        if let New::Partial(address, pieces) = new {
            let from = old_key.as_ref().unwrap_or(&address.key);
            let noted = hex::encode(from);
            is_awaited = self.progress.wanted.contains_key(&noted);
            let is_doubtful = is_awaited || self.progress.stale.contains(&noted);
            new = match held_row(from, table).map_err(IngestError::Table)? {
                // The copy will bring it.
                None if is_copying && !is_new_key && !is_doubtful => return Ok(()),
                Some(held) if !(is_doubtful || is_copying && is_new_key) => self.patched(&held, pieces, address),
                _ => New::Unknown(
                    address,
                    "the log has a part of a row that is not held; set binlog_row_image = FULL".into(),
                ),
            };
        }
        if let Some(old_key) = old_key.filter(|_| is_new_key && !matches!(new, New::Misfit(Misfit { key: None, .. }))) {
            self.edit(old_key, Edit::Delete, time, table)?;
        }
        match new {
            New::Whole(image) => self.put(image, time, gtid, table)?,
            New::Misfit(misfit) => {
                let is_noted = misfit.record.is_empty() && self.progress.stale.len() < MOST_NOTED_KEYS;
                self.progress.stale.extend(misfit.key.as_ref().filter(|_| is_noted).map(hex::encode));
                self.set_aside(misfit, time, gtid, table);
            }
            New::Unknown(address, reason) => {
                if !is_copying && !is_awaited {
                    let reason = format!("{reason}; the row is read again");
                    self.set_aside(
                        Misfit { key: Some(address.key.clone()), reason, record: Vec::new() },
                        time,
                        gtid,
                        table,
                    );
                }
                self.want(address);
            }
            New::Gone | New::Partial(..) => {}
        }
        Ok(())
    }

    fn patched(&self, held: &Row, pieces: Vec<Piece>, address: Address) -> New {
        let mut columns = held.cells().zip(pieces);
        let image = self.declared.image(&mut RowBuilder::default(), |at, out| {
            match columns.next() {
                Some((_, Piece::Set(cell))) => out.sequence(cell.bytes()),
                Some((cell, Piece::JsonDiffs(diffs))) => {
                    let column = &self.declared.schema.columns[at];
                    let whole = cell.filter(|_| matches!(column.ty, Type::Json | Type::String));
                    let edited = whole.and_then(|text| apply_diffs(Json::parse(text, false).ok()?, &diffs));
                    let unknown =
                        || format!("the log has only an edit of {}; set binlog_row_image = FULL", column.name);
                    self.declared.fit(at, Some(Datum::Json(edited.ok_or_else(unknown)?)), out)?;
                }
                unchanged => out.cell(unchanged.and_then(|(cell, _)| cell)),
            }
            Ok(())
        });
        image.map_or_else(|reason| New::Unknown(address, reason), New::Whole)
    }

    fn want(&mut self, address: Address) {
        if self.progress.wanted.len() >= MOST_NOTED_KEYS {
            self.ask_for_copy();
        } else if self.progress.wanted.insert(hex::encode(&address.key), address.condition.clone()).is_none() {
            self.requests.push(Request::Row(address));
        }
    }

    fn put(&mut self, image: Image, time: Micros, position: &dyn ToString, table: &mut dyn Target) -> Result {
        let edit = Edit::Image { hash: Some(image.hash), row: Some(image.row), created: false };
        if let Outcome::Refused(reason) = self.edit(image.key, edit, time, table)? {
            self.set_aside(Misfit { key: None, reason, record: Vec::new() }, time, position, table);
        }
        Ok(())
    }

    fn edit(&mut self, key: Key, edit: Edit, time: Micros, table: &mut dyn Target) -> Result<Outcome> {
        self.progress.latest = self.progress.latest.max(time);
        // The stored GTIDs already keep out repeats, so the record gives the table no position to judge by.
        table
            .apply(Record { key, time, position: None, partition: None, snapshot: false, edit })
            .map_err(IngestError::Table)
    }

    fn set_aside(&self, misfit: Misfit, time: Micros, position: &dyn ToString, table: &mut dyn Target) {
        let Misfit { key, reason, record } = misfit;
        // A key that cannot be held is no held row's, and must not keep a copy from deleting the rows that it lacks.
        let key = key.or_else(|| {
            let mut null = Key::new();
            afterimage_model::key::push(&mut null, None, &Type::String);
            Some(null)
        });
        let position = format!("{}@{}", self.declared.table, position.to_string());
        table.reject(Reject { position, reason, record, message_time: Some(time), key, ..Reject::default() });
    }
}
