//! The thread that reads one server for all its tables: the log, and between its transactions the chunks of copies.

use std::sync::Arc;
use std::time::Duration;

use afterimage_sql::Secret;
use futures::StreamExt;
use mysql_async::BinlogStream;
use mysql_async::prelude::Queryable;
use tokio::sync::mpsc::{Sender, UnboundedReceiver};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::cascade::{Cascade, cascades_to};
use super::copy::{self, Chunk, Cursor};
use super::delivery::{Batch, Delivery, Item, Request, Tracked};
use super::describe::Description;
use super::followed::Followed;
use super::gtids::GtidSet;
use super::log::{Broken, Layout, Transactions};
use super::server::{Fault, Place, Result, Server};
use crate::{IngestError, Mode};

const BATCH_BYTES: usize = 512 << 10;
/// How long a transaction waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(5);
/// The server sends a heartbeat several times a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const LONGEST_QUERY: Duration = Duration::from_secs(600);
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3));
/// How long `--once` tries a server that it has never reached, whose address is probably wrong.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a dropped table may take to come back, as it does when a dump is restored.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);
/// How often in a row a server may refuse its log, or lack transactions, before that is taken to last.
const MOST_REFUSALS: u32 = 4;

const REMEDY: &str = "run `afterimage resnapshot` to copy the table again";

pub(super) struct Reader {
    url: Secret,
    mode: Mode,
    tables: Vec<Followed>,
    batches: Sender<Batch>,
    requests: UnboundedReceiver<(usize, Request)>,
    /// What the server had when it was reached; for `--once`, when it was first reached.
    goal: Option<GtidSet>,
    pause: Duration,
    refusals: u32,
}

struct Session {
    server: Server,
    stream: BinlogStream,
    log: Transactions,
}

/// A table as it was read at one moment.
struct Look {
    layout: Layout,
    cascades: Vec<Cascade>,
    chunk: Chunk,
    outcome: Outcome,
    /// The transactions that it surely shows.
    shows: GtidSet,
    /// It shows none that stands after this.
    end: Place,
    time: afterimage_model::Micros,
}

enum Outcome {
    Described,
    /// With where the next chunk begins.
    Copied(Option<Cursor>),
    Reread,
}

impl Reader {
    pub fn new(url: Secret, mode: Mode, batches: Sender<Batch>, requests: UnboundedReceiver<(usize, Request)>) -> Self {
        Self { url, mode, tables: Vec::new(), batches, requests, goal: None, pause: RETRY_PAUSES.0, refusals: 0 }
    }

    /// Ends when every table has stopped, or nobody takes the batches any more.
    pub async fn run(mut self, tables: Vec<Followed>) {
        self.tables = tables;
        let batches = self.batches.clone();
        tokio::select! {
            () = batches.closed() => {}
            () = self.keep_following() => {}
        }
    }

    async fn keep_following(&mut self) {
        let started = Instant::now();
        while self.tables.iter().any(|table| !table.is_stopped) {
            let fault = self.follow().await.err();
            self.refusals += u32::from(matches!(fault, Some(Fault::Log(_))));
            let gives_up = self.mode == Mode::Once && self.goal.is_none() && started.elapsed() > FIRST_CONTACT_TIMEOUT;
            match fault {
                None => {}
                Some(Fault::Log(reason)) if self.refusals > MOST_REFUSALS => self.gap(Broken { table: None, reason }),
                Some(Fault::Lasting(reason)) => self.stop_all(&reason),
                Some(Fault::Outage(cause)) if gives_up => self.stop_all(&format!("could not reach MySQL: {cause}")),
                Some(Fault::Outage(cause) | Fault::Log(cause)) => {
                    tracing::warn!("will try MySQL again: {cause}");
                    sleep(self.pause).await;
                    self.pause = RETRY_PAUSES.1.min(self.pause * 2);
                }
            }
            self.send(&GtidSet::default(), 0, false).await;
        }
    }

