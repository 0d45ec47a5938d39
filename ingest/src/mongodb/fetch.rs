//! The thread that talks to the server: it gives the copy and the stream their turns, and waits out outages.

use std::time::{Duration, Instant};

use afterimage_model::{Micros, Position};
use afterimage_sql::{MongoCollection, Settings};
use tokio::sync::mpsc::Sender;

use super::change::Changes;
use super::fault::Fault;
use super::progress::{Bytes, Copy, Place, Progress};
use super::server::Server;
use super::stream::Stop;
use crate::runtime::block_on;
use crate::{IngestError, Mode};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long `--once` tries a server that it has never reached, whose address is probably wrong.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(8);

/// Something for the table to take, and the progress once it has.
pub(super) type Fetched = Result<(Delivery, Progress), IngestError>;

pub(super) enum Delivery {
    Changes(Changes),
    CopyBegins,
    CopyEnds,
    /// The collection was dropped or renamed.
    Emptied(Micros, Position),
    /// The stream has gone on from the present, for this reason.
    Gap(String),
    /// These documents have been read again, if they still exist.
    Repaired(Vec<Bytes>),
    Finished,
}

pub(super) struct Fetcher {
    pub collection: MongoCollection,
    pub settings: Settings,
    pub mode: Mode,
    /// Covers exactly what has been sent, whenever the server is asked something.
    pub progress: Progress,
    /// The ids of documents to read again, once the stream has reached the present.
    pub repairs: Vec<Bytes>,
    /// Whether updates come with their documents.
    pub looks_up: bool,
    pub output: Sender<Fetched>,
    pub warned_at: Option<Instant>,
}

impl Fetcher {
    /// Ends when the source is dropped, at the latest.
    pub fn run(mut self) {
        let output = self.output.clone();
        let outcome = block_on(async {
            tokio::select! {
                outcome = self.fetch() => outcome,
                () = output.closed() => Ok(()),
            }
        });
        _ = output.blocking_send(outcome.flatten().map(|()| (Delivery::Finished, self.progress)));
    }

    pub async fn send(&self, delivery: Delivery) {
        _ = self.output.send(Ok((delivery, self.progress.clone()))).await;
    }

    pub fn warn(&mut self, reason: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!(collection = self.progress.namespace, "waiting for MongoDB: {reason}");
        }
    }

    async fn fetch(&mut self) -> Result<(), IngestError> {
        let started = Instant::now();
        let server = loop {
            match Server::connect(&self.settings, &self.collection).await {
                Ok(server) => break server,
                Err(fault @ Fault::Passing(_))
                    if self.mode == Mode::Once && started.elapsed() > FIRST_CONTACT_TIMEOUT =>
                {
                    return Err(fault.into_error());
                }
                Err(fault) => self.bear(fault).await?,
            }
        };
        loop {
            match self.follow(&server).await {
                Ok(()) => return Ok(()),
                Err(Fault::Gap(cause)) if self.progress.copy == Some(Copy::Asked) => {
                    (self.progress.place, self.progress.copy) = (None, None);
                    self.send(Delivery::Gap(cause)).await;
                }
                Err(fault) => self.bear(fault).await?,
            }
        }
    }

    async fn bear(&mut self, fault: Fault) -> Result<(), IngestError> {
        match fault {
            Fault::Passing(reason) | Fault::SnapshotLost(reason) => self.warn(&reason),
            lasting => return Err(lasting.into_error()),
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
        Ok(())
    }

    async fn follow(&mut self, server: &Server) -> Result<(), Fault> {
        if self.progress.place.is_none() {
            self.begin(server).await?;
        }
        loop {
            if let (Some(_), Some(Place::Through(time))) = (&self.progress.copy, &self.progress.place) {
                match self.copy(server, *time).await {
                    // The copy goes on at a later time.
                    Err(fault @ Fault::SnapshotLost(_)) => self.bear(fault).await.map_err(Fault::Lasting)?,
                    outcome => outcome?,
                }
            }
            // In this order, the stream has told of any drop that explains another identity.
            let (identity, now) = (server.identity().await?, server.cluster_time().await?);
            if self.stream(server, Some(now)).await? == Stop::Replaced {
                continue;
            }
            if self.progress.identity.is_some() && self.progress.identity != identity {
                return Err(Fault::foreign());
            }
            self.progress.identity = identity;
            if self.progress.copy.take_if(|copy| *copy == Copy::Asked).is_some() {
                self.progress.copy_again();
            }
            if !self.repairs.is_empty() && self.progress.place == Some(Place::Through(now)) {
                self.repair(server, now).await?;
            }
            match self.mode {
                _ if self.progress.copy.is_some() || !self.repairs.is_empty() => {}
                Mode::Once => return Ok(()),
                Mode::Tail => _ = self.stream(server, None).await?,
            }
        }
    }

    async fn begin(&mut self, server: &Server) -> Result<(), Fault> {
        let identity = server.identity().await?;
        let place = Place::Through(server.cluster_time().await?);
        let time = server.wall_time().await?;
        if server.identity().await? != identity {
            return Err(Fault::Passing("the collection is being replaced".into()));
        }
        if identity.is_none() {
            let missing = format!("the collection {} does not exist", self.progress.namespace);
            if self.mode == Mode::Once {
                return Err(Fault::setup(missing));
            }
            self.warn(&missing);
        }
        // A missing right must show before a long copy, not after it.
        server.watch(&place, self.looks_up).await?;
        let time = time.max(self.progress.time + 1);
        self.progress =
            Progress { place: Some(place), time, identity, copy: Some(Copy::Wanted), ..self.progress.clone() };
        Ok(())
    }
}
