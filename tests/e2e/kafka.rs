//! Kafka sources, against a real broker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::Range;
use std::thread;

use serde_json::{Value, json};

use crate::harness::{Scratch, wait_for};
use crate::servers::{OwnServer, variable};
use crate::topic::{Message, Topic};

const RUN: &[&str] = &["run", "pipeline.sql"];
const IDS: &str = "SELECT id FROM items ORDER BY id";
/// 2025-01-01T00:00:00Z.
const NEW_YEAR_MS: i64 = 1_735_689_600_000;

/// A feed with no positions of its own, so that nothing but the offsets keeps a message from being applied twice.
fn pipeline(topic: &Topic, settings: &str, options: &str) -> String {
    let Topic { broker, name } = topic;
    format!(
        "SET 'kafka.bootstrap.servers' = '{broker}';
         {settings}
         CREATE TABLE items (id BIGINT PRIMARY KEY, n BIGINT)
         WITH (KAFKA_TOPIC = '{name}', VALUE_FORMAT = 'JSON'{options});"
    )
}

fn reading(topic: &Topic) -> Scratch {
    Scratch::new(&pipeline(topic, "", ""))
}

fn tls_settings(variable: impl Fn(&str) -> String) -> String {
    let [address, ca, user, password] = ["KAFKA_TLS", "KAFKA_CA", "KAFKA_USER", "KAFKA_PASSWORD"].map(variable);
    format!(
        "SET 'kafka.bootstrap.servers' = '{address}';
         SET 'kafka.security.protocol' = 'SASL_SSL';
         SET 'kafka.ssl.ca.location' = '{ca}';
         SET 'kafka.sasl.mechanism' = 'SCRAM-SHA-512';
         SET 'kafka.sasl.username' = '{user}';
         SET 'kafka.sasl.password' = '{password}';"
    )
}

fn item(partition: i32, id: i64, n: i64) -> Message {
    let (key, value) = (Some(json!({"id": id}).to_string()), Some(json!({"id": id, "n": n}).to_string()));
    Message { partition, key, value, time_ms: Some(NEW_YEAR_MS + n * 1_000) }
}

/// Item `id` is sent `id` seconds into the year.
fn items(partition: i32, ids: Range<i64>) -> impl Iterator<Item = Message> {
    ids.map(move |id| item(partition, id, id))
}

fn ids(ids: impl IntoIterator<Item = i64>) -> Value {
    ids.into_iter().map(|id| json!([id])).collect()
}

#[test]
#[ignore = "needs tests/servers"]
fn tls_and_scram_work_and_the_password_stays_secret() {
    let topic = Topic::new(1);
    topic.send(items(0, 0..3));
    let scratch = Scratch::new(&pipeline(&topic, &tls_settings(variable), ""));
    let log = scratch.run_once(0);
    assert_eq!(scratch.rows(IDS), ids(0..3));

    let password = variable("KAFKA_PASSWORD");
    assert!(!log.contains(&password));
    let stored = glob::glob(scratch.path("data/**/*").to_str().unwrap()).unwrap().map(Result::unwrap);
    for file in stored.filter(|path| path.is_file()) {
        assert!(memchr::memmem::find(&std::fs::read(&file).unwrap(), password.as_bytes()).is_none(), "{file:?}");
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_wrong_password_or_an_unknown_authority_fails_with_the_reason() {
    let topic = Topic::new(1);
    let failure = |setting: &str| Scratch::new(&pipeline(&topic, &(tls_settings(variable) + setting), "")).run_once(1);

    let log = failure("SET 'kafka.sasl.password' = 'not-the-secret';");
    assert!(log.contains("invalid credentials") && !log.contains("not-the-secret"), "{log}");
    let log = failure("SET 'kafka.ssl.ca.location' = 'probe';");
    assert!(log.contains("certificate verify failed"), "{log}");
}

#[test]
#[ignore = "needs tests/servers"]
fn a_connection_cut_while_logging_in_is_tried_again() {
    let topic = Topic::new(1);
    topic.send(items(0, 0..3));
    let relay = cutting_relay(variable("KAFKA_TLS"));
    let settings = format!(
        "{} SET 'kafka.bootstrap.servers' = '{relay}'; SET 'kafka.reconnect.backoff.max.ms' = '200';",
        tls_settings(variable)
    );
    let scratch = Scratch::new(&pipeline(&topic, &settings, ""));
    scratch.run_once(0);
    assert_eq!(scratch.rows(IDS), ids(0..3));
}

/// Cuts its first connection at the client's first write, the next at the second, and so on. Returns its address.
fn cutting_relay(broker: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let relay = move |writes: usize, mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(&broker)?;
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let mut buffer = [0; 1 << 14];
        let mut length = client.read(&mut buffer)?;
        for _ in 0..writes {
            server.write_all(&buffer[..length])?;
            length = client.read(&mut buffer)?;
        }
        client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both))
    };
    thread::spawn(move || listener.incoming().flatten().enumerate().for_each(|(n, client)| _ = relay(n, client)));
    address
}