    /// Follows the log over one connection. `Ok` asks for another, since the tables to be followed have changed.
    async fn follow(&mut self) -> Result<()> {
        let mut server = Server::connect(&self.url).await?;
        timeout(LONGEST_QUERY, self.admit(&mut server)).await??;
        let live = self.tables.iter().filter(|table| !table.is_stopped);
        let Some(known) = live.filter_map(|table| table.had.clone()).reduce(|a, b| a.common(&b)) else { return Ok(()) };
        let stream = server.stream(&known).await?;
        let mut session = Session { server, stream, log: Transactions::new(known) };
        let outcome = self.work(&mut session).await;

        self.flush(&mut session).await;
        for table in &mut self.tables {
            table.had.iter_mut().for_each(|had| had.add_all(&session.log.done));
            table.chunk_shows = None;
        }
        self.gap(outcome?);
        Ok(())
    }

    /// Stops the tables that this server cannot give without a gap, and finds a start for the new ones.
    async fn admit(&mut self, server: &mut Server) -> Result<()> {
        for at in 0..self.tables.len() {
            if !self.tables[at].is_stopped {
                match self.admit_table(at, server).await {
                    Err(Fault::Lasting(reason)) => self.stop(at, IngestError::Setup(reason)),
                    other => other?,
                }
            }
        }
        let executed = server.executed().await?;
        let earlier = self.goal.as_ref().filter(|_| self.mode == Mode::Once);
        self.goal = Some(earlier.map_or(executed.clone(), |goal| goal.common(&executed)));
        Ok(())
    }

    async fn admit_table(&mut self, at: usize, server: &mut Server) -> Result<()> {
        let name = self.tables[at].declared.table.clone();
        server.require(&name).await?;
        if let Some(had) = &self.tables[at].had {
            let (purged, lacking) = (server.purged().await?.without(had), had.without(&server.executed().await?));
            let reason = if !purged.is_empty() {
                format!("MySQL has purged {purged} from its binary log before that was read")
            } else if lacking.is_empty() {
                return Ok(());
            } else if self.refusals < MOST_REFUSALS {
                return Err(Fault::Log(format!("the server lacks {lacking}")));
            } else if self.mode == Mode::Tail && !self.tables[at].may_skip_gap && server.is_replica().await? {
                return Err(Fault::Outage(format!("the replica still lacks {lacking}")));
            } else {
                format!("the server lacks {lacking}, which have been read from it or from another")
            };
            self.gap(Broken { table: Some(at), reason });
        }
        if !self.tables[at].is_stopped {
            let table = &mut self.tables[at];
            table.was_asked_to_copy = true;
            let Look { layout, cascades, shows, time, .. } = look(table, server).await?;
            table.tracked = Tracked { layout: Some(layout), is_described: true, cascades, ..Tracked::default() };
            let begin = table.begin_copy(time, true);
            table.items.extend([Item::Start(shows.clone()), begin, Item::Tracked(table.tracked.clone())]);
            (table.had, table.shape) = (Some(shows), None);
        }
        Ok(())
    }

    /// Gives each table that has work a turn, and otherwise reads the log.
    async fn work(&mut self, session: &mut Session) -> Result<Broken> {
        let mut all_there_at = Instant::now();
        loop {
            while let Ok((at, request)) = self.requests.try_recv() {
                match request {
                    Request::Copy => self.tables[at].was_asked_to_copy = true,
                    Request::Row(address) => self.tables[at].wanted.push_back(address),
                }
            }
            let busy: Vec<_> = (0..self.tables.len()).filter(|&at| self.tables[at].has_work()).collect();
            let may_query = session.log.is_between() && !busy.is_empty();
            if !may_query && let Some(broken) = self.read_log(session, None).await? {
                return Ok(broken);
            }
            for at in busy.into_iter().filter(|_| may_query) {
                if let Some(broken) = self.take_turn(at, session).await? {
                    return Ok(broken);
                }
            }
            match self.tables.iter().position(|table| table.tracked.is_dropped && !table.is_stopped) {
                None => all_there_at = Instant::now(),
                Some(_) if !self.has_reached_goal(session) => all_there_at = Instant::now(),
                Some(at) if self.mode == Mode::Once || all_there_at.elapsed() > LONGEST_ABSENCE => {
                    let name = &self.tables[at].declared.table;
                    self.stop_here(at, format!("{name} was dropped or renamed; its rows here stay"), session).await;
                }
                Some(_) => {}
            }
        }
    }

