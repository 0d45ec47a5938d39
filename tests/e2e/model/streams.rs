//! Aggregates, windows and the joins of streams, beside what a plain pass over the same records gives.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::rig::{Rig, sorted};
use super::seeds;

const ROUNDS: usize = 4;
const GRACE: i64 = 6;
const GAP: i64 = 4;

fn pipeline(edited: bool) -> String {
    let from = |file: &str| format!("WITH (FILE = '{file}', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON')");
    let results = "k, COUNT(*), SUM(v), MAX(v), COUNT_DISTINCT(v), LATEST_BY_OFFSET(v, 2)";
    let grace = format!("GRACE PERIOD {GRACE} MILLISECONDS");
    let (least_rows, advance) = if edited { (2, 4) } else { (1, 5) };
    let added = format!(
        "CREATE TABLE ended AS SELECT {results} FROM s WINDOW SESSION ({GAP} MILLISECONDS, {grace}) GROUP BY k EMIT FINAL;"
    );
    format!(
        "CREATE STREAM s (k INT, v INT) {};
         CREATE TABLE t (id INT PRIMARY KEY, g INT, v INT) {};
         CREATE TABLE hops AS
           SELECT {results} FROM s WINDOW HOPPING (SIZE 10 MILLISECONDS, ADVANCE BY {advance} MILLISECONDS, {grace}) GROUP BY k;
         CREATE TABLE sessions AS SELECT {results} FROM s WINDOW SESSION ({GAP} MILLISECONDS, {grace}) GROUP BY k;
         CREATE TABLE groups AS
           SELECT g, COUNT(*), SUM(v), MIN(v), MAX(v), COUNT(DISTINCT v), ARRAY_AGG(id ORDER BY v DESC NULLS LAST, id)
           FROM t GROUP BY g HAVING COUNT(*) >= {least_rows};
         CREATE TABLE sizes AS SELECT a.id, b.n FROM t a FULL JOIN (SELECT g, COUNT(*) AS n FROM t GROUP BY g) b ON a.id = b.g;
         CREATE STREAM seen AS
           SELECT s.ROWTIME AS at, LAG(s.v) OVER (PARTITION BY k) AS before, t.v AS v FROM s LEFT JOIN t ON s.k = t.id;
         CREATE STREAM met AS
           SELECT a.ROWTIME AS at, b.ROWTIME AS other FROM s a JOIN s b WITHIN (1 MILLISECOND, 3 MILLISECONDS) ON a.k = b.v;
         {}",
        from("s.jsonl"),
        from("t.jsonl"),
        if edited { &added } else { "" },
    )
}

#[derive(Clone, Copy)]
struct Record {
    time: i64,
    k: Option<i64>,
    v: Option<i64>,
}

/// A row's `g` and `v`.
type Row = (Option<i64>, Option<i64>);

#[derive(Default)]
struct Logs {
    now: i64,
    records: Vec<Record>,
    /// Each with its time and its key.
    changes: Vec<(i64, i64, Option<Row>)>,
    /// What each record found in the table.
    found: Vec<Option<i64>>,
}

/// A window's key and bounds, and the places of its records.
type Windows = BTreeMap<(Option<i64>, i64, i64), Vec<usize>>;

impl Logs {
    fn deliver(&mut self, rig: &Rig, random: &mut Rng) {
        let first = self.records.len();
        for _ in 0..25 {
            self.now += random.i64(0..4);
            let [k, v, g, own] = [(); 4].map(|()| Some(random.i64(0..5)).filter(|&value| value < 4));
            let record = Record { time: 1_000 + self.now - random.i64(0..5).pow(2), k, v };
            rig.scratch.append("s.jsonl", format!("{}\n", json!({"ts": record.time, "payload": {"k": k, "v": v}})));
            self.records.push(record);

            let (time, id, row) = (1_000 + self.now, random.i64(0..7), (random.u8(..4) > 0).then_some((g, own)));
            let payload = row.map(|(g, v)| json!({"g": g, "v": v}));
            rig.scratch
                .append("t.jsonl", format!("{}\n", json!({"ts": time, "key": id.to_string(), "payload": payload})));
            self.changes.push((time, id, row));
        }
        let found =
            self.records[first..].iter().map(|record| self.table_at(record.time).get(&record.k?)?.1).collect_vec();
        self.found.extend(found);
    }

    fn table_at(&self, time: i64) -> BTreeMap<i64, Row> {
        let last: BTreeMap<_, _> =
            self.changes.iter().filter(|change| change.0 <= time).map(|&(_, id, row)| (id, row)).collect();
        last.into_iter().filter_map(|(id, row)| Some((id, row?))).collect()
    }

    /// Each record with its place, and the stream time once it has come.
    fn timed(&self) -> impl Iterator<Item = (usize, Record, i64)> {
        self.records.iter().enumerate().scan(0, |now, (at, record)| {
            *now = record.time.max(*now);
            Some((at, *record, *now))
        })
    }

