//! The real engine beside a naive replay, on seeded random changes to a few keys.
//!
//! `MODEL_SEEDS=0..5000` widens the search; a failure prints its seed.

mod check;
mod crashes;
pub mod deliveries;
mod logs;
mod naive;
mod rig;
mod streams;

use fastrand::Rng;

use self::logs::Logs;
use self::rig::Rig;

const ROUNDS: usize = 6;

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let chosen = std::env::var("MODEL_SEEDS").ok();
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
