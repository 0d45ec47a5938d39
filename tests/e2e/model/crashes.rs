//! Crashes between each pair of durable steps, and at each step after it has landed unanswered.

use afterimage_engine::{Budget, Engine, EngineError, Options, Step};
use fastrand::Rng;
use serde_json::json;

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

#[test]
fn a_rebuild_that_was_saved_halfway_leaves_rows_that_later_changes_keep_right() {
    let pipeline = |name: &str| {
        format!(
            "CREATE TABLE items (id INT PRIMARY KEY, price INT) WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON');
             CREATE TABLE offers AS SELECT id, price, {name} AS name FROM items;"
        )
    };
    let mut rig = Rig::new(Rng::with_seed(1));
    let options = Options { budget: Budget { slice_rows: 1, ..Budget::within(1 << 27) }, ..rig.options() };
    // No run stops cleanly, so the only save is the one at the start of the rebuild.
    for (name, price) in [("'x'", 10), ("lower('X')", 10), ("lower('X')", 20)] {
        (1..=5).for_each(|id| rig.scratch.append("items.jsonl", format!("{}\n", json!({"id": id, "price": price}))));
        let mut engine = Engine::open(rig.parse(&pipeline(name)).unwrap(), &rig.store(), &options).unwrap();
        while engine.step().unwrap() == Step::Working {}
    }
    assert_eq!(rig.rows("SELECT * FROM offers"), Vec::from_iter((1..=5).map(|id| json!([id, 20, "x"]))));
}
