//! When a source's server will drop the first change that has not been read.
//!
//! Once a minute the server is asked where its log ends, and how long it keeps it. When the source has read up to such
//! an end, all that is left was written after the question, and so stays for at least that long after it.

use std::collections::VecDeque;
use std::time::Duration;

use afterimage_model::{Micros, time};
use afterimage_sql::{Origin, SourceSpec};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde_json::Value;

use crate::{IngestError, kafka, mongodb, mysql};

const INTERVAL: Duration = Duration::from_secs(60);
/// A day's worth. Later ones are left out, which only makes the answer earlier.
const MOST_ENDS: usize = 1440;

/// A server's log at one moment.
pub(crate) struct LogEnd {
    /// `None` if it is kept for ever, or the server does not tell.
    pub kept: Option<Duration>,
    /// Whether a source with this progress has read all of it.
    pub is_read: Box<dyn Fn(&Value) -> bool + Send>,
}

pub struct Expiry {
    answers: Receiver<(Micros, LogEnd)>,
    /// Dropping it stops the asking thread.
    _running: Sender<()>,
    unread: VecDeque<(Micros, LogEnd)>,
    /// When the newest end that has been read was asked for.
    read_through: Option<Micros>,
    kept: Option<Duration>,
}

impl Expiry {
    /// `None` for a source that has no log.
    pub fn watch(spec: &SourceSpec) -> Option<Self> {
        let owned = spec.clone();
        let ask: Box<dyn Fn() -> Result<LogEnd, IngestError> + Send> = match spec.origin.clone() {
            Origin::Kafka { topic, .. } => Box::new(move || kafka::log_end(&topic, &owned.settings)),
            Origin::MySql(_) => Box::new(move || mysql::log_end(&owned)),
            Origin::Mongo(collection) => Box::new(move || mongodb::log_end(&collection, &owned.settings)),
            Origin::File { .. } | Origin::Generated(_) | Origin::Listed(_) => return None,
        };
        let ((answer, answers), (_running, stopped)) = (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        std::thread::spawn(move || {
            loop {
                let asked_at = time::now();
                match ask() {
                    Ok(end) => _ = answer.send((asked_at, end)),
                    // The source itself reports an outage, and meanwhile the time left runs down.
                    Err(error) => tracing::debug!(%error, "could not ask how long the log is kept"),
                }
                if stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        });
        Some(Self { answers, _running, unread: VecDeque::new(), read_through: None, kept: None })
    }

    /// `known` is the last answer, also of an earlier run. `latest` is the time of the latest change read.
    pub fn time(
        &mut self,
        progress: impl FnOnce() -> Value,
        known: Option<Micros>,
        latest: Option<Micros>,
    ) -> Option<Micros> {
        for (asked_at, end) in self.answers.try_iter() {
            self.kept = end.kept;
            self.unread.truncate(MOST_ENDS);
            self.unread.push_back((asked_at, end));
        }
        if !self.unread.is_empty() {
            let progress = progress();
            while let Some((asked_at, _)) = self.unread.pop_front_if(|(_, end)| (end.is_read)(&progress)) {
                self.read_through = Some(asked_at);
            }
        } else if self.read_through.is_none() {
            return known;
        }
        let kept = Micros::try_from(self.kept?.as_micros()).ok()?;
        match self.read_through {
            Some(through) => through.checked_add(kept),
            None => known.max(latest.and_then(|latest| latest.checked_add(kept))),
        }
    }
}

#[cfg(test)]
mod tests {
    use afterimage_model::time::SECOND;

    use super::*;

    #[test]
    fn the_deadline_moves_only_as_the_source_reads() {
        let ((answer, answers), (_running, _)) = (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        let mut expiry = Expiry { answers, _running, unread: VecDeque::new(), read_through: None, kept: None };
        let tell = |second: Micros, end: u64, kept: Option<u64>| {
            let is_read = Box::new(move |progress: &Value| progress.as_u64() >= Some(end));
            assert!(answer.send((second * SECOND, LogEnd { kept: kept.map(Duration::from_secs), is_read })).is_ok());
        };
        let mut deadline = |offset: u64, latest: Micros| {
            expiry.time(|| offset.into(), Some(900 * SECOND), Some(latest * SECOND)).map(|at| at / SECOND)
        };
        assert_eq!(deadline(0, -500), Some(900), "an earlier run's answer holds until the server gives one");

        tell(100, 10, Some(1000));
        assert_eq!(deadline(0, -500), Some(900));
        assert_eq!(deadline(5, 50), Some(1050));
        assert_eq!(deadline(10, 90), Some(1100));

        tell(160, 20, Some(1000));
        tell(220, 30, Some(1000));
        assert_eq!(deadline(10, 90), Some(1100));
        assert_eq!(deadline(25, 90), Some(1160));

        tell(280, 30, Some(10));
        assert_eq!(deadline(25, 90), Some(170));
        tell(340, 30, None);
        assert_eq!(deadline(30, 90), None);
    }
}
