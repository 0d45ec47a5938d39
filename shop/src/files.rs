//! Writes a shop to a folder.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::Config;

const BUFFER_BYTES: usize = 1 << 20;

impl Config {
    /// Writes one file of message values for each table and round, such as `products-0003.jsonl`, and the
    /// `pipeline.sql` that reads them. Returns the path of that pipeline.
    pub fn write(&self, folder: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(folder)?;
        let mut events = self.events().peekable();
        while let Some((table, round)) = events.peek().map(|event| (event.table, event.round)) {
            let file = File::create(folder.join(format!("{}-{round:04}.jsonl", table.name())))?;
            let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
            while let Some(event) = events.next_if(|event| (event.table, event.round) == (table, round)) {
                writeln!(file, "{}", event.value)?;
            }
            file.flush()?;
        }
        let pipeline = folder.join("pipeline.sql");
        fs::write(&pipeline, self.pipeline_sql())?;
        Ok(pipeline)
    }
}