    fn hops(&self, advance: i64) -> Windows {
        let mut windows = Windows::new();
        for (at, Record { time, k, .. }, now) in self.timed() {
            for start in (time - 9..=time).filter(|start| start % advance == 0 && start + 10 + GRACE > now) {
                windows.entry((k, start, start + 10)).or_default().push(at);
            }
        }
        windows
    }

    fn sessions(&self) -> Windows {
        let mut windows = Windows::new();
        for (at, Record { time, k, .. }, now) in self.timed() {
            let is_open = |end: i64| end + GAP + GRACE >= now;
            let is_near = |&(key, start, end): &_, _: &mut _| {
                key == k && is_open(end) && start - GAP <= time && time <= end + GAP
            };
            let (mut start, mut end, mut places) = (time, time, vec![at]);
            for ((_, from, to), more) in windows.extract_if(.., is_near) {
                (start, end) = (start.min(from), end.max(to));
                places.extend(more);
            }
            windows.extend(is_open(end).then_some(((k, start, end), places)));
        }
        windows
    }

    fn results(&self, windows: Windows) -> Vec<Value> {
        sorted(windows.into_iter().map(|((k, start, end), places)| {
            let values = places.iter().sorted().filter_map(|&at| self.records[at].v).collect_vec();
            let (sum, latest) = (values.iter().copied().sum1::<i64>(), &values[values.len().saturating_sub(2)..]);
            json!([k, start, end, places.len(), sum, values.iter().max(), values.iter().unique().count(), latest])
        }))
    }

    fn groups(&self, time: i64, least_rows: usize) -> Vec<Value> {
        let groups = self.table_at(time).into_iter().map(|(id, (g, v))| (g, (v, id))).into_group_map();
        sorted(groups.into_iter().filter(|(_, rows)| rows.len() >= least_rows).map(|(g, rows)| {
            let values = rows.iter().filter_map(|row| row.0);
            let ids = rows.iter().sorted_by_key(|(v, id)| (std::cmp::Reverse(*v), *id)).map(|row| row.1).collect_vec();
            let (sum, kinds) = (values.clone().sum1::<i64>(), values.clone().unique().count());
            json!([g, rows.len(), sum, values.clone().min(), values.max(), kinds, ids])
        }))
    }

    fn sizes(&self) -> Vec<Value> {
        let table = self.table_at(i64::MAX);
        let sizes = table.values().map(|row| row.0).counts();
        let keys: BTreeSet<_> = table.keys().copied().map(Some).chain(sizes.keys().copied()).collect();
        sorted(keys.into_iter().map(|key| json!([key.filter(|id| table.contains_key(id)), sizes.get(&key)])))
    }

    fn seen(&self) -> Vec<Value> {
        let mut last = BTreeMap::new();
        let records = self.records.iter().zip(&self.found);
        sorted(records.map(|(record, found)| json!([record.time, last.insert(record.k, record.v).flatten(), found])))
    }

    fn met(&self) -> Vec<Value> {
        let pairs = self.records.iter().cartesian_product(&self.records);
        let close = pairs.filter(|(a, b)| a.k.is_some() && a.k == b.v && (-1..=3).contains(&(b.time - a.time)));
        sorted(close.map(|(a, b)| json!([a.time, b.time])))
    }
}

#[test]
fn aggregates_and_windows_equal_a_plain_pass() {
    for seed in seeds(2) {
        eprintln!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (mut logs, mut rig) = (Logs::default(), Rig::new(random.fork()));
        let edit_round = random.usize(..=ROUNDS);
        for round in 0..ROUNDS {
            let (least_rows, advance) = if round >= edit_round { (2, 4) } else { (1, 5) };
            logs.deliver(&rig, &mut random);
            rig.run_with_upsets(&pipeline(round >= edit_round));
            assert_eq!(rig.rows("SELECT * FROM hops"), logs.results(logs.hops(advance)));
            assert_eq!(rig.rows("SELECT * FROM sessions"), logs.results(logs.sessions()));
            assert_eq!(rig.rows("SELECT * FROM groups"), logs.groups(i64::MAX, least_rows));
            assert_eq!(rig.rows("SELECT * FROM sizes"), logs.sizes());
            assert_eq!(rig.rows("SELECT * FROM seen"), logs.seen());
            assert_eq!(rig.rows("SELECT * FROM met"), logs.met());
            if round >= edit_round {
                let (mut ended, now) = (logs.sessions(), logs.timed().last().unwrap().2);
                ended.retain(|(.., end), _| end + GAP + GRACE < now);
                assert_eq!(rig.rows("SELECT * FROM ended"), logs.results(ended));
            }
            let time = 1_000 + random.i64(0..=logs.now);
            let past = format!("SELECT * FROM groups FOR SYSTEM_TIME AS OF FROM_UNIXTIME({time})");
            assert_eq!(rig.rows(&past), logs.groups(time, least_rows));
        }
    }
}
