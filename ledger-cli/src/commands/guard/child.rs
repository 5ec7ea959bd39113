//! The process that waits for the probes, confines itself and becomes the command.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use ledger_core::guard_protocol::{Blame, Failure, Fault, Ready, Terms, send};
use ledger_core::layout::SOCKET_VARIABLE;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::{AccessFlags, ForkResult, Pid, access, fork, getpid, getppid};

use super::confine::Confinement;
use super::user::Account;

/// If this is dropped before [`Child::release`], the child exits and the command never runs.
pub struct Child {
    pid: Pid,
    gate: Option<PipeWriter>,
}

impl Child {
    #[allow(unsafe_code)]
    pub fn fork(
        words: &[OsString],
        account: Option<Account>,
        state_dir: &Path,
        terms: &Terms,
    ) -> Result<Self, Failure> {
        look_up(&words[0]).map_err(|error| cannot_run(&words[0], &error))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        if let Some(account) = &account {
            account.set_environment(&mut command);
        }
        let confinement = Confinement::prepare(account, state_dir, terms).blame(Fault::Machine)?;
        let (wait, gate) = io::pipe().blame(Fault::Internal)?;
        let parent = getpid();

        // SAFETY: `vpnw guard` has only this thread, so the child may do all that the parent may.
        match unsafe { fork() }.blame(Fault::Internal)? {
            ForkResult::Parent { child } => {
                // Had the caller left SIGCHLD ignored, the kernel would throw the command's exit code away.
                super::supervise::reset(Signal::SIGCHLD);
                Ok(Self { pid: child, gate: Some(gate) })
            }
            ForkResult::Child => {
                drop(gate);
                let Err(failure) = become_command(command, confinement, wait, parent);
                process::exit(super::report(&failure).into())
            }
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn release(mut self, ready: &Ready) {
        // This fails only if the child is dead, which the supervisor then finds.
        let _ = self.gate.take().map(|gate| send(gate, ready));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            let _ = waitpid(self.pid, None);
        }
    }
}

fn become_command(
    mut command: Command,
    confinement: Confinement,
    wait: PipeReader,
    parent: Pid,
) -> Result<std::convert::Infallible, Failure> {
    let line = BufReader::new(wait).lines().next().and_then(Result::ok).unwrap_or_default();
    let Ok(ready) = serde_json::from_str::<Ready>(&line) else {
        process::exit(Fault::Internal as i32) // `vpnw` gave up, and has said why.
    };
    command.env(SOCKET_VARIABLE, &ready.door);
    confinement.enter(&ready).blame(Fault::Machine)?;

    // For when `vpnw` and the recorder are killed together. A change of user would clear it, so it comes last.
    set_pdeathsig(Signal::SIGKILL).blame(Fault::Internal)?;
    if getppid() != parent {
        process::exit(Fault::Internal as i32);
    }

    let error = command.exec();
    Err(cannot_run(command.get_program(), &error))
}

/// Foresees the usual failures of `exec`, so that a slip of the keyboard costs no password and leaves no ledger.
fn look_up(program: &OsStr) -> io::Result<()> {
    let candidates: Vec<PathBuf> = match env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => vec![program.into()],
        Some(folders) => env::split_paths(&folders).map(|folder| folder.join(program)).collect(),
        None => return Ok(()), // The C library has a list of its own.
    };
    if candidates.iter().any(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok()) {
        return Ok(());
    }
    Err(if candidates.iter().any(|path| path.exists()) { Errno::EACCES } else { Errno::ENOENT }.into())
}

fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    if error.kind() == io::ErrorKind::NotFound {
        return Fault::NotFound.because(format!("{program:?}: command not found; check its name and PATH"));
    }
    Fault::NotExecutable
        .because(format!("cannot run {program:?}: {error}; check that it is an executable file"))
}
