//! Running programs and checking what they said.

use std::fs;
use std::io::{Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait::poll;

pub trait CommandExt {
    /// Starts the command with a pipe as its standard input.
    fn start(&mut self) -> Process;
    /// Runs the command to its end with this standard input.
    fn run_with_input(&mut self, input: impl AsRef<[u8]>) -> Outcome;
    /// Runs the command to its end with empty standard input.
    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.run_with_input("")
    }
}

impl CommandExt for Command {
    #[track_caller]
    fn start(&mut self) -> Process {
        Process::spawn(self, Stdio::piped())
    }

    #[track_caller]
    fn run_with_input(&mut self, input: impl AsRef<[u8]>) -> Outcome {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        Process::spawn(self, file.into()).wait()
    }
}

/// A running program, killed when dropped. Its output goes to files, so it never blocks on a pipe.
pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    #[track_caller]
    fn spawn(command: &mut Command, stdin: Stdio) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let name: String = name.chars().take(300).collect();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        match command.spawn() {
            Ok(child) => Self { name, child, stdout, stderr },
            Err(error) => panic!("cannot start `{name}`: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().expect("standard input is open")
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Waits for a whole line of standard output that holds `text`, and gives it.
    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) -> String {
        self.wait_for_line(Self::stdout, text)
    }

    /// Waits for a whole line of standard error that holds `text`, and gives it.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        self.wait_for_line(Self::stderr, text)
    }

    #[track_caller]
    fn wait_for_line(&mut self, stream: fn(&Self) -> String, text: &str) -> String {
        let found = poll(|| {
            let ended = !self.is_running();
            let output = stream(self);
            let line = output.split_inclusive('\n').find(|line| line.ends_with('\n') && says(line, text));
            (line.is_some() || ended).then(|| line.map(|line| line.trim_end().to_owned()))
        });
        let Some(line) = found.flatten() else { panic!("`{}` never said {text:?}", self.name) };
        line
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// Closes standard input and waits for the end.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else {
            panic!("`{}` did not end", self.name)
        };
        let (name, pid) = (self.name.clone(), self.pid());
        Outcome { name, pid, status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(self) -> Outcome {
        self.signal(Signal::SIGKILL);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("`{}`\n--- stdout\n{}--- stderr\n{}", self.name, self.stdout(), self.stderr());
        }
    }
}

/// Whether `text` starts a word of `line`, so that "already" does not pass for "ready".
fn says(line: &str, text: &str) -> bool {
    let starts_a_word = text.starts_with(char::is_alphabetic);
    line.match_indices(text).any(|(at, _)| !starts_a_word || !line[..at].ends_with(char::is_alphabetic))
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// What a program left when it ended. The checks chain, and show all of it when they fail.
pub struct Outcome {
    name: String,
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    fn check(self, holds: bool, expected: &str) -> Self {
        let Self { name, status, stdout, stderr, .. } = &self;
        assert!(holds, "expected {expected}\n`{name}`: {status}\n--- stdout\n{stdout}--- stderr\n{stderr}");
        self
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.code(0)
    }

    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        let holds = self.status.code() == Some(code);
        self.check(holds, &format!("exit code {code}"))
    }

    #[track_caller]
    pub fn killed_by(self, signal: Signal) -> Self {
        let holds = self.status.signal() == Some(signal as i32);
        self.check(holds, &format!("death by {signal}"))
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        let holds = self.stdout.contains(text);
        self.check(holds, &format!("{text:?} on standard output"))
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        let holds = self.stderr.contains(text);
        self.check(holds, &format!("{text:?} on standard error"))
    }

    /// Checks that standard error is one line, which holds `text`.
    #[track_caller]
    pub fn one_line_error(self, text: &str) -> Self {
        let holds = self.stderr.lines().count() == 1;
        self.check(holds, "one line on standard error").stderr_has(text)
    }

    /// The rest of the last line of standard error that starts with `label`, such as `"ledger: "`.
    #[track_caller]
    pub fn stderr_value(&self, label: &str) -> &str {
        let Some(value) = self.stderr.lines().rev().find_map(|line| line.strip_prefix(label)) else {
            panic!("no {label:?} in:\n{}", self.stderr)
        };
        value
    }

    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in:\n{}--- stderr\n{}", self.stdout, self.stderr),
        }
    }

    /// Standard output as JSON Lines.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}
