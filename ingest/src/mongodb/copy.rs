//! One turn of the snapshot: several parts of the collection, read side by side at one cluster time.

use std::time::{Duration, Instant};

use futures::stream::{self, StreamExt};
use mongodb::bson::RawDocument;
use mongodb::raw_batch_cursor::RawBatch;

use super::bson::Value;
use super::change::{Change, Changes, Header, Op};
use super::fault::Fault;
use super::fetch::{Delivery, Fetcher};
use super::progress::{Bytes, ClusterTime, Copy, Part};
use super::server::{Server, documents, of_cursor};

const DOCUMENTS_PER_REPLY: u32 = 1_024;
const SAMPLES_PER_PART: u32 = 32;
/// A throttled copy still sends this many batches a second.
const THROTTLED_REPLIES: u32 = 10;

impl Fetcher {
    /// The stream must stand exactly at `time`. Ends when the copy or its turn does.
    pub async fn copy(&mut self, server: &Server, time: ClusterTime) -> Result<(), Fault> {
        if self.progress.copy == Some(Copy::Wanted) {
            self.progress.copy = Some(self.plan(server).await?);
            self.send(Delivery::CopyBegins).await;
        }
        let Some(Copy::Running { parts, mut documents }) = self.progress.copy.clone() else { return Ok(()) };
        let limits = self.collection.snapshot;
        let batch =
            limits.rate.map_or(DOCUMENTS_PER_REPLY, |rate| (rate / THROTTLED_REPLIES).clamp(2, DOCUMENTS_PER_REPLY));
        let scans =
            parts.iter().enumerate().map(|(at, part)| scan(server, part, time, batch).map(move |reply| (at, reply)));
        let mut replies = stream::select_all(scans.map(Box::pin));
        let mut left: Vec<_> = parts.iter().cloned().map(Some).collect();
        let (started, mut copied) = (Instant::now(), 0);

        while let Some((at, reply)) = replies.next().await {
            let changes = self.take(reply?.as_raw_document(), &mut left[at])?;
            copied += changes.len();
            documents = documents.saturating_sub(changes.len() as u64);
            self.progress.copy = Some(Copy::Running { parts: left.iter().flatten().cloned().collect(), documents });
            self.send(Delivery::Changes(changes)).await;
            if let Some(rate) = limits.rate {
                tokio::time::sleep_until((started + Duration::from_secs(copied as u64) / rate).into()).await;
            }
            let has_moved = left[at].as_ref() != Some(&parts[at]);
            if started.elapsed() > limits.turn && has_moved && left.iter().any(Option::is_some) {
                return Ok(());
            }
        }
        if left.iter().any(Option::is_some) {
            return Err(Fault::Passing("a cursor ended early".into()));
        }
        self.progress.copy = None;
        self.send(Delivery::CopyEnds).await;
        Ok(())
    }

    /// Reads the documents that are to be repaired. The stream must stand exactly at `time`.
    pub async fn repair(&mut self, server: &Server, time: ClusterTime) -> Result<(), Fault> {
        let mut cursor = server.find(&self.repairs, time).await?;
        while let Some(reply) = server.next(&mut cursor).await? {
            self.send(Delivery::Changes(self.images(reply.as_raw_document(), Op::Repair))).await;
        }
        let repaired = std::mem::take(&mut self.repairs);
        self.send(Delivery::Repaired(repaired)).await;
        Ok(())
    }

    fn images(&self, reply: &RawDocument, op: Op) -> Changes {
        let header = Header { op, time: self.progress.time, position: None, transaction: None };
        let mut changes = Changes::with_capacity(reply.as_bytes().len());
        documents(reply)
            .for_each(|document| changes.push(Change { header, key: document, body: document, looked_up: None }));
        changes
    }

    /// Cuts the collection into parts of about the same size.
    async fn plan(&self, server: &Server) -> Result<Copy, Fault> {
        let documents = server.count().await?;
        let wanted = u64::from(self.collection.snapshot.threads).min(documents / u64::from(SAMPLES_PER_PART)) as u32;
        let sample = if wanted > 1 { server.sample_ids(wanted * SAMPLES_PER_PART).await? } else { Vec::new() };
        let cuts = sample.into_iter().step_by(SAMPLES_PER_PART as usize).skip(1).filter(|cut| *cut != Bytes::max_key());
        let cuts: Vec<_> = cuts.chain([Bytes::max_key()]).map(Some).collect();
        let (starts, ends) = ([None].into_iter().chain(cuts.clone()), cuts.into_iter().chain([None]));
        Ok(Copy::Running { parts: starts.zip(ends).map(|(from, until)| Part { from, until }).collect(), documents })
    }

    /// A reply's documents. Moves the part's start up to the last of them, which does no harm if it is read again.
    fn take(&self, reply: &RawDocument, left: &mut Option<Part>) -> Result<Changes, Fault> {
        let changes = self.images(reply, Op::Copy);
        let last = changes.len().checked_sub(1).map(|at| changes.get(at).key);
        if of_cursor(reply, "id").and_then(Value::integer) == Some(0) {
            *left = None;
        } else if let Some((part, last)) = left.as_mut().zip(last) {
            part.from = Some(Bytes::id_of(last).ok_or_else(|| Fault::lacks("_id"))?);
        }
        Ok(changes)
    }
}

/// A part's replies.
fn scan<'a>(
    server: &'a Server,
    part: &'a Part,
    time: ClusterTime,
    batch: u32,
) -> impl futures::Stream<Item = Result<RawBatch, Fault>> + 'a {
    stream::try_unfold(None, move |cursor| async move {
        let mut cursor = match cursor {
            Some(cursor) => cursor,
            None => server.scan(part, time, batch).await?,
        };
        Ok(server.next(&mut cursor).await?.map(|reply| (reply, Some(cursor))))
    })
}
