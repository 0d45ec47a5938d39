//! The real engine beside a naive replay, on seeded random changes to a few keys.
//!
//! `MODEL_SEEDS=0..5000` widens the search; a failure prints its seed.

mod check;
mod crashes;
pub mod deliveries;
mod disk;
mod logs;
mod naive;
mod rig;
mod simulation;
mod streams;

use afterimage_model::time;
use fastrand::Rng;

use self::logs::{Logs, START, TICK};
use self::rig::Rig;

const ROUNDS: usize = 6;

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    seeds_in("MODEL_SEEDS", usual)
}

fn seeds_in(variable: &str, usual: u64) -> std::ops::Range<u64> {
    let chosen = std::env::var(variable).ok();
    let chosen = chosen.as_deref().and_then(|range| range.split_once(".."));
    chosen.map_or(0..usual, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

#[test]
fn joins_and_their_past_equal_a_naive_replay() {
    for seed in seeds(2) {
        eprintln!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (mut logs, mut rig) = (Logs::new(random.fork()), Rig::new(random.fork()));
        let edit_round = random.usize(..2 * ROUNDS);
        for round in 0..ROUNDS {
            let edited = round >= edit_round;
            logs.deliver(&rig.scratch, 25);
            rig.run_with_upsets(&naive::pipeline(edited));
            check::present(&rig, &logs, edited);
        }
        check::past(&rig, &logs, edit_round < ROUNDS, &mut random);
    }
}

#[test]
fn retention_keeps_the_present_and_the_recent_past() {
    for seed in seeds(1).step_by(4) {
        eprintln!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (mut logs, mut rig) = (Logs::new(random.fork()), Rig::new(random.fork()));
        let horizon = START + TICK * random.i64(4..16);
        let kept_ms = time::now() / time::MILLISECOND - (horizon - TICK / 2);
        let pipeline =
            naive::pipeline(false).replace("IGNORE_CHANGES", &format!("RETENTION = '{kept_ms} ms', IGNORE_CHANGES"));
        // Later rounds bring changes and repeats from before the horizon, onto versions that are already folded.
        for _ in 0..4 {
            logs.deliver(&rig.scratch, 25);
            rig.run_with_upsets(&pipeline);
            assert_eq!(rig.scratch.call(&["compact"]).status, 0);
            check::present(&rig, &logs, false);
        }
        check::retained(&rig, &logs, horizon);
    }
}
