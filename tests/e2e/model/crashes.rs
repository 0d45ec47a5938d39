//! Crashes between each pair of durable steps, and at each step after it has landed unanswered.

use afterimage_engine::{EngineError, Step};
use fastrand::Rng;

use super::disk::{Disk, Faults};
use super::logs::Logs;
use super::rig::Rig;
use super::{check, naive};

#[test]
fn a_crash_at_any_durable_step_loses_and_repeats_nothing() {
    let pipeline = naive::pipeline(false);
    for steps in 0.. {
        // The same seeds give the same run each time, which so dies one step later.
        let disk = Disk::default();
        let (mut logs, mut rig) = (Logs::new(Rng::with_seed(1)), Rig::on(&disk, Rng::with_seed(2)));
        logs.deliver(&rig.scratch, 15);
        let dying = disk.connect(Faults::dying_after(steps));
        let outcome = || -> Result<(), EngineError> {
            let mut engine = rig.open(&pipeline, &dying.store())?;
            while engine.step()? == Step::Working {}
            engine.close().map(drop)
        }();
        rig.run_with_upsets(&pipeline);
        check::present(&rig, &logs, false);
        check::versions(&rig, &logs, false);
        if !dying.has_failed() {
            outcome.unwrap();
            assert!(steps > 20, "the run has only {steps} steps");
            return;
        }
    }
}
