//! Threads that work until they are told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{HistoryError, Result};

const AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Crew {
    stop: Arc<AtomicBool>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Crew {
    /// Calls `step` after each `pause` or wake-up, and again at once while it says that it found work.
    pub fn spawn(&self, pause: Duration, mut step: impl FnMut(&AtomicBool) -> Result<bool> + Send + 'static) {
        let stop = Arc::clone(&self.stop);
        self.threads.lock().push(thread::spawn(move || {
            let (mut was_busy, mut not_before) = (false, Instant::now());
            loop {
                if !was_busy {
                    thread::park_timeout(pause);
                }
                if stop.load(Ordering::Relaxed) {
                    return;
                }
                was_busy = Instant::now() >= not_before
                    && match step(&stop) {
                        Ok(found_work) => found_work,
                        // The next commit reports these.
                        Err(HistoryError::Fenced { .. } | HistoryError::InDoubt { .. }) => return,
                        Err(error) => {
                            let error = &error as &dyn std::error::Error;
                            tracing::warn!(error, "the upkeep of the store failed, and will be tried again");
                            not_before = Instant::now() + AFTER_FAILURE;
                            false
                        }
                    };
            }
        }));
    }

    pub fn wake(&self) {
        self.threads.lock().iter().for_each(|thread| thread.thread().unpark());
    }

    /// Returns once all have stopped. New ones may be spawned afterwards.
    pub fn halt(&self) {
        self.stop.store(true, Ordering::Relaxed);
        let threads = std::mem::take(&mut *self.threads.lock());
        for thread in threads {
            thread.thread().unpark();
            if thread.join().is_err() {
                tracing::error!("the upkeep of the store had stopped on a fault");
            }
        }
        self.stop.store(false, Ordering::Relaxed);
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.halt();
    }
}
