//! Runs queries within limits: so many at once, each for so long, also when its client stops reading.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use afterimage_history::{Snapshot, Store};
use afterimage_query::{Format, QueryError, Service};
use afterimage_sql::PushQuery;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::Config;
use crate::failure::{Kind, Result};

const MOST_FOLLOWERS: usize = 64;

pub struct Queries {
    pub service: Service,
    pub timeout: Duration,
    store: Store,
    turns: Arc<Semaphore>,
    /// Push queries have no time limit, so they do not take the turns of others.
    followers: Arc<Semaphore>,
    pub counts: Arc<Counts>,
}

/// Since the process started.
#[derive(Default)]
pub struct Counts {
    pub started: AtomicU64,
    pub ended: AtomicU64,
    pub failed: AtomicU64,
    pub micros: AtomicU64,
}

/// The items of an answer. A short one is whole in `first`.
pub struct Items<T> {
    pub first: Vec<T>,
    pub rest: Option<BoxStream<'static, Result<T>>>,
}

pub type Source<T> = BoxStream<'static, Result<T, QueryError>>;

/// One query's place among those that run.
struct Turn {
    arrived: Instant,
    limit: Duration,
    counts: Arc<Counts>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Queries {
    pub fn new(store: Store, config: &Config) -> Result<Self, QueryError> {
        Ok(Self {
            service: Service::new(store.clone(), config.memory_bytes)?.with_cluster(config.cluster.clone()),
            timeout: config.query_timeout,
            store,
            turns: Arc::new(Semaphore::new(config.max_queries as usize)),
            followers: Arc::new(Semaphore::new(MOST_FOLLOWERS)),
            counts: Arc::default(),
        })
    }

    /// Looks at the newest commit, without waiting for a turn.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(Arc<Snapshot>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        let no_store = || Kind::NotReady.because("nothing has been committed to the store yet");
        let looked = tokio::task::spawn_blocking(move || look(store.snapshot()?.ok_or_else(no_store)?));
        looked.await.map_err(|error| Kind::Internal.because(error.to_string()))?
    }

    /// Starts a push query, which ends when its client leaves.
    pub async fn follow(&self, push: PushQuery, format: Format) -> Result<Items<Bytes>> {
        let too_many = |_| Kind::NotReady.because(format!("{MOST_FOLLOWERS} push queries are running already"));
        let permit = Arc::clone(&self.followers).try_acquire_owned().map_err(too_many)?;
        let pieces = self.service.follow(push, format).await?.map(move |piece| {
            let _ = &permit;
            Ok(piece?)
        });
        Ok(Items { first: Vec::new(), rest: Some(pieces.boxed()) })
    }

    /// Waits for a turn, then for `start`, which gives what describes the answer, and its items. A short answer
    /// stays on the caller's task. A long one moves to its own, which ends at `limit` even if nobody reads.
    pub async fn run<Head, T: Send + 'static>(
        &self,
        limit: Duration,
        start: impl Future<Output = Result<(Head, Source<T>)>>,
    ) -> Result<(Head, Items<T>)> {
        self.counts.started.fetch_add(1, Ordering::Relaxed);
        let mut turn = Turn { arrived: Instant::now(), limit, counts: Arc::clone(&self.counts), permit: None };
        let begin = async {
            let permit = Arc::clone(&self.turns).acquire_owned().await.ok();
            let (head, mut source) = start.await?;
            let first: Vec<_> = source.by_ref().take(2).try_collect().await?;
            Ok((permit, head, first, source))
        };
        let (permit, head, first, source) = turn.bound(begin).await?;
        turn.permit = permit;
        let rest = (first.len() == 2).then(|| turn.carry_on(source));
        Ok((head, Items { first, rest }))
    }
}

/// Planning never yields, and may take long for a long statement. Other connections then move to another thread.
pub async fn planning<T>(statement_bytes: usize, work: impl Future<Output = T>) -> T {
    const LONG_BYTES: usize = 2048;
    if statement_bytes < LONG_BYTES {
        return work.await;
    }
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| tokio::task::block_in_place(|| work.as_mut().poll(context))).await
}

impl Turn {
    async fn bound<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = match timeout_at(self.arrived + self.limit, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(done)) => done,
            Ok(Err(_)) => Err(Kind::Internal.because("the query met a fault in afterimage; the log has more")),
            Err(_) => {
                let limit = humantime::format_duration(self.limit);
                Err(Kind::TimedOut.because(format!("the query was stopped at its time limit of {limit}")))
            }
        };
        done.inspect_err(|_| _ = self.counts.failed.fetch_add(1, Ordering::Relaxed))
    }

    fn carry_on<T: Send + 'static>(self, mut source: Source<T>) -> BoxStream<'static, Result<T>> {
        let (sender, receiver) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let forward = async {
                while let Some(item) = source.try_next().await?
                    && sender.send(item).await.is_ok()
                {}
                Ok(())
            };
            tokio::select! {
                done = self.bound(forward) => done,
                () = sender.closed() => Ok(()),
            }
        });
        let items = stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
            match receiver.recv().await {
                Some(item) => Ok(Some((item, (receiver, task)))),
                None => task.await.map_err(|_| Kind::NotReady.because("the server is stopping"))?.map(|()| None),
            }
        });
        items.boxed()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.counts.ended.fetch_add(1, Ordering::Relaxed);
        self.counts.micros.fetch_add(self.arrived.elapsed().as_micros() as u64, Ordering::Relaxed);
    }
}
