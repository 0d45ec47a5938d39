//! A scratch folder in which to call the real binary.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_afterimage");
const DEADLINE: Duration = Duration::from_secs(120);

/// Holds `pipeline.sql`, its inputs, and the store `data`.
pub struct Scratch {
    folder: TempDir,
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A process that is killed when this is dropped.
pub struct Service {
    child: Child,
    log: PathBuf,
}

impl Scratch {
    pub fn new(pipeline: &str) -> Self {
        let scratch = Self { folder: tempfile::tempdir().unwrap() };
        scratch.write("pipeline.sql", pipeline);
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        File::options().create(true).append(true).open(self.path(name)).unwrap().write_all(content.as_ref()).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(BINARY, args)
    }

    /// The binary, after a shell has run `prelude`.
    pub fn command_after(&self, prelude: &str, args: &[&str]) -> Command {
        self.program("bash", &[&["-c", &format!(r#"{prelude}; exec "$0" "$@""#), BINARY], args].concat())
    }

    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.folder.path()).env("AFTERIMAGE_DATA", "data").stdin(Stdio::null());
        command.env("AFTERIMAGE_HTTP", "127.0.0.1:0").env("AFTERIMAGE_PG", "127.0.0.1:0");
        command
    }

    pub fn call(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Runs the pipeline to its end, expects this exit status, and gives what it printed.
    #[track_caller]
    pub fn run_once(&self, status: i32) -> String {
        let ran = self.call(&["run", "pipeline.sql", "--once"]);
        assert_eq!(ran.status, status, "{}", ran.stderr);
        ran.stderr
    }

    /// The query's rows, as an array of arrays.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Value {
        self.try_rows(query).unwrap_or_else(|error| panic!("{query}: {error}"))
    }

    pub fn try_rows(&self, query: &str) -> Result<Value, String> {
        let ran = self.call(&["sql", "--format", "json", query]);
        if ran.status == 0 { Ok(ran.stdout.lines().map(row_of).collect()) } else { Err(ran.stderr) }
    }

    /// Waits until the query gives these rows.
    #[track_caller]
    pub fn await_rows(&self, query: &str, expected: &Value) {
        wait_for(|| {
            self.try_rows(query).and_then(|rows| if rows == *expected { Ok(()) } else { Err(rows.to_string()) })
        });
    }

    pub fn start(&self, args: &[&str]) -> Service {
        self.start_command(&mut self.command(args))
    }

    pub fn start_command(&self, command: &mut Command) -> Service {
        Service::start(command, self.path(format!("{}.log", fastrand::u64(..))))
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { status: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Service {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let output = File::create(&log).unwrap();
        Self { child: command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        wait_for(|| if self.log().contains(words) { Ok(()) } else { Err(self.log()) });
    }

    /// The URL of its listener for `http`, `https` or `postgres`, once that is open.
    #[track_caller]
    pub fn url(&self, scheme: &str) -> String {
        let words = format!("listening on {scheme}://");
        let address = |log: &str| Some(log.split_once(&words)?.1.split_once('\n')?.0.to_owned());
        format!("{scheme}://{}", wait_for(|| address(&self.log()).ok_or_else(|| self.log())))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Sends SIGTERM, and gives the exit status.
    pub fn stop(&mut self) -> i32 {
        self.signal(Signal::TERM);
        self.await_exit()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> i32 {
        wait_for(|| self.child.try_wait().unwrap().ok_or_else(|| self.log())).code().unwrap_or(-1)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A line of `--format json` as an array.
pub fn row_of(line: &str) -> Value {
    serde_json::from_str::<serde_json::Map<_, _>>(line).unwrap().into_values().collect()
}

/// Tries until `attempt` succeeds. Past the deadline it fails the test with the last error.
#[track_caller]
pub fn wait_for<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(started.elapsed() < DEADLINE, "gave up waiting; last seen: {last}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}
