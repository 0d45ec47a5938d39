//! A seeded mutation fuzzer that runs inside an ordinary test.
//!
//! `FUZZ_SECONDS` makes each fuzzer run for that long, and `FUZZ_SEED` gives it other inputs.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// Accepted inputs are damaged further, which reaches what one change cannot.
const MOST_KEPT: usize = 512;
const LONGEST_KEPT: usize = 16 << 10;
/// In a long run, an input that takes this long is a finding.
const TOO_SLOW: Duration = Duration::from_secs(20);

const NUMBERS: [&str; 12] = [
    "0",
    "-1",
    "255",
    "65536",
    "2147483648",
    "-2147483649",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "170141183460469231731687303715884105727",
    "1e2147483647",
    "0.1e-2147483648",
];

/// Gives `accepts` damaged copies of the samples, with `words` of their language spliced in. It must accept every
/// sample, and may refuse the copies. Fails with one input for each kind of panic.
pub fn fuzz(rounds: usize, samples: &[impl AsRef<[u8]>], words: &[&str], mut accepts: impl FnMut(&[u8]) -> bool) {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse().expect("it is a number"));
    let (mut random, seconds) = (Rng::with_seed(setting("FUZZ_SEED").unwrap_or(1)), setting("FUZZ_SECONDS"));
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    samples.iter().for_each(|sample| assert!(accepts(sample), "a sample is refused: {}", sample.escape_ascii()));

    let (mut kept, mut findings, mut tried, mut accepted) = (samples.clone(), BTreeMap::new(), 0, 0);
    let started = Instant::now();
    while seconds.map_or(tried < rounds, |seconds| started.elapsed().as_secs() < seconds) {
        let from = if random.bool() { &samples } else { &kept };
        let mut input = from[random.usize(..from.len())].clone();
        (0..random.u8(1..4)).for_each(|_| damage(&mut input, &samples, words, &mut random));
        let began = Instant::now();
        let finding = match catch_unwind(AssertUnwindSafe(|| accepts(&input))) {
            Ok(_) if seconds.is_some() && began.elapsed() > TOO_SLOW => Some("too slow".to_owned()),
            Ok(is_accepted) => {
                accepted += usize::from(is_accepted);
                if is_accepted && input.len() <= LONGEST_KEPT {
                    (kept.len() >= MOST_KEPT).then(|| kept.swap_remove(random.usize(..MOST_KEPT)));
                    kept.push(input.clone());
                }
                None
            }
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Some(text.unwrap_or_default().chars().filter(|sign| !sign.is_numeric()).take(40).collect())
            }
        };
        finding.map(|kind| findings.entry(kind).or_insert_with(|| input.escape_ascii().to_string()));
        tried += 1;
    }
    eprintln!("{tried} inputs, of which {accepted} were accepted");
    assert!(findings.is_empty(), "{findings:#?}");
    assert!(accepted > 0 && accepted < tried, "the damage tests nothing");
}

fn damage(input: &mut Vec<u8>, samples: &[Vec<u8>], words: &[&str], random: &mut Rng) {
    let at = random.usize(..=input.len());
    // The run of letters and digits around that place, so that whole words and numbers are replaced.
    let start = input[..at].iter().rposition(|byte| !byte.is_ascii_alphanumeric()).map_or(0, |before| before + 1);
    let word = start..at + input[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let mut next = |most: usize| at..input.len().min(at + random.usize(1..=most));
    let (one, few) = (next(1), next(16));
    let other = &samples[random.usize(..samples.len())];
    let piece: Vec<_> = other.iter().skip(random.usize(..=other.len())).take(random.usize(..40)).copied().collect();
    let (place, new) = match (random.u8(..10), random.choice(words)) {
        (0, _) => (one, vec![random.u8(..)]),
        (1, _) => (one, vec![[0, 1, 0x7f, 0x80, 0xfe, 0xff][random.usize(..6)]]),
        (2, _) => (few, Vec::new()),
        (3, _) => (at..at, piece),
        (4, _) => (at..at, input[few].repeat(1 << random.u8(..8))),
        (5, _) => (word, NUMBERS[random.usize(..NUMBERS.len())].into()),
        (6, _) if random.u8(..4) == 0 => (at..input.len(), Vec::new()),
        (7, Some(known)) => (at..at, (*known).into()),
        (_, Some(known)) => (word, (*known).into()),
        _ => (one.clone(), input[one].iter().map(|byte| byte ^ 1 << random.u8(..8)).collect()),
    };
    input.splice(place, new);
}
