//! The files of `deploy/`. No container engine runs them: their commands are taken out, and run with our binary.

#[cfg(feature = "cluster")]
mod chart;
mod compose;
#[cfg(feature = "cluster")]
mod kubernetes;

use std::process::Command;

use reqwest::blocking::Client;
use serde_json::Value;

use crate::harness::{Ran, Scratch, Service, wait_for};
use crate::servers::variable;

const TOKEN: &str = "a-token";

fn deployed(path: &str) -> String {
    format!("{}/deploy/{path}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let ran = Ran::of(command);
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    ran.stdout
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The tests' certificates are their own.
fn client() -> Client {
    Client::builder().no_proxy().danger_accept_invalid_certs(true).timeout(None).build().unwrap()
}

/// A container of our image. Its paths lie in a scratch folder, and it listens on free loopback ports.
struct Container {
    root: Scratch,
    mounts: Vec<String>,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Container {
    fn new(args: &Value) -> Self {
        let args = items(args).iter().map(|arg| text(arg).to_owned()).collect();
        Self { root: Scratch::new(""), mounts: Vec::new(), args, env: Vec::new() }
    }

    fn mount(&mut self, folder: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
        std::fs::create_dir_all(self.root.path(format!(".{folder}"))).unwrap();
        files.into_iter().for_each(|(name, content)| self.root.write(&format!(".{folder}/{name}"), content));
        self.mounts.push(format!("{folder}/"));
    }

    fn start(&self) -> Service {
        let moved = |word: &String| {
            let word = word.replace("0.0.0.0:7480", "127.0.0.1:0").replace("0.0.0.0:7432", "127.0.0.1:0");
            self.mounts.iter().fold(word, |word, folder| word.replace(folder, &format!(".{folder}")))
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_afterimage"));
        command.args(self.args.iter().map(moved)).current_dir(self.root.path("")).env_clear();
        command.envs(self.env.iter().map(|(name, value)| (name, moved(value))));
        Service::start(&mut command, self.root.path("log"))
    }
}

#[track_caller]
fn await_answer(url: &str, query: &str, expected: &str) {
    wait_for(|| {
        let answer = client().post(format!("{url}/v1/sql")).bearer_auth(TOKEN).body(query.to_owned()).send();
        let answer = answer.unwrap().text().unwrap();
        if answer.trim() == expected { Ok(()) } else { Err(answer) }
    });
}

/// Waits until the index has so many documents that match, and then deletes it.
#[track_caller]
fn await_documents(index: &str, query: &str, count: u64) {
    let url = format!("{}/{index}", variable("ELASTICSEARCH_URL"));
    wait_for(|| {
        let found: Value = client().get(format!("{url}/_count")).query(&[("q", query)]).send().unwrap().json().unwrap();
        if found["count"].as_u64() >= Some(count) { Ok(()) } else { Err(found.to_string()) }
    });
    client().delete(url).send().unwrap();
}

#[test]
fn the_images_own_command_runs_and_needs_only_libraries_that_its_base_has() {
    let dockerfile = std::fs::read_to_string(deployed("Dockerfile")).unwrap();
    assert!(dockerfile.contains(&format!("FROM rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
    let args = dockerfile.lines().find_map(|line| line.strip_prefix("CMD ")).unwrap();
    let container = Container::new(&serde_json::from_str(args).unwrap());
    let mut demo = container.start();
    assert_eq!(demo.await_exit(), 0, "{}", demo.log());

    let in_base = ["linux-vdso.", "ld-linux", "libc.", "libm.", "libgcc_s.", "libdl.", "libpthread.", "librt."];
    for library in output(Command::new("ldd").arg(env!("CARGO_BIN_EXE_afterimage"))).lines() {
        assert!(in_base.iter().any(|name| library.contains(name)), "{library}");
    }
}
