//! Shares one reader's batches among the tables of a server, so that all stand at the same transaction.

use afterimage_sql::Secret;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{Receiver, UnboundedSender, channel, unbounded_channel};

use super::delivery::{Batch, Delivery, Request};
use super::followed::Followed;
use super::reader::Reader;
use crate::runtime::block_on;
use crate::{IngestError, Mode};

const QUEUED_BATCHES: usize = 4;

pub(super) struct Hub {
    mode: Mode,
    /// The reader and its tables, until the first of them is read. All have joined by then.
    waiting: Option<(Reader, Vec<Followed>)>,
    batches: Receiver<Batch>,
    /// A table bounds how much it asks for.
    requests: UnboundedSender<(usize, Request)>,
    /// `None` for one that has stopped.
    members: Vec<Option<Member>>,
    is_caught_up: bool,
}

#[derive(Default)]
struct Member {
    deliveries: Vec<Delivery>,
    is_settled: bool,
}

impl Hub {
    pub fn new(url: Secret, mode: Mode) -> Self {
        let ((sender, batches), (requests, receiver)) = (channel(QUEUED_BATCHES), unbounded_channel());
        let waiting = Some((Reader::new(url, mode, sender, receiver), Vec::new()));
        Self { mode, waiting, batches, requests, members: Vec::new(), is_caught_up: false }
    }

    pub fn join(&mut self, table: Followed) -> usize {
        self.waiting.as_mut().map(|(_, tables)| tables.push_mut(table));
        self.members.push(Some(Member::default()));
        self.members.len() - 1
    }

    /// A table's next deliveries. New batches are shared out only when every table has taken the last ones.
    pub fn take(&mut self, at: usize, bytes: usize) -> Result<Vec<Delivery>, IngestError> {
        if let Some((reader, tables)) = self.waiting.take() {
            std::thread::spawn(move || block_on(reader.run(tables)));
        }
        if !self.has_finished() && self.members.iter().flatten().all(|member| member.deliveries.is_empty()) {
            self.share_out(bytes)?;
        }
        Ok(self.members[at].as_mut().map(|member| std::mem::take(&mut member.deliveries)).unwrap_or_default())
    }

    fn share_out(&mut self, bytes: usize) -> Result<(), IngestError> {
        let mut taken = 0;
        while taken < bytes {
            let batch = match self.batches.try_recv() {
                Ok(batch) => batch,
                Err(TryRecvError::Disconnected) if taken == 0 => {
                    return Err(IngestError::Setup("the reader of MySQL has ended unexpectedly".into()));
                }
                Err(_) => break,
            };
            (taken, self.is_caught_up) = (taken + batch.bytes.max(1), batch.is_caught_up);
            for (at, delivery) in batch.deliveries {
                self.members[at].as_mut().map(|member| member.deliveries.push_mut(delivery));
            }
        }
        Ok(())
    }

    pub fn report(&mut self, at: usize, is_settled: bool, requests: impl Iterator<Item = Request>) {
        // A reader that has ended has stopped every table, or is found missing by the next read.
        requests.for_each(|request| _ = self.requests.send((at, request)));
        self.members[at].iter_mut().for_each(|member| member.is_settled = is_settled);
    }

    pub fn leave(&mut self, at: usize) {
        self.members[at] = None;
    }

    pub fn has_deliveries(&self, at: usize) -> bool {
        self.members[at].as_ref().is_some_and(|member| !member.deliveries.is_empty())
    }

    pub fn has_finished(&self) -> bool {
        let is_done = |member: &Member| member.is_settled && member.deliveries.is_empty();
        self.mode == Mode::Once && self.is_caught_up && self.members.iter().flatten().all(is_done)
    }
}
