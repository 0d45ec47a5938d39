//! Visitors looking at pages: plain JSON events, with the columns of ksqlDB's `pageviews` quickstart.

use fastrand::Rng;

use crate::round_start_ms;

/// The pages that visitors look at.
const PAGES: u32 = 100;
/// One view in this many ends a visit, and another visitor takes the place.
const VIEWS_A_VISIT: u32 = 8;

pub const PAGEVIEW_COLUMNS: &str = "viewtime BIGINT, userid STRING, pageid STRING";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageView {
    /// Milliseconds since 1970. It never steps back.
    pub time_ms: u64,
    pub key: String,
    pub value: String,
}

/// Views without end, by `users` of whom a tenth are on the site at a time. Each looks at a page every five seconds
/// or so.
pub fn pageviews(seed: u64, users: u32) -> impl Iterator<Item = PageView> + Send {
    let (mut rng, mut time_us) = (Rng::with_seed(seed), round_start_ms(0) * 1_000);
    let mut visitors: Vec<_> = (0..users.div_ceil(10)).map(|_| rng.u32(1..=users)).collect();
    std::iter::repeat_with(move || {
        time_us += rng.u64(..10_000_000 / visitors.len() as u64);
        let place = rng.usize(..visitors.len());
        let (time_ms, key, page) = (time_us / 1_000, format!("User_{}", visitors[place]), rng.u32(1..=PAGES));
        if rng.u32(..VIEWS_A_VISIT) == 0 {
            visitors[place] = rng.u32(1..=users);
        }
        PageView { value: format!(r#"{{"viewtime":{time_ms},"userid":"{key}","pageid":"Page_{page}"}}"#), time_ms, key }
    })
}
