//! Gathers events into transactions, and hands each one's items to its tables once it has committed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use afterimage_model::Micros;
use afterimage_model::time::SECOND;
use afterimage_sql::TableName;
use mysql_async::binlog::events::{Event, GtidEvent, QueryEvent, StatusVarVal};
use mysql_async::binlog::{BinlogChecksumAlg, EventFlags};
use mysql_async::consts::SqlMode;

use super::rows::{Operation, changes_column};
use super::statement::{self, Statement};
use super::table_map::{Shape, TableMap};
use super::tokens::{Token, Tokens, tokenize};
use crate::mysql::cascade::Cascade;
use crate::mysql::delivery::{Item, Rows};
use crate::mysql::followed::Followed;
use crate::mysql::gtids::{Gtid, GtidSet};
use crate::mysql::server::{Fault, Place, Result, Server, file_number};
use crate::mysql::value::{Bytes, Kind, little_endian};

/// A larger transaction is handed on in parts, and so may be split across commits.
const MOST_HELD_BYTES: usize = 32 << 20;

const QUERY: u8 = 2;
const ROTATE: u8 = 4;
const XID: u8 = 16;
const LOAD_DATA: u8 = 18;
const TABLE_MAP: u8 = 19;
const INCIDENT: u8 = 26;
const HEARTBEAT: u8 = 27;
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const XA_PREPARE: u8 = 38;
const COMPRESSED: u8 = 40;
const TAGGED_GTID: u8 = 42;
/// These hold no change: file headers, a statement's variables and text, and the like.
const HARMLESS: [u8; 14] = [3, 5, 9, 11, 13, 14, 15, 17, 28, 29, 35, 36, 37, 41];

/// The log cannot be followed past here, for one table or for all.
pub(in crate::mysql) struct Broken {
    pub table: Option<usize>,
    pub reason: String,
}

/// One connection's reading of the log.
pub(in crate::mysql) struct Transactions {
    /// Those that have been handed on. A prepared XA transaction stays out, so the next connection is sent it again.
    pub done: GtidSet,
    pub place: Place,
    /// Of the items that the tables have been handed.
    pub handed_bytes: usize,
    open: Option<Transaction>,
    /// By XA id.
    prepared: HashMap<Vec<Token>, Transaction>,
    /// By the log's id for a table, the followed tables that it is.
    mapped: Vec<(usize, usize, Option<Arc<Shape>>)>,
    parents: Vec<Parent>,
    last_origin: Option<([u8; 16], Arc<str>)>,
}

/// A table of the open transaction whose changes can cascade to a followed one.
struct Parent {
    id: usize,
    followed: usize,
    cascade: Cascade,
    /// Where its updates matter, and can be read.
    columns: Option<Vec<Kind>>,
}

struct Transaction {
    gtid: Gtid,
    time: Micros,
    /// Each with its table.
    items: Vec<(usize, Item)>,
    bytes: usize,
    /// The tables that have been handed rows of it.
    handed_to: Vec<usize>,
    /// The tables that it may have changed through a foreign key.
    cascaded_to: BTreeSet<usize>,
    has_begun: bool,
    is_compressed: bool,
    xa_id: Option<Vec<Token>>,
    /// Each with the number of items before it.
    savepoints: Vec<(String, usize)>,
}

type Step = Result<Option<Broken>>;

fn broken_for_all(reason: impl Into<String>) -> Step {
    Ok(Some(Broken { table: None, reason: reason.into() }))
}

impl Transactions {
    pub fn new(done: GtidSet) -> Self {
        let (prepared, mapped, parents) = Default::default();
        Self { done, place: (0, 0), handed_bytes: 0, open: None, prepared, mapped, parents, last_origin: None }
    }

    pub fn is_between(&self) -> bool {
        self.open.is_none()
    }

    /// `done`, with the prepared transactions that wait for their outcome.
    pub fn read(&self) -> GtidSet {
        let mut read = self.done.clone();
        self.prepared.values().for_each(|prepared| read.insert(&prepared.gtid));
        read
    }

