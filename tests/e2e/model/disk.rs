//! A store's files in memory, which each process reaches through a connection that fails in its own way.
//!
//! It is as forgetful as a folder may be: a `create` is durable and syncs its folder, and nothing else is until then.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use afterimage_history::{Backend, Store};
use bytes::Bytes;
use fastrand::Rng;
use memchr::memmem;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<Files>>);

#[derive(Default)]
struct Files {
    now: BTreeMap<String, Bytes>,
    /// What a loss of power can leave of a file instead.
    unsynced: BTreeMap<String, Option<Bytes>>,
    power_losses: usize,
}

/// What goes wrong for one process.
pub struct Faults {
    pub random: Rng,
    /// Of a thousand calls, how many are refused, stall, or lose their reply.
    pub rate: u32,
    /// It dies after this many steps. A write takes two: one to land, and one to say so.
    pub steps_left: usize,
}

pub struct Connection {
    disk: Disk,
    /// It ends with the next one after these.
    power_losses: Option<usize>,
    faults: Mutex<Faults>,
    has_failed: Mutex<bool>,
}

impl Faults {
    pub fn dying_after(steps_left: usize) -> Self {
        Self { random: Rng::with_seed(0), rate: 0, steps_left }
    }
}

impl Disk {
    pub fn connect(&self, faults: Faults) -> Arc<Connection> {
        let (power_losses, faults) = (Some(self.0.lock().power_losses), Mutex::new(faults));
        Arc::new(Connection { disk: self.clone(), power_losses, faults, has_failed: Mutex::default() })
    }

    /// For the test itself: nothing makes it fail.
    pub fn lasting_store(&self) -> Store {
        let faults = Mutex::new(Faults::dying_after(usize::MAX));
        Arc::new(Connection { disk: self.clone(), power_losses: None, faults, has_failed: Mutex::default() }).store()
    }

    /// Ends every connection, and undoes some of what was not synced.
    pub fn lose_power(&self, random: &mut Rng) {
        let mut files = self.0.lock();
        files.power_losses += 1;
        for (path, left) in std::mem::take(&mut files.unsynced) {
            if random.bool() {
                files.set(&path, left);
            }
        }
    }

    pub fn files_holding(&self, text: &str) -> Vec<String> {
        let files = self.0.lock();
        let holding = files.now.iter().filter(|(_, bytes)| memmem::find(bytes, text.as_bytes()).is_some());
        holding.map(|(path, _)| path.clone()).collect()
    }
}

impl Files {
    fn set(&mut self, path: &str, content: Option<Bytes>) -> Option<Bytes> {
        match content {
            Some(bytes) => self.now.insert(path.to_owned(), bytes),
            None => self.now.remove(path),
        }
    }

    fn sync(&mut self, folder: &str) {
        self.unsynced.retain(|path, _| folder_of(path) != folder);
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Connection {
    pub fn store(self: &Arc<Self>) -> Store {
        Store::with_backend(Arc::clone(self) as _)
    }

    pub fn kill(&self) {
        self.faults.lock().steps_left = 0;
    }

    pub fn has_failed(&self) -> bool {
        *self.has_failed.lock()
    }

    /// Before a call lands, or before its reply arrives.
    fn step(&self, is_counted: bool) -> io::Result<()> {
        let mut faults = self.faults.lock();
        let fault = (faults.random.u32(..1000) < faults.rate).then(|| faults.random.u8(..3));
        let is_dead = faults.steps_left == 0;
        faults.steps_left = faults.steps_left.saturating_sub(is_counted.into());
        drop(faults);
        match fault {
            _ if is_dead => Err(io::Error::other("the process is dead")),
            Some(0) => Err(io::Error::other("refused")),
            Some(1) => Err(ErrorKind::TimedOut.into()),
            stall => {
                stall.inspect(|_| std::thread::sleep(Duration::from_millis(3)));
                Ok(())
            }
        }
    }

    fn call<T>(&self, is_write: bool, work: impl FnOnce(&mut Files) -> io::Result<T>) -> io::Result<T> {
        let landed = self.step(is_write).and_then(|()| {
            let mut files = self.disk.0.lock();
            let has_power = self.power_losses.is_none_or(|losses| losses == files.power_losses);
            has_power.then(|| work(&mut files)).ok_or(io::Error::other("no power"))
        });
        let answered = landed.and_then(|outcome| self.step(is_write).map(|()| outcome));
        answered.inspect_err(|_| *self.has_failed.lock() = true)?
    }
}

impl Backend for Connection {
    fn location(&self) -> &str {
        "simulated"
    }

    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.call(true, |files| {
            if files.now.contains_key(path) {
                return Err(ErrorKind::AlreadyExists.into());
            }
            files.set(path, Some(bytes));
            files.sync(folder_of(path));
            Ok(())
        })
    }

    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        let torn = self.faults.lock().random.bool().then(|| bytes.slice(..bytes.len() / 2));
        self.call(true, |files| {
            let old = files.set(path, Some(bytes));
            files.unsynced.insert(path.to_owned(), torn.or(old));
            Ok(())
        })
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.call(true, |files| {
            let old = files.set(path, None);
            files.unsynced.entry(path.to_owned()).or_insert(old);
            Ok(())
        })
    }

    fn sync_removals(&self, folder: &str) -> io::Result<()> {
        self.call(true, |files| {
            files.sync(folder);
            Ok(())
        })
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.call(false, |files| files.now.get(path).cloned().ok_or(ErrorKind::NotFound.into()))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        let bytes = self.read(path)?;
        let [start, end] = [range.start, range.end].map(|at| bytes.len().min(at as usize));
        Ok(bytes.slice(start..end))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let name = |path: &String| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned());
        self.call(false, |files| Ok(files.now.keys().filter_map(name).collect()))
    }
}
