//! Sorts any number of keys in bounded memory: full runs go to a temporary file, and are merged when they are read.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;

use afterimage_model::Key;
use itertools::Itertools;

use super::section::Section;

const RUN_BYTES: usize = if cfg!(test) { 4 << 10 } else { 8 << 20 };

/// In order, and each once.
pub(super) type Sorted = Box<dyn Iterator<Item = io::Result<Key>> + Send>;

#[derive(Default)]
pub(super) struct Sorter {
    keys: Vec<Key>,
    bytes: usize,
    runs: Vec<Section>,
}

impl Sorter {
    pub fn push(&mut self, key: Key) -> io::Result<()> {
        self.bytes += size_of::<Key>() + if key.spilled() { key.len() } else { 0 };
        self.keys.push(key);
        if self.bytes < RUN_BYTES {
            return Ok(());
        }
        let (file, start) = match self.runs.last() {
            Some(last) => (Arc::clone(&last.file), last.range.end),
            None => (Arc::new(tempfile::tempfile()?), 0),
        };
        self.keys.sort_unstable();
        let (mut out, mut end) = (BufWriter::new(Arc::clone(&file)), start);
        for key in self.keys.drain(..) {
            out.write_all(&(key.len() as u32).to_le_bytes())?;
            out.write_all(&key)?;
            end += 4 + key.len() as u64;
        }
        self.bytes = 0;
        self.runs.push(Section { file, range: start..end });
        out.flush()
    }

    pub fn finish(mut self) -> Sorted {
        self.keys.sort_unstable();
        let in_memory: Sorted = Box::new(self.keys.into_iter().map(Ok));
        let runs = self.runs.into_iter().map(|run| -> Sorted {
            let mut input = BufReader::new(run);
            Box::new(std::iter::from_fn(move || read_key(&mut input).transpose()))
        });
        let merged = runs.chain([in_memory]).kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok());
        Box::new(merged.dedup_by(|a, b| matches!((a, b), (Ok(a), Ok(b)) if a == b)))
    }
}

fn read_key(input: &mut impl BufRead) -> io::Result<Option<Key>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut key = Key::from_elem(0, u32::from_le_bytes(length) as usize);
    input.read_exact(&mut key).map(|()| Some(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_many_runs_come_back_in_order_and_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = (0..3_000).map(|_| Key::from_elem(random.u8(..40), random.usize(..50))).collect_vec();
        let mut sorter = Sorter::default();
        keys.iter().for_each(|key| sorter.push(key.clone()).unwrap());
        assert!(sorter.runs.len() > 10);
        assert_eq!(sorter.finish().map(Result::unwrap).collect_vec(), keys.into_iter().sorted().dedup().collect_vec());
    }
}