    pub async fn take(&mut self, event: Event, tables: &mut [Followed], server: &mut Server) -> Step {
        let (header, footer) = (event.header(), event.footer());
        let event_type = header.event_type_raw();
        let is_inside_compressed = self.open.as_ref().is_some_and(|open| open.is_compressed);
        if !is_inside_compressed {
            self.place.1 = self.place.1.max(header.log_pos().into());
        }
        let crc = BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32;
        if self.open.is_some()
            && footer.get_checksum_enabled()
            && footer.get_checksum_alg() == Ok(Some(crc))
            && event.checksum() != Some(event.calc_checksum(crc).to_le_bytes())
        {
            return Err(Fault::Log("an event of the binary log fails its checksum".into()));
        }
        match event_type {
            // The driver leaves out a compressed transaction that it cannot unpack.
            GTID | TAGGED_GTID if self.open.is_some() => return self.unfinished(),
            HEARTBEAT if is_inside_compressed => return self.unfinished(),
            GTID | TAGGED_GTID => self.begin(&event.read_event().map_err(unreadable)?, header.timestamp()),
            COMPRESSED => self.open.iter_mut().for_each(|open| open.is_compressed = true),
            XID => self.commit(tables),
            XA_PREPARE if event.data().first() == Some(&1) => self.commit(tables),
            XA_PREPARE => {
                self.prepared.extend(self.open.take().map(|open| (open.xa_id.clone().unwrap_or_default(), open)))
            }
            QUERY => return self.query(&event.read_event().map_err(unreadable)?, tables, server).await,
            TABLE_MAP => return self.map(event.data(), tables, server).await,
            ROTATE => {
                let (offset, name) = event.data().split_at_checked(8).unwrap_or_default();
                // Before the first file's header, the driver does not know to cut the checksum off.
                let name = [name, &name[..name.len().saturating_sub(4)]].into_iter().find_map(file_number);
                self.place = (name.ok_or_else(|| unreadable("a file's name"))?, little_endian(offset));
            }
            LOAD_DATA => {
                let is_named =
                    |table: &Followed| memchr::memmem::find(event.data(), table.declared.table.name.as_bytes());
                return Ok(self.logged_as_statement(tables, |table| is_named(table).is_some()));
            }
            ANONYMOUS_GTID => return broken_for_all("the log has transactions without GTIDs; keep gtid_mode ON"),
            INCIDENT => return broken_for_all("the server has noted in its log that it could not log some changes"),
            _ if Operation::of_event(event_type).is_some() => self.rows(event, tables),
            _ if event_type == HEARTBEAT || HARMLESS.contains(&event_type) => {}
            _ if header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => {}
            _ => return broken_for_all(format!("the log has an event of the unknown type {event_type}")),
        }
        Ok(None)
    }

    fn unfinished(&self) -> Step {
        let gtid = self.open.as_ref().map(|open| open.gtid.to_string()).unwrap_or_default();
        broken_for_all(format!("the transaction {gtid} cannot be read to its end"))
    }

    fn begin(&mut self, event: &GtidEvent, seconds: u32) {
        let uuid = || uuid::Uuid::from_bytes(event.sid());
        let origin = match (event.tag(), &self.last_origin) {
            (Some(tag), _) => format!("{}:{tag}", uuid()).into(),
            (None, Some((sid, origin))) if *sid == event.sid() => Arc::clone(origin),
            (None, _) => Arc::clone(&self.last_origin.insert((event.sid(), uuid().to_string().into())).1),
        };
        // The first server's time is the same in every replica's log.
        let times = [event.original_commit_timestamp(), event.immediate_commit_timestamp()];
        let time = times.into_iter().find(|&time| time > 0).map_or(Micros::from(seconds) * SECOND, u64::cast_signed);
        self.mapped.clear();
        self.parents.clear();
        self.open = Some(Transaction {
            gtid: Gtid { origin, number: event.gno() },
            time,
            items: Vec::new(),
            bytes: 0,
            handed_to: Vec::new(),
            cascaded_to: BTreeSet::new(),
            has_begun: false,
            is_compressed: false,
            xa_id: None,
            savepoints: Vec::new(),
        });
    }

    fn commit(&mut self, tables: &mut [Followed]) {
        if let Some(mut open) = self.open.take() {
            self.handed_bytes += open.hand_on(tables);
            self.done.insert(&open.gtid);
        }
    }