    /// Reads from the table, then the log up to that moment, and puts what was read there.
    async fn take_turn(&mut self, at: usize, session: &mut Session) -> Result<Option<Broken>> {
        let (Session { server, log, .. }, table) = (&mut *session, &mut self.tables[at]);
        if !table.has_work() {
            return Ok(None);
        }
        let (copies, before) = (table.copies, table.tracked.clone());
        let looked = timeout(LONGEST_QUERY, async {
            // The log is sent before its commits show. A chunk must not be older than the changes before it.
            while !log.done.is_within(&server.executed().await?) {
                sleep(Duration::from_millis(1)).await;
            }
            look(table, server).await
        });
        let look = match looked.await? {
            Ok(look) => look,
            Err(Fault::Lasting(reason)) => {
                // The log may yet tell of a statement that explains it.
                let end = server.log_end().await?;
                let broken = self.read_log(session, Some(end)).await?;
                if broken.is_none() && self.tables[at].tracked == before {
                    self.stop_here(at, reason, session).await;
                }
                return Ok(broken);
            }
            Err(passing) => return Err(passing),
        };
        table.chunk_shows = matches!(look.outcome, Outcome::Copied(_)).then_some(look.shows);
        if let Some(broken) = self.read_log(session, Some(look.end)).await? {
            return Ok(Some(broken));
        }

        let table = &mut self.tables[at];
        let Look { layout, cascades, chunk, outcome, time, .. } = look;
        session.log.handed_bytes += chunk.bytes;
        (table.tracked.layout, table.tracked.is_described, table.tracked.is_dropped) = (Some(layout), true, false);
        (table.shape, table.chunk_shows) = (None, None);
        // The log up to here was read without watching for any new ones.
        table.tracked.has_cascaded |= table.tracked.cascades != cascades;
        table.tracked.cascades = cascades;
        let item = match outcome {
            _ if table.was_asked_to_copy || table.tracked.needs_copy => {
                Some(table.begin_copy(time, table.was_asked_to_copy))
            }
            _ if table.copies != copies => None,
            Outcome::Described => None,
            Outcome::Copied(next) => {
                table.note_chunk(next);
                Some(Item::Chunk { chunk, is_last: table.tracked.cursor.is_none() })
            }
            Outcome::Reread => table.wanted.pop_front().map(|address| Item::Reread { address, chunk, time }),
        };
        table.items.extend(item.into_iter().chain([Item::Tracked(table.tracked.clone())]));
        self.flush(session).await;
        Ok(None)
    }

    /// Reads up to `end`, or with none for one batch.
    async fn read_log(&mut self, session: &mut Session, end: Option<Place>) -> Result<Option<Broken>> {
        let mut due = None;
        while !(session.log.is_between() && end.is_some_and(|end| session.log.place >= end)) {
            let event = match due {
                Some(due) => timeout_at(due, session.stream.next()).await.ok(),
                None => Some(timeout(LONGEST_SILENCE, session.stream.next()).await?),
            };
            let is_due = event.is_none();
            if let Some(event) = event {
                let event = event.ok_or_else(|| Fault::Outage("the server has closed the connection".into()))??;
                if let Some(broken) = session.log.take(event, &mut self.tables, &mut session.server).await? {
                    return Ok(Some(broken));
                }
                due = due.or_else(|| Some(Instant::now() + LINGER));
            }
            if is_due || session.log.handed_bytes > BATCH_BYTES {
                self.flush(session).await;
                due = None;
                if end.is_none() {
                    break;
                }
            }
        }
        Ok(None)
    }

    fn has_reached_goal(&self, session: &Session) -> bool {
        self.goal.as_ref().is_some_and(|goal| goal.is_within(&session.log.read()))
    }