#[test]
#[ignore = "needs tests/servers"]
fn only_committed_transactions_are_read() {
    let topic = Topic::new(1);
    topic.begin(items(0, 0..2)).commit();
    topic.begin(items(0, 2..4)).abort();
    topic.begin(items(0, 4..6)).commit();
    let scratch = reading(&topic);
    let mut service = scratch.start(RUN);
    scratch.await_rows(IDS, &ids([0, 1, 4, 5]));
    assert_eq!(service.stop(), 0);

    // A batch run ends before an open transaction, and does not wait for it.
    let open = topic.begin(items(0, 6..8));
    scratch.run_once(0);
    assert_eq!(scratch.rows(IDS), ids([0, 1, 4, 5]));

    open.commit();
    topic.begin(items(0, 8..10)).abort();
    wait_for(|| {
        scratch.run_once(0);
        let rows = scratch.rows(IDS);
        if rows == ids([0, 1, 4, 5, 6, 7]) { Ok(()) } else { Err(rows.to_string()) }
    });
}

#[test]
#[ignore = "needs tests/servers"]
fn start_says_where_a_new_source_begins() {
    let topic = Topic::new(2);
    topic.send(items(0, 0..2).chain(items(1, 2..6)));
    let starts = [("EARLIEST", 0), ("2025-01-01T00:00:04Z", 4), ("LATEST", 6)];
    let readers =
        starts.map(|(start, first)| (Scratch::new(&pipeline(&topic, "", &format!(", START = '{start}'"))), first));
    for (scratch, first) in &readers {
        scratch.run_once(0);
        assert_eq!(scratch.rows(IDS), ids(*first..6));
    }

    // Even a run that read nothing has fixed its place.
    topic.send(items(0, 6..7).chain(items(1, 7..8)));
    for (scratch, first) in &readers {
        scratch.run_once(0);
        assert_eq!(scratch.rows(IDS), ids(*first..8));
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn the_group_mirrors_the_offsets_and_does_not_decide_them() {
    let topic = Topic::new(2);
    let in_group = pipeline(&topic, &format!("SET 'kafka.group.id' = '{}';", topic.name), "");
    topic.send(items(0, 0..2).chain(items(1, 2..5)));
    let scratch = Scratch::new(&in_group);
    let await_offsets = |expected: [i64; 2]| {
        wait_for(|| {
            let offsets = topic.group_offsets(&topic.name, 2);
            if offsets == expected.map(Some) { Ok(()) } else { Err(format!("{offsets:?}")) }
        });
    };
    let mut service = scratch.start(RUN);
    await_offsets([2, 3]);
    assert_eq!(service.stop(), 0);

    topic.send(items(0, 5..6));
    scratch.run_once(0);
    await_offsets([3, 3]);

    let another_store = Scratch::new(&in_group);
    another_store.run_once(0);
    assert_eq!(another_store.rows(IDS), ids(0..6));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_broker_outage_is_waited_out() {
    let broker = OwnServer::start("kafka");
    let topic = Topic::named_on(&broker.variable("KAFKA")).created(1);
    let over_tls = pipeline(&topic, &tls_settings(|name| broker.variable(name)), "");
    topic.send(items(0, 0..3));
    let (early, late) = (Scratch::new(&over_tls), Scratch::new(&over_tls));
    let early_service = early.start(RUN);
    early.await_rows(IDS, &ids(0..3));

    broker.stop();
    let late_service = late.start(RUN);
    let mut services = [early_service, late_service];
    services.iter().for_each(|service| service.await_log("waiting for Kafka"));
    broker.resume();
    topic.send(items(0, 3..6));
    early.await_rows(IDS, &ids(0..6));
    late.await_rows(IDS, &ids(0..6));

    // Nor does an outage hold up a stop.
    broker.stop();
    for service in &mut services {
        assert_eq!(service.stop(), 0, "{}", service.log());
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_gap_stops_the_source_and_says_so() {
    let topic = Topic::new(1);
    topic.send(items(0, 0..3));
    let scratch = reading(&topic);
    scratch.run_once(0);

    // Losing what has been read is no gap.
    topic.delete_before(0, 3);
    topic.send(items(0, 3..4));
    scratch.run_once(0);

    topic.send(items(0, 4..8));
    topic.delete_before(0, 6);
    let message = "partition 0 was read up to offset 4, and now holds 6 to 8";
    let log = scratch.run_once(1);
    assert!(log.contains("gap") && log.contains(&topic.name) && log.contains(message), "{log}");
    scratch.start(RUN).await_log(message);
    assert_eq!(scratch.rows(IDS), ids(0..4));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_topic_made_anew_is_a_gap_even_when_it_has_grown_past_the_offset() {
    let topic = Topic::new(1);
    topic.send(items(0, 0..3));
    let scratch = reading(&topic);
    scratch.run_once(0);

    topic.recreated().send(items(0, 3..9));
    let log = scratch.run_once(1);
    assert!(log.contains("gap") && log.contains("deleted and made anew"), "{log}");
    assert_eq!(scratch.rows(IDS), ids(0..3));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_late_topic_and_new_partitions_are_read_from_their_start() {
    let topic = Topic::named_on(&variable("KAFKA"));
    let scratch = Scratch::new(&pipeline(&topic, "", ", START = 'LATEST'"));
    let service = scratch.start(RUN);
    service.await_log("does not exist yet");
    let topic = topic.created(1);
    topic.send(items(0, 0..2));
    scratch.await_rows(IDS, &ids(0..2));

    topic.grow_to(2);
    topic.send(items(1, 2..4));
    scratch.await_rows(IDS, &ids(0..4));
}

#[test]
#[ignore = "needs tests/servers"]
fn sigterm_and_sigkill_lose_and_repeat_nothing() {
    const ROUND: i64 = 3_000;
    let topic = Topic::new(3);
    // Each message changes one of 30 keys, so each makes a version, and would make another if it were read again.
    let send = |round: i64| topic.send((round * ROUND..(round + 1) * ROUND).map(|n| item((n % 3) as i32, n % 30, n)));
    let scratch = reading(&topic);
    for round in [0, 2, 4] {
        send(round);
        let mut service = scratch.start(RUN);
        scratch.await_rows("SELECT min(n) FROM items", &json!([[(round + 1) * ROUND - 30]]));
        send(round + 1);
        // The middle one is dropped, which kills it.
        if round != 2 {
            assert_eq!(service.stop(), 0, "{}", service.log());
        }
    }
    scratch.run_once(0);
    let versions = scratch.rows("SELECT count(*), count(DISTINCT n) FROM versions('items')");
    assert_eq!(versions, json!([[6 * ROUND, 6 * ROUND]]));
}