    async fn map(&mut self, event: &[u8], tables: &mut [Followed], server: &mut Server) -> Step {
        let (map, Some(open)) = (TableMap::parse(event).ok_or_else(|| unreadable("a table map"))?, &self.open) else {
            return Ok(None);
        };
        self.mapped.retain(|(id, ..)| *id != map.id);
        self.parents.retain(|parent| parent.id != map.id);
        let folds = server.folds_names;
        let is_mapped = |table: &TableName| {
            same_name(map.name, &table.name, folds) && same_name(map.database, &table.database, folds)
        };
        for (at, table) in tables.iter_mut().enumerate().filter(|(_, table)| table.lacks(&open.gtid)) {
            for cascade in table.tracked.cascades.iter().filter(|cascade| is_mapped(&cascade.parent)) {
                let columns = if cascade.on_update { map.kinds(|_| Vec::new(), server).await.ok() } else { None };
                self.parents.push(Parent { id: map.id, followed: at, cascade: cascade.clone(), columns });
            }
            if !is_mapped(&table.declared.table) {
                continue;
            }
            if table.shape.as_ref().is_none_or(|(columns, _)| columns != map.columns) {
                table.shape = match map.shape(table.tracked.layout.as_ref(), &table.declared, server).await {
                    Ok(shape) => shape.map(|shape| (map.columns.to_vec(), Arc::new(shape))),
                    Err(Fault::Lasting(reason)) => return Ok(Some(Broken { table: Some(at), reason })),
                    Err(passing) => return Err(passing),
                };
            }
            self.mapped.push((map.id, at, table.shape.as_ref().map(|(_, shape)| Arc::clone(shape))));
        }
        Ok(None)
    }

    fn rows(&mut self, event: Event, tables: &mut [Followed]) {
        let (Some(open), id) = (&mut self.open, Bytes(event.data()).number(6)) else { return };
        let cascading = self.parents.iter().filter(|parent| Some(parent.id) == id && parent.may_cascade(&event));
        open.cascaded_to.extend(cascading.map(|parent| parent.followed));
        let event = Arc::new(event);
        for (_, table, shape) in self.mapped.iter().filter(|(mapped, ..)| Some(*mapped) == id) {
            let (event, gtid) = (Arc::clone(&event), open.gtid.clone());
            open.bytes += event.data().len();
            let item = match shape.clone() {
                Some(shape) => Item::Rows(Rows { event, shape, gtid, time: 0, is_first: false, races_chunk: false }),
                None => Item::Lost {
                    position: gtid.to_string(),
                    reason: "the log does not name the columns of these rows, so the table is copied again; with \
                             binlog_row_metadata = FULL it does"
                        .to_owned(),
                },
            };
            open.items.push((*table, item));
        }
        if open.bytes > MOST_HELD_BYTES && open.xa_id.is_none() {
            open.savepoints.clear();
            self.handed_bytes += open.hand_on(tables);
        }
    }

    async fn query(&mut self, event: &QueryEvent<'_>, tables: &mut [Followed], server: &mut Server) -> Step {
        let Some(open) = &mut self.open else { return Ok(None) };
        if event.query_raw() == b"BEGIN" {
            open.has_begun = true;
            return Ok(None);
        }
        let tokens = tokens_of(event, server).await?;
        let mut input = Tokens(&tokens);
        if input.take("XA START") {
            (open.has_begun, open.xa_id) = (true, Some(input.0.to_vec()));
        } else if input.take("XA COMMIT") {
            self.commit_prepared(input.0, tables);
        } else if input.take("XA ROLLBACK") {
            self.prepared.remove(input.0).inspect(|prepared| self.done.insert(&prepared.gtid));
            self.commit(tables);
        } else if input.take("SAVEPOINT") {
            open.savepoints.push((input.name().unwrap_or_default().to_lowercase(), open.items.len()));
        } else if input.take("ROLLBACK TO") {
            let name = input.name().unwrap_or_default().to_lowercase();
            match open.savepoints.iter().rfind(|(savepoint, _)| *savepoint == name) {
                Some(&(_, items)) => open.items.truncate(items),
                None => return broken_for_all(format!("the large transaction {} was partly rolled back", open.gtid)),
            }
        } else if input.take("ROLLBACK") {
            if !open.handed_to.is_empty() {
                return broken_for_all(format!("the large transaction {} was rolled back", open.gtid));
            }
            open.items.clear();
            self.commit(tables);
        } else if input.take("COMMIT") {
            self.commit(tables);
        } else {
            return Ok(self.statement(statement::parse(&tokens, &event.schema()), tables, server.folds_names));
        }
        Ok(None)
    }

    fn statement(&mut self, statement: Option<Statement>, tables: &mut [Followed], folds: bool) -> Option<Broken> {
        let same = |a: &TableName, b: &TableName| {
            same_name(a.name.as_bytes(), &b.name, folds) && same_name(a.database.as_bytes(), &b.database, folds)
        };
        let open = self.open.as_mut()?;
        if let Some(Statement::Write(written)) = &statement {
            let is_written = |table: &TableName| written.iter().any(|name| same(name, table));
            let is_reached =
                |at: &usize| tables[*at].tracked.cascades.iter().any(|cascade| is_written(&cascade.parent));
            open.cascaded_to.extend((0..tables.len()).filter(|&at| tables[at].lacks(&open.gtid)).filter(is_reached));
            return self.logged_as_statement(tables, |table| is_written(&table.declared.table));
        }
        for (at, table) in tables.iter_mut().enumerate().filter(|(_, table)| table.lacks(&open.gtid)) {
            let items = statement.iter().flat_map(|statement| table.on_statement(statement, open.time, &same));
            open.items.extend(items.map(|item| (at, item)));
        }
        if !open.has_begun {
            self.commit(tables);
        }
        None
    }

