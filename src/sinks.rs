//! The sinks' part of `run`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use afterimage_engine::Mode;
use afterimage_sink::{Report, Sinks};
use indicatif::HumanCount;

use crate::outcome::Outcome;

const STOP_CHECK: Duration = Duration::from_millis(50);

/// For a process that does nothing else.
pub fn follow(sinks: &Sinks, stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) && !sinks.has_ended() {
        std::thread::sleep(STOP_CHECK);
    }
}

/// Drains or stops the sinks, and prints what each has done. `captured` is how the rest of the run went.
pub fn finish(shards: Vec<Sinks>, mode: Mode, stop: &AtomicBool, captured: Outcome) -> Outcome {
    let mut reports = Vec::<Report>::new();
    for report in shards.into_iter().flat_map(|sinks| if mode == Mode::Once { sinks.drain(stop) } else { sinks.stop() })
    {
        match reports.iter_mut().find(|all| all.name == report.name) {
            Some(all) => {
                (all.sent, all.rejected) = (all.sent + report.sent, all.rejected + report.rejected);
                all.error = all.error.take().or(report.error);
            }
            None => reports.push(report),
        }
    }
    for Report { name, sent, rejected, error } in &reports {
        eprintln!("sink {name}: {} sent, {} rejected", HumanCount(*sent), HumanCount(*rejected));
        error.iter().for_each(|error| eprintln!("error: the sink {name} has stopped: {error}"));
    }
    let has_rejects = reports.iter().any(|report| report.rejected > 0);
    if has_rejects {
        eprintln!("see why documents were refused: afterimage sql \"SELECT * FROM system.rejects\"");
    }
    match captured {
        _ if reports.iter().any(|report| report.error.is_some()) => Outcome::Failed,
        Outcome::Done if has_rejects && mode == Mode::Once => Outcome::SetAside,
        other => other,
    }
}
