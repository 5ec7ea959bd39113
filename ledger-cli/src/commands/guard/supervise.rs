//! Stands in for the command while it runs: passes signals on to it, and its end back to the caller.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use ledger_core::guard_protocol::{Blame, Failure, Fault, Report, Sealed};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_dumpable;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpid, getsid};
use rustix::process::{WaitOptions, wait};

use super::confine::F_SETSIG;
use super::recorder::Recorder;

/// How the command ended.
#[derive(Clone, Copy)]
pub struct End(ExitStatus);

impl End {
    pub fn is_success(self) -> bool {
        self.0.success()
    }

    fn shell_code(self) -> i32 {
        self.0.code().unwrap_or_else(|| 128 + self.0.signal().unwrap_or(0))
    }

    /// Ends as the command did. A shell stops a script only if its child really died of Ctrl-C.
    pub fn pass_on(self) -> ExitCode {
        if let Some(signal) = self.0.signal().and_then(|number| Signal::try_from(number).ok()) {
            let _ = set_dumpable(false); // A core file of `vpnw` would overwrite the command's.
            act_by_default(signal);
        }
        ExitCode::from(self.shell_code() as u8)
    }
}

pub struct Supervisor {
    command: Pid,
    recorder: Recorder,
    signals: SignalFd,
    end: Option<End>,
}

impl Supervisor {
    pub fn new(command: Pid, recorder: Recorder) -> io::Result<Self> {
        SigSet::all().thread_block()?;
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        wake_on_hang_up(&recorder)?;
        Ok(Self { command, recorder, signals, end: None })
    }

    /// Runs until the ledger is ended.
    pub fn run(mut self) -> Result<(End, Sealed), Failure> {
        let sealed = self.until_sealed();
        // The recorder has emptied the cgroup, and what was in it is ours to collect.
        self.reap();
        let sealed = sealed?;
        let end = self.end.ok_or_else(|| Fault::Internal.because("the recorder was told to stop"))?;
        Ok((end, sealed))
    }

    fn until_sealed(&mut self) -> Result<Sealed, Failure> {
        loop {
            while let Some(signal) = self.signals.read_signal().blame(Fault::Internal)? {
                self.handle(&signal);
            }
            self.reap();
            if self.recorder_speaks().blame(Fault::Internal)?
                && let Some(Report::Ended(sealed)) = self.recorder.read_line()?
            {
                return Ok(sealed);
            }
        }
    }

    /// Sleeps until a signal comes or the recorder speaks.
    fn recorder_speaks(&self) -> nix::Result<bool> {
        if self.recorder.has_more() {
            return Ok(true);
        }
        let mut fds =
            [self.recorder.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut fds, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => Ok(fds[0].any() == Some(true)),
            Err(error) => Err(error),
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid.as_raw_pid() == self.command.as_raw() {
                let end = End(ExitStatus::from_raw(status.as_raw()));
                self.recorder.finish(end.shell_code());
                self.end = Some(end);
            }
        }
    }

    #[allow(unsafe_code)]
    fn handle(&self, info: &siginfo) {
        let number = info.ssi_signo.cast_signed();
        if self.end.is_none() && self.command_missed(info) {
            // SAFETY: `kill` takes no pointer. It is called directly since nix names no real-time signal.
            unsafe { libc::kill(self.command.as_raw(), number) };
        }
        if let Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) = Signal::try_from(number) {
            act_by_default(stop);
        }
    }

    /// Whether this signal reached `vpnw` alone. The terminal signals the whole process group, and so does a
    /// command that signals its own; but a hang-up goes only to the leader of the session.
    fn command_missed(&self, info: &siginfo) -> bool {
        let from_kernel = info.ssi_code > 0;
        if from_kernel {
            return info.ssi_signo == Signal::SIGHUP as u32 && getsid(None) == Ok(getpid());
        }
        let cgroup_of = |pid: i32| fs::read(format!("/proc/{pid}/cgroup")).ok();
        let sender = info.ssi_pid.cast_signed();
        sender != getpid().as_raw() && cgroup_of(sender) != cgroup_of(self.command.as_raw())
    }
}

/// Gives a signal its default action.
#[allow(unsafe_code)]
pub fn reset(signal: Signal) {
    // SAFETY: the default action is no handler, so no code of ours runs in a signal's context.
    let _ = unsafe { nix::sys::signal::signal(signal, nix::sys::signal::SigHandler::SigDfl) };
}

/// Takes the default action of a signal that is blocked: dies, or stops until continued.
fn act_by_default(signal: Signal) {
    reset(signal);
    let only = SigSet::from(signal);
    let _ = raise(signal).and_then(|()| only.thread_unblock()).and_then(|()| only.thread_block());
}

/// Has the kernel continue `vpnw` if the recorder dies while the job is stopped, so that it can end the command.
#[allow(unsafe_code)]
fn wake_on_hang_up(recorder: &Recorder) -> nix::Result<()> {
    for (option, value) in [(libc::F_SETOWN, getpid().as_raw()), (F_SETSIG, libc::SIGCONT)] {
        // SAFETY: both options take a number, and the socket is open.
        Errno::result(unsafe { libc::fcntl(recorder.as_fd().as_raw_fd(), option, value) })?;
    }
    fcntl(recorder, FcntlArg::F_SETFL(OFlag::O_ASYNC)).map(drop)
}