    async fn flush(&mut self, session: &mut Session) {
        let is_at_goal = self.has_reached_goal(session) && session.log.is_between();
        if is_at_goal && session.log.place > (0, 0) {
            (self.pause, self.refusals) = (RETRY_PAUSES.0, 0);
        }
        if is_at_goal {
            self.tables.iter_mut().for_each(|table| table.copy_after_cascades(self.mode));
        }
        let is_settled = |table: &Followed| !table.has_work() && (table.is_stopped || !table.tracked.is_dropped);
        let is_caught_up = is_at_goal && self.tables.iter().all(is_settled);
        self.send(&session.log.done, std::mem::take(&mut session.log.handed_bytes), is_caught_up).await;
    }

    async fn send(&mut self, through: &GtidSet, bytes: usize, is_caught_up: bool) {
        let through = Arc::new(through.clone());
        let tables = self.tables.iter_mut().enumerate();
        let deliveries = tables
            .filter(|(_, table)| !table.is_stopped || !table.items.is_empty())
            .map(|(at, table)| {
                (at, Delivery { items: std::mem::take(&mut table.items), through: Arc::clone(&through) })
            })
            .collect();
        // If nobody takes it, `run` is about to end.
        _ = self.batches.send(Batch { deliveries, bytes, is_caught_up }).await;
    }

    /// Stops the tables, or where a new snapshot was asked for, records the gap and starts them afresh.
    fn gap(&mut self, Broken { table: only, reason }: Broken) {
        for at in (0..self.tables.len()).filter(|&at| only.is_none_or(|only| only == at)) {
            let table = &mut self.tables[at];
            if table.is_stopped {
            } else if !table.may_skip_gap {
                self.stop(at, IngestError::Gap(format!("{reason}; {REMEDY}")));
            } else if let Some(had) = table.had.take() {
                table
                    .items
                    .push(Item::Lost { position: format!("after {had}"), reason: crate::resnapshot::healed(&reason) });
            }
        }
    }

    /// A table keeps no progress from the delivery that stops it, so what it has been handed goes first.
    async fn stop_here(&mut self, at: usize, reason: String, session: &mut Session) {
        self.flush(session).await;
        self.stop(at, IngestError::Setup(reason));
        self.flush(session).await;
    }

    fn stop_all(&mut self, reason: &str) {
        (0..self.tables.len()).for_each(|at| self.stop(at, IngestError::Setup(reason.to_owned())));
    }

    fn stop(&mut self, at: usize, error: IngestError) {
        let table = &mut self.tables[at];
        table.items.extend((!table.is_stopped).then_some(Item::Stop(error)));
        table.is_stopped = true;
    }
}

/// Describes the table, and reads the row or the chunk that is next. No statement can alter it meanwhile.
async fn look(table: &mut Followed, server: &mut Server) -> Result<Look> {
    server.conn.query_drop("BEGIN").await?;
    let look = async {
        let declared = Arc::clone(&table.declared);
        let description = Description::read(server, &declared.table).await?;
        description.key_for(&declared.table, &declared.schema)?;
        let cascades = cascades_to(&declared.table, server).await?;
        let mut chunk = Chunk::new(description, &declared);
        let (layout, shows) = (chunk.layout(&declared, server).await?, server.executed().await?);
        let outcome = match (table.wanted.front(), &table.tracked.cursor) {
            _ if table.was_asked_to_copy || table.tracked.needs_copy => Outcome::Described,
            (Some(row), _) if chunk.read_locked(&row.condition, &declared, server).await? => Outcome::Reread,
            (Some(_), _) => {
                table.wanted.rotate_left(1);
                Outcome::Described
            }
            (None, Some(cursor)) => Outcome::Copied(chunk.read_after(cursor, &declared, server).await?),
            (None, None) => Outcome::Described,
        };
        let (end, time) = (server.log_end().await?, copy::now(server).await?);
        Ok(Look { layout, cascades, chunk, outcome, shows, end, time })
    };
    let look = look.await;
    server.conn.query_drop("ROLLBACK").await?;
    look
}
