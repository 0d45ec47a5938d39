//! A schema registry of a test's own, and a topic that Confluent's serializers write to through it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use serde_json::Value;

use crate::servers::variable;
use crate::topic::Topic;

pub const USER_INFO: &str = "reader:p@ss:word";

pub struct AvroTopic {
    pub topic: Topic,
    pub url: String,
    /// Under the broker's certificate.
    pub tls_url: String,
    registry: Child,
}

fn python(script: &str) -> Command {
    let mut command = Command::new(variable("TEST_PYTHON"));
    command.arg(format!("{}/tests/support/{script}", env!("CARGO_MANIFEST_DIR"))).stdout(Stdio::piped());
    command
}

impl AvroTopic {
    pub fn new() -> Self {
        let certificate = variable("KAFKA_CA").replace("ca.pem", "broker.pem");
        let (mut registry, mut ports) = (python("registry.py").arg(certificate).spawn().unwrap(), String::new());
        BufReader::new(registry.stdout.take().unwrap()).read_line(&mut ports).unwrap();
        let (plain, secure) = ports.trim().split_once(' ').unwrap();
        let (url, tls_url) = (format!("http://127.0.0.1:{plain}"), format!("https://127.0.0.1:{secure}"));
        Self { topic: Topic::new(1), url, tls_url, registry }
    }

    /// `statements` after the settings, with the topic's name for `TOPIC_NAME`.
    pub fn pipeline(&self, statements: &str) -> String {
        format!(
            "SET 'kafka.bootstrap.servers' = '{}'; SET 'schema.registry.url' = '{}';
             SET 'schema.registry.basic.auth.user.info' = '{USER_INFO}'; {}",
            self.topic.broker,
            self.url,
            statements.replace("TOPIC_NAME", &self.topic.name)
        )
    }

    /// Gives an array of orders to `avro_client.py`, and returns the lines that it prints.
    #[track_caller]
    pub fn order(&self, orders: Value) -> Value {
        let mut client = python("avro_client.py");
        client.args([&self.topic.broker, &self.topic.name, &self.url]).stdin(Stdio::piped());
        let client = client.spawn().unwrap();
        orders
            .as_array()
            .unwrap()
            .iter()
            .for_each(|order| writeln!(client.stdin.as_ref().unwrap(), "{order}").unwrap());
        let output = client.wait_with_output().unwrap();
        assert!(output.status.success());
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap).collect()
    }

    pub fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let request = reqwest::blocking::Client::new().request(method, format!("{}/{path}", self.url));
        request.bearer_auth("secret-token").json(&body).send().unwrap().json().unwrap()
    }

    pub fn set_mode(&self, mode: &str) {
        let path = format!("config/{}-value", self.topic.name);
        self.call(Method::PUT, &path, serde_json::json!({"compatibility": mode}));
    }
}

impl Drop for AvroTopic {
    fn drop(&mut self) {
        _ = self.registry.kill();
        _ = self.registry.wait();
    }
}
