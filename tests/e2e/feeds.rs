//! Seller feeds: files as people save them, and deliveries that hold a group's whole content.

use std::fs::File;
use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::harness::Scratch;

const ALL: &str = "SELECT seller, sku, price FROM feed ORDER BY seller, sku";
const REJECTS: &str = "SELECT position, reason FROM system.rejects ORDER BY position";
const COMPLETE_CSV: &str = "VALUE_FORMAT = 'CSV', COMPLETE_BY = 'seller'";

fn pipeline(options: &str) -> String {
    format!(
        "CREATE TABLE feed (seller STRING, sku STRING, title STRING, price DECIMAL(10,2), PRIMARY KEY (seller, sku))
         WITH (FILE = '{{seller}}-*', {options});"
    )
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Writes each file as its own seller's, and expects the same two rows of all.
fn assert_same_rows(options: &str, files: &[Vec<u8>]) {
    let scratch = Scratch::new(&pipeline(options));
    files.iter().enumerate().for_each(|(at, file)| scratch.write(&format!("s{at}-1"), file));
    scratch.run_once(0);
    assert_eq!(
        scratch.rows("SELECT sku, title, price, count(*) FROM feed GROUP BY 1, 2, 3 ORDER BY 1"),
        json!([["007", "Mug,\n\"large\"", 7.9, files.len()], ["008", "湯呑", null, files.len()]])
    );
}

fn reason(rejects: &Value, at: usize) -> &str {
    rejects[at][1].as_str().unwrap()
}

#[test]
fn csv_gives_the_same_rows_however_it_was_saved() {
    let clean = "sku,title,price\n007,\"Mug,\n\"\"large\"\"\",7.90\n008,湯呑,\n";
    let texts = [
        clean.to_owned(),
        clean.trim_end().to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        format!("Price list, sku by sku\n,,\n\n{clean},,\n\n"),
        format!("{clean}{clean}"),
        "sep=;\nPRICE;Sku;note;Title\n7,9;007;x;\"Mug,\n\"\"large\"\"\"\n;008;;湯呑\n".to_owned(),
        "sku\ttitle\tprice\t\n007\t\"Mug,\n\"\"large\"\"\"\t7.9\n\"008\"\t\"湯呑\"\t\"\"\t\t\n".to_owned(),
        "sku, title, price\n007, \"Mug,\n\"\"large\"\"\", 7.90\n008, 湯呑, \n".to_owned(),
        "seller|sku|title|price\nother|007|\"Mug,\n\"\"large\"\"\"|7.90\nother|008|湯呑|\n".to_owned(),
    ];
    let mut files: Vec<_> = texts.map(String::into_bytes).into();
    files.push(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push([gzip(&clean[..20]), gzip(&clean[20..])].concat());
    files.push(zstd::encode_all(clean.as_bytes(), 1).unwrap());
    assert_same_rows("VALUE_FORMAT = 'CSV'", &files);
    assert_same_rows(COMPLETE_CSV, &files);

    let shift_jis = encoding_rs::SHIFT_JIS.encode(clean).0.into_owned();
    let marked = format!("\u{feff}{clean}").into_bytes();
    assert_same_rows("VALUE_FORMAT = 'CSV', ENCODING = 'Shift_JIS'", &[gzip(&shift_jis), shift_jis, marked]);
}

#[test]
fn json_gives_the_same_rows_however_it_was_saved() {
    let rows = json!([{"sku": "007", "title": "Mug,\n\"large\"", "price": 7.9}, {"sku": "008", "title": "湯呑", "seller": "x"}]);
    let lines = format!("{}\n{}\n", rows[0], rows[1]);
    let texts = [lines.clone(), rows.to_string(), format!("\u{feff}{rows:#}"), format!("{:#}\n{:#}", rows[0], rows[1])];
    let mut files: Vec<_> = texts.map(String::into_bytes).into();
    files.push(format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_be_bytes).collect());
    files.push(gzip(lines));
    assert_same_rows("VALUE_FORMAT = 'JSON'", &files);
    assert_same_rows("VALUE_FORMAT = 'JSON', COMPLETE_BY = 'seller'", &files);
}

#[test]
fn a_file_that_cannot_be_read_is_set_aside_with_the_cause() {
    let scratch = Scratch::new(&pipeline("VALUE_FORMAT = 'CSV'"));
    let packed = gzip("sku,price\n1,1\n2,2\n");
    let files: [(&[u8], &str); 6] = [
        (b"1,Mug,7.90\n", "none of its first rows is a header"),
        (b"title,price\nMug,1\n", "lacks the key column sku"),
        (b"sku,price,Price\n1,2,3\n", "names the column price twice"),
        (&packed[..packed.len() - 3], "damaged or cut short"),
        (b"PK\x03\x04", "workbook"),
        (&encoding_rs::EUC_KR.encode("sku,title\n1,비누\n").0, "ENCODING"),
    ];
    files.iter().enumerate().for_each(|(at, (file, _))| scratch.write(&format!("s{at}-1.csv"), file));
    scratch.run_once(3);
    let rejects = scratch.rows(REJECTS);
    for (at, (_, cause)) in files.iter().enumerate() {
        assert!(reason(&rejects, at).contains(cause), "{rejects}");
    }
    assert_eq!(scratch.rows(ALL), json!([]));

    scratch.write("s0-1.csv", "sku,price\n1,1\n");
    scratch.write("s6-1.csv", encoding_rs::EUC_KR.encode("sku,title\n1,똠\n").0);
    scratch.write("s7-1.csv", b"sku,title\n1,\xff\xff\n");
    scratch.write("pipeline.sql", pipeline("VALUE_FORMAT = 'CSV', ENCODING = 'CP949'"));
    assert!(scratch.run_once(3).contains("2 changed, 1 rejected"));
    assert_eq!(scratch.rows("SELECT seller, title FROM feed ORDER BY 1"), json!([["s0", null], ["s6", "똠"]]));
}

#[test]
fn a_delivery_that_would_delete_too_much_changes_nothing() {
    let scratch = Scratch::new(&pipeline(COMPLETE_CSV));
    scratch.write("acme-1.csv", "sku,price\na,1\nb,1\nc,1\nd,1\n");
    scratch.write("acme-2.csv", "sku,price\na,2\nnew,2\n");
    scratch.write("moon-1.csv", "sku,price\na,1\n");
    scratch.write("moon-2.csv", "");
    scratch.run_once(3);
    let rejects = scratch.rows(REJECTS);
    assert!(reason(&rejects, 0).contains("would delete 3 of 4 rows"), "{rejects}");
    assert!(reason(&rejects, 1).contains("empty"), "{rejects}");
    assert_eq!(scratch.rows("SELECT count(*), max(price) FROM versions('feed')"), json!([[5, 1.0]]));
    scratch.run_once(0);

    scratch.write("pipeline.sql", pipeline(&format!("{COMPLETE_CSV}, MAX_DELETE = 3")));
    std::fs::rename(scratch.path("acme-2.csv"), scratch.path("acme-3.csv")).unwrap();
    scratch.write("moon-3.csv", "sku,price\n");
    scratch.run_once(0);
    assert_eq!(scratch.rows(ALL), json!([["acme", "a", 2.0], ["acme", "new", 2.0]]));
}

#[test]
fn a_bad_row_does_not_delete_its_key() {
    let scratch = Scratch::new(&pipeline(COMPLETE_CSV));
    let held = "sku,price\na,1\nb,1\nc,1\nd,1\n";
    let deliveries = [
        ("misfit", "sku,price\na,2\nb,free\nc,1\n"),
        ("ragged", "sku,price\na,2\nb,1,5\nc,1\n"),
        ("shifted", "price,sku\n2,a\n1,5,b\n1,c\n"),
        ("unclosed", "sku,price\na,2\n\"b,1\nc,1\n"),
    ];
    for (seller, delivery) in deliveries {
        scratch.write(&format!("{seller}-1.csv"), held);
        scratch.write(&format!("{seller}-2.csv"), delivery);
    }
    scratch.run_once(3);
    // Where the bad row's key cannot be trusted, it may be the one that seems withdrawn.
    assert_eq!(
        scratch.rows("SELECT seller, sku FROM changes('feed') WHERE _op = 'delete' ORDER BY 1"),
        json!([["misfit", "d"], ["ragged", "d"]])
    );
    assert_eq!(scratch.rows("SELECT count(*) FROM feed WHERE price = 2"), json!([[4]]));
    assert_eq!(
        scratch.rows("SELECT position, record FROM system.rejects WHERE position LIKE 'misfit%'"),
        json!([["misfit-2.csv:3", "b,free"]])
    );
}

#[test]
fn a_replaced_delivery_is_read_again_and_a_touched_one_is_not() {
    let scratch = Scratch::new(&pipeline(COMPLETE_CSV));
    scratch.write("acme-1.csv", "sku,price\na,1\n");
    scratch.write("acme-2.csv", "sku,price\na,2\n");
    scratch.run_once(0);
    scratch.write("acme-1.csv", "sku,price\na,1\n");
    assert!(scratch.run_once(0).contains(" 0 read"));
    scratch.write("acme-2.csv", "sku,price\na,3\n");
    scratch.run_once(0);
    assert_eq!(scratch.rows(ALL), json!([["acme", "a", 3.0]]));
}

#[test]
fn complete_by_can_be_added_and_go_by_a_column_of_the_rows() {
    let table =
        "CREATE TABLE feed (sku STRING PRIMARY KEY, seller INT, price INT) WITH (FILE = '*.csv', VALUE_FORMAT = 'CSV'";
    let scratch = Scratch::new(&format!("{table});"));
    scratch.write("1.csv", "sku,seller\na,1\nb,1\nc,1\nd,2\ne,2\nf,3\n");
    scratch.run_once(0);
    scratch.write("pipeline.sql", format!("{table}, COMPLETE_BY = 'seller');"));
    scratch.write("2.csv", "sku,seller\na,1\nb,2\nd,2\n");
    scratch.write("3.csv", "sku,seller\na,1\n");
    assert!(scratch.run_once(0).contains("6 read"));
    assert_eq!(scratch.rows(ALL), json!([[1, "a", null], [2, "b", null], [2, "d", null], [3, "f", null]]));
}

#[test]
fn a_cut_off_json_array_is_set_aside() {
    let scratch = Scratch::new(&pipeline("VALUE_FORMAT = 'JSON', COMPLETE_BY = 'seller'"));
    scratch.write("acme-1.json", r#"[{"sku":"a"},{"sku":"b"},{"sku":"c"}]"#);
    scratch.write("acme-2.json", r#"[{"sku":"a"},{"sku":"b"},"#);
    scratch.run_once(3);
    assert_eq!(scratch.rows("SELECT count(*) FROM feed"), json!([[3]]));
}

#[test]
fn the_service_waits_for_a_delivery_that_is_being_written() {
    let scratch = Scratch::new(&pipeline(&format!("{COMPLETE_CSV}, SETTLE_TIME = '200ms'")));
    scratch.write("acme-1.csv", "sku,price\na,1\nb,1\nc,1\n");
    let mut upload = File::create(scratch.path("acme-2.csv")).unwrap();
    upload.write_all(b"sku,price\na,2\nb,2\n").unwrap();
    scratch.write("acme-3.csv", "sku,price\na,3\nb,3\nc,3\n");
    scratch.write("acme-4.csv.part", "sku,price\na,4\nb,4\n");
    let _service = scratch.start(&["run", "pipeline.sql"]);
    scratch.write("moon-1.csv", "sku,price\na,1\n");
    scratch.await_rows("SELECT count(*), max(price) FROM feed", &json!([[4, 1.0]]));

    upload.write_all(b"c,2").unwrap();
    drop(upload);
    let prices = "SELECT price, count(*) FROM versions('feed') GROUP BY 1 ORDER BY 1";
    scratch.await_rows(prices, &json!([[1.0, 4], [2.0, 3], [3.0, 3]]));
    assert_eq!(scratch.rows("SELECT sku FROM changes('feed') WHERE _op = 'delete'"), json!([]));
}

#[test]
fn csv_is_tailed_and_a_half_written_row_waits() {
    let scratch = Scratch::new(&pipeline("VALUE_FORMAT = 'CSV', SETTLE_TIME = '200ms'"));
    let mut log = File::create(scratch.path("acme-1.csv")).unwrap();
    log.write_all(b"sku,price\na,1\nb,1").unwrap();
    let mut service = scratch.start(&["run", "pipeline.sql"]);
    scratch.await_rows(ALL, &json!([["acme", "a", 1.0]]));
    log.write_all(b"2\nc,3").unwrap();
    drop(log);
    scratch.await_rows("SELECT price FROM versions('feed') ORDER BY 1", &json!([[1.0], [3.0], [12.0]]));
    assert_eq!(service.stop(), 0);

    scratch.append("acme-1.csv", "\nd,x\n");
    assert!(scratch.run_once(3).contains("1 read"));
    assert_eq!(scratch.rows(REJECTS), json!([["acme-1.csv:5", "price: \"x\" does not fit DECIMAL(10,2)"]]));
    scratch.write("acme-1.csv", "sku,price\nz,1\n");
    assert!(scratch.run_once(1).contains("acme-1.csv was rewritten"));
}

#[test]
fn a_pipeline_file_means_the_same_however_it_was_saved() {
    let text =
        format!("-- 판매자\n{}\n-- Cheap ones\nCREATE TABLE cheap AS SELECT *\nFROM feed;", pipeline(COMPLETE_CSV));
    let scratch = Scratch::new(&text);
    scratch.write("acme-1.csv", "sku,price\na,1\n");
    scratch.run_once(0);
    let utf16 = format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [utf16, text.replace('\n', "\r").into_bytes()] {
        scratch.write("pipeline.sql", saved);
        let checked = scratch.call(&["check", "pipeline.sql"]);
        assert!(checked.status == 0 && checked.stdout.contains("\n  none\n"), "{}", checked.stdout);
    }
}

#[test]
fn a_single_run_leaves_what_is_still_being_written() {
    for (options, start, rest, taken) in [
        ("'CSV', COMPLETE_BY = ''", "id,n\n1,1\n2,2", "5\n", 0),
        ("'CSV'", "id,n\n1,1\n2,2", "5\n", 1),
        ("'JSON'", "{\"id\":1,\"n\":1}\n{\"id\":2,\"n\":2", "5}\n", 1),
    ] {
        let scratch = Scratch::new(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (FILE = 't', VALUE_FORMAT = {options});"
        ));
        let mut upload = File::create(scratch.path("t")).unwrap();
        upload.write_all(start.as_bytes()).unwrap();
        assert!(scratch.run_once(0).contains("open for writing"));
        assert_eq!(scratch.rows("SELECT count(*) FROM t"), json!([[taken]]), "{options}");
        upload.write_all(rest.as_bytes()).unwrap();
        drop(upload);
        scratch.run_once(0);
        assert_eq!(scratch.rows("SELECT id, n FROM versions('t') ORDER BY id"), json!([[1, 1], [2, 25]]), "{options}");
    }
}

#[test]
fn files_that_stay_in_the_folder_cost_a_commit_little_and_are_read_once() {
    let scratch = Scratch::new(&pipeline(COMPLETE_CSV));
    let deliver = |day: usize| scratch.write(&format!("acme-2026-{day:04}.csv"), format!("sku,price\na,{day}\n"));
    (1..=1_000).for_each(deliver);
    scratch.run_once(0);
    let newest = glob::glob(&scratch.path("data/commits/*.json").to_string_lossy()).unwrap().last().unwrap().unwrap();
    let manifest: Value = serde_json::from_slice(&std::fs::read(newest).unwrap()).unwrap();
    let progress = manifest["commit"]["checkpoint"]["sources"].as_object().unwrap().values().next().unwrap();
    assert!(progress["files"].as_object().unwrap().len() <= 64);
    assert!(progress["packed_files"].as_str().unwrap().len() < 50 * (1_000 - 64));

    deliver(0);
    assert!(scratch.run_once(0).contains(" 1 read"));
    assert_eq!(scratch.rows("SELECT count(*) FROM versions('feed')"), json!([[1_001]]));
}

#[test]
fn a_file_whose_name_is_not_utf8_is_read_once() {
    use std::os::unix::ffi::OsStrExt;
    let scratch = Scratch::new(&pipeline("VALUE_FORMAT = 'CSV'"));
    let names: [&[u8]; 3] = [b"acme-\x93\x92.csv", b"acme-\x93\x93.csv", "acme-\u{fffd}93\u{fffd}92.csv".as_bytes()];
    for (at, name) in names.into_iter().enumerate() {
        std::fs::write(scratch.path(std::ffi::OsStr::from_bytes(name)), format!("sku\n{at}\n")).unwrap();
    }
    scratch.run_once(0);
    assert_eq!(scratch.rows(ALL), json!([["acme", "0", null], ["acme", "1", null], ["acme", "2", null]]));
    assert!(scratch.run_once(0).contains(" 0 read"));
}

#[test]
fn an_edit_in_the_middle_of_a_file_that_was_read_is_a_gap() {
    let scratch = Scratch::new(&pipeline("VALUE_FORMAT = 'CSV'"));
    let title = "x".repeat(100_000);
    let write = |price: u32| scratch.write("acme-1.csv", format!("sku,title,price\na,{title},{price}\nb,{title},1\n"));
    write(1);
    scratch.run_once(0);
    write(2);
    assert!(scratch.run_once(1).contains("acme-1.csv was rewritten"));
}
