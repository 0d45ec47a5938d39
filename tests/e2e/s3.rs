//! A store in a bucket of a real S3 server.

use std::process::Command;

use afterimage_history::{Backend, S3};
use object_store::aws::AmazonS3Builder;

use crate::harness::{Ran, Scratch, Service, wait_for};
use crate::market::{PIPELINE, inputs, product};
use crate::servers::{unique, variable};

struct Bucket {
    shop: Scratch,
    url: String,
}

impl Bucket {
    fn new() -> Self {
        Self { shop: inputs(PIPELINE), url: format!("s3://{}/{}", variable("S3_BUCKET"), unique("store")) }
    }

    /// With its endpoint and keys spelled out, so that the client looks for them nowhere else.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.shop.command(args);
        command.envs(
            ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, variable(name))),
        );
        command.env("AFTERIMAGE_DATA", &self.url).env("AFTERIMAGE_STATE", "state");
        command
    }

    #[track_caller]
    fn done(&self, args: &[&str]) -> String {
        let ran = Ran::of(&mut self.command(args));
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.stdout
    }

    fn await_csv(&self, query: &str, expected: &str) {
        wait_for(|| {
            let ran = Ran::of(&mut self.command(&["sql", "--format", "csv", query]));
            if ran.stdout == expected { Ok(()) } else { Err(ran.stdout + &ran.stderr) }
        });
    }

    fn backend(&self) -> S3 {
        let settings = AmazonS3Builder::new()
            .with_endpoint(variable("S3_ENDPOINT"))
            .with_allow_http(true)
            .with_access_key_id(variable("AWS_ACCESS_KEY_ID"))
            .with_secret_access_key(variable("AWS_SECRET_ACCESS_KEY"));
        S3::new(&self.url, settings).unwrap()
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_bucket_gives_the_same_answers_as_a_folder() {
    let bucket = Bucket::new();
    // Titles that do not compress, so that files are read in several pieces.
    let title = || std::iter::repeat_with(fastrand::alphanumeric).take(400).collect::<String>();
    bucket
        .shop
        .append("products.jsonl", (10..6_000).map(|id| product(2, id, 1, &title(), None, "")).collect::<String>());
    bucket.shop.run_once(0);
    bucket.done(&["run", "pipeline.sql", "--once"]);
    let query = ["sql", "--format", "csv", "SELECT * FROM versions('catalog') ORDER BY id, _valid_from"];
    let local = bucket.shop.call(&query).stdout;
    assert!(bucket.done(&query) == local);

    bucket.done(&["compact"]);
    std::fs::remove_dir_all(bucket.shop.path("state")).unwrap();
    bucket.done(&["run", "pipeline.sql", "--once"]);
    assert!(bucket.done(&query) == local);

    bucket.done(&["export", "cheap", "--partition-by", "seller", "--to", &format!("{}/out", bucket.url)]);
    assert_eq!(bucket.backend().list("out/seller=Sakura").unwrap(), ["part-00001.parquet"]);
    let lost = bucket.backend().list("data").unwrap();
    lost.iter().for_each(|name| bucket.backend().remove(&format!("data/{name}")).unwrap());
    assert!(Ran::of(&mut bucket.command(&query)).stderr.contains(".parquet is missing"));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_writer_on_a_bucket_takes_requests_until_another_fences_it() {
    let bucket = Bucket::new();
    let mut first = Service::start(&mut bucket.command(&["run", "pipeline.sql"]), bucket.shop.path("first.log"));
    bucket.await_csv("SELECT id, seller FROM catalog", "id,seller\n1,Sakura\n2,Sakura\n");
    bucket.done(&["erase", "products", "2"]);
    first.await_log("a key has been erased");
    bucket.await_csv("SELECT DISTINCT id FROM versions('catalog') ORDER BY 1", "id\n1\n3\n");

    bucket.done(&["run", "pipeline.sql", "--once", "--state", "other"]);
    bucket.shop.append("products.jsonl", product(50, 9, 1, "Cup", None, ""));
    assert_eq!(first.await_exit(), 1);
    assert!(first.log().contains("another writer has taken over"), "{}", first.log());
}
