//! The servers of `tests/servers`: the shared ones, and one that a test has to itself.

use std::process::Command;

use tempfile::TempDir;

use crate::harness::Ran;

/// A variable of the shared servers.
#[track_caller]
pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run: eval \"$(tests/servers up)\""))
}

/// A name for a topic, table or index that no other test or run has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

/// A server that a test may stop or spoil. It is deleted when this is dropped.
pub struct OwnServer {
    name: &'static str,
    folder: TempDir,
    exports: String,
}

impl OwnServer {
    pub fn start(name: &'static str) -> Self {
        let mut server = Self { name, folder: tempfile::tempdir().unwrap(), exports: String::new() };
        server.exports = server.order("up");
        server
    }

    pub fn variable(&self, name: &str) -> String {
        let value = self.exports.lines().find_map(|line| line.strip_prefix(&format!("export {name}=")));
        value.unwrap().trim_matches('\'').to_owned()
    }

    pub fn stop(&self) {
        self.order("stop");
    }

    /// With the data and ports that it had.
    pub fn resume(&self) {
        self.order("up");
    }

    fn order(&self, command: &str) -> String {
        let ran = self.call(command);
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.stdout
    }

    fn call(&self, command: &str) -> Ran {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers"));
        Ran::of(script.args([command, self.name]).env("TEST_SERVERS_DIR", self.folder.path()))
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.call("down");
    }
}
