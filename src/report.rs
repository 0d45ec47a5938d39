//! What a run shows on stderr: progress bars on a terminal, and a summary at its end.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use afterimage_engine::Progress;
use afterimage_model::Status;
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};

/// Draws nothing unless stderr is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes log lines above the bars.
pub fn log_writer() -> impl Write {
    struct AboveBars;
    impl Write for AboveBars {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    AboveBars
}

/// One bar for each source: how much of its largest backlog it has worked off.
#[derive(Default)]
pub struct Bars(Vec<ProgressBar>);

impl Bars {
    pub fn are_visible() -> bool {
        !BARS.is_hidden()
    }

    pub fn show(&mut self, tables: &[Progress]) -> anyhow::Result<()> {
        let width = name_width(tables);
        for (at, Progress { relation, status }) in tables.iter().filter(|table| table.relation.is_source()).enumerate()
        {
            if at == self.0.len() {
                let style =
                    ProgressStyle::with_template("{prefix} {bar:24.cyan/dim} {wide_msg}")?.progress_chars("━╸─");
                self.0.push(
                    BARS.add(ProgressBar::new(1).with_style(style).with_prefix(format!("{:width$}", relation.name))),
                );
            }
            let (bar, left) = (&self.0[at], status.backlog.unwrap_or(0));
            let length = bar.length().unwrap_or(1).max(left);
            bar.set_length(length);
            bar.set_position(length - left);
            bar.set_message(status.error.clone().unwrap_or_else(|| counts(status)));
        }
        Ok(())
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}

pub fn print_summary(tables: &[Progress], elapsed: Duration) {
    let width = name_width(tables);
    for Progress { relation, status } in tables {
        eprintln!("{:width$}  {}", relation.name, counts(status));
    }
    let read: u64 = tables.iter().filter(|table| table.relation.is_source()).map(|table| table.status.read).sum();
    let rate = HumanCount((read as f64 / elapsed.as_secs_f64()) as u64);
    eprintln!("{} records in {:.2} s, {rate} a second", HumanCount(read), elapsed.as_secs_f64());
    if tables.iter().any(|table| table.status.rejected > 0) {
        eprintln!("see why records were set aside: afterimage sql \"SELECT * FROM system.rejects\"");
    }
}

fn counts(status: &Status) -> String {
    let [read, unchanged, changed, rejected] =
        [status.read, status.unchanged, status.changed, status.rejected].map(HumanCount);
    format!("{read} read, {unchanged} unchanged, {changed} changed, {rejected} rejected")
}

fn name_width(tables: &[Progress]) -> usize {
    tables.iter().map(|table| table.relation.name.chars().count()).max().unwrap_or(0)
}