    fn logged_as_statement(&self, tables: &[Followed], is_written: impl Fn(&Followed) -> bool) -> Option<Broken> {
        let gtid = &self.open.as_ref()?.gtid;
        let table = tables.iter().position(|table| table.lacks(gtid) && is_written(table))?;
        let reason = format!("the transaction {gtid} is logged as a statement, not as rows; keep binlog_format = ROW");
        Some(Broken { table: Some(table), reason })
    }

    /// A table that was first followed after the PREPARE has not been sent its rows, so it is copied again.
    fn commit_prepared(&mut self, xa_id: &[Token], tables: &mut [Followed]) {
        let Some(open) = &mut self.open else { return };
        let prepared = self.prepared.remove(xa_id);
        for (at, table) in tables.iter_mut().enumerate().filter(|(_, table)| table.lacks(&open.gtid)) {
            if !prepared.as_ref().is_some_and(|prepared| table.lacks(&prepared.gtid)) {
                open.items.extend(table.copy_again(open.time).into_iter().map(|item| (at, item)));
            }
        }
        if let Some(prepared) = prepared {
            open.items.extend(prepared.items.into_iter().filter(|(at, _)| tables[*at].lacks(&open.gtid)));
            open.cascaded_to.extend(prepared.cascaded_to);
            open.bytes += prepared.bytes;
            self.done.insert(&prepared.gtid);
        }
        self.commit(tables);
    }
}

impl Transaction {
    /// Gives the size of what it has handed on.
    fn hand_on(&mut self, tables: &mut [Followed]) -> usize {
        for (at, mut item) in self.items.drain(..) {
            if let Item::Rows(rows) = &mut item {
                (rows.time, rows.is_first) = (self.time, !self.handed_to.contains(&at));
                rows.races_chunk = tables[at].chunk_shows.as_ref().is_some_and(|shown| !shown.contains(&self.gtid));
                self.handed_to.extend(rows.is_first.then_some(at));
            }
            tables[at].items.push(item);
        }
        for at in std::mem::take(&mut self.cascaded_to) {
            let Followed { tracked, items, .. } = &mut tables[at];
            if !std::mem::replace(&mut tracked.has_cascaded, true) {
                items.push(Item::Tracked(tracked.clone()));
            }
        }
        std::mem::take(&mut self.bytes)
    }
}

impl Parent {
    fn may_cascade(&self, rows: &Event) -> bool {
        let event_type = rows.header().event_type_raw();
        let is_changed = || changes_column(event_type, rows.data(), self.columns.as_ref()?, self.cascade.column?);
        match Operation::of_event(event_type) {
            None | Some((Operation::Insert, _)) => false,
            Some((Operation::Delete, _)) => self.cascade.on_delete,
            Some(_) => self.cascade.on_update && is_changed().unwrap_or(true),
        }
    }
}

impl Followed {
    fn lacks(&self, gtid: &Gtid) -> bool {
        !self.is_stopped && self.had.as_ref().is_some_and(|had| !had.contains(gtid))
    }
}

/// A statement is logged as its client sent it.
async fn tokens_of(event: &QueryEvent<'_>, server: &mut Server) -> Result<Vec<Token>> {
    let (mut text, mut escapes, mut collation) = (event.query(), true, None);
    for variable in event.status_vars().iter() {
        match variable.get_value() {
            Ok(StatusVarVal::SqlMode(mode)) => escapes = !mode.get().contains(SqlMode::MODE_NO_BACKSLASH_ESCAPES),
            Ok(StatusVarVal::Charset { charset_client, .. }) => collation = Some(charset_client),
            _ => {}
        }
    }
    if let Some(collation) = collation.filter(|_| !text.is_ascii()) {
        text = server.charset_of(collation.into()).await?.decode(event.query_raw()).unwrap_or(text);
    }
    Ok(tokenize(&text, escapes))
}

fn same_name(logged: &[u8], declared: &str, folds: bool) -> bool {
    logged == declared.as_bytes()
        || (folds && String::from_utf8_lossy(logged).to_lowercase() == declared.to_lowercase())
}

fn unreadable(what: impl std::fmt::Display) -> Fault {
    Fault::Log(format!("an event of the binary log cannot be read: {what}"))
}
