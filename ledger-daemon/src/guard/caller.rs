//! The `vpnw` that asked for the run: connecting to it, and checking what it asks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use anyhow::{Context, Result, ensure};
use ledger_core::guard_protocol::{Request, Terms};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt::PeerCredentials};
use nix::unistd::{ForkResult, Uid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, fork, setresuid, setsid};
use procfs::process::Process;

/// A uid that no account has. One process may signal another, or change its limits, by its real or saved uid.
const NO_ACCOUNT: Uid = Uid::from_raw(0x7fff_fffe);
/// Room for the largest policy file with every byte escaped.
const TERMS_BYTES_MAX: u64 = 64 << 20;

pub struct Caller {
    pub socket: UnixStream,
    credentials: UnixCredentials,
}

impl Caller {
    /// Connects from a new background process, and returns in that one alone. The first process exits once
    /// that is done, which lets sudo exit too.
    #[allow(unsafe_code)]
    pub fn connect_in_background(name: &str) -> Result<Self> {
        ensure!(Uid::effective().is_root(), "it is not root");
        let (mut wait, mut connected) = io::pipe()?;
        // SAFETY: `main` calls this before any other thread exists.
        if let ForkResult::Parent { .. } = unsafe { fork() }? {
            drop(connected);
            std::process::exit(wait.read_exact(&mut [0]).is_err().into());
        }

        setsid()?;
        chdir("/")?;
        // With these the default would end the recorder, and a command that runs as root can raise SIGIO.
        for unwanted in [Signal::SIGHUP, Signal::SIGIO, Signal::SIGUSR1] {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { signal(unwanted, SigHandler::SigIgn) }?;
        }
        SigSet::empty().thread_set_mask()?;
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
            .context("cannot reach vpnw; sudo must leave the recorder in the caller's network namespace")?;
        let credentials = getsockopt(&socket, PeerCredentials)?;
        // Still root in effect, but out of reach of a command that runs as root without capabilities.
        setresuid(NO_ACCOUNT, Uid::from_raw(0), NO_ACCOUNT).context("cannot change the real uid")?;

        let null = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null).and_then(|()| dup2_stdout(&null)).and_then(|()| dup2_stderr(&socket))?;
        connected.write_all(&[0])?;
        Ok(Self { socket, credentials })
    }

    /// The caller sends nothing more until it has an answer, so the buffer takes no later message.
    pub fn terms(&self) -> Result<Terms> {
        let mut line = String::new();
        BufReader::new((&self.socket).take(TERMS_BYTES_MAX)).read_line(&mut line)?;
        serde_json::from_str(&line)
            .context("vpnw sent no terms; install vpnw and vpnw-ledgerd of one release")
    }

    pub fn uid(&self) -> u32 {
        self.credentials.uid()
    }

    /// The process to guard, if it is the caller's own child.
    pub fn command(&self, request: &Request) -> Result<Process> {
        let command = Process::new(request.pid)?;
        let status = command.status()?;
        ensure!(
            status.ppid == self.credentials.pid()
                && status.euid == self.uid()
                && [0, request.uid].contains(&self.uid()),
            "process {} is not the caller's own child",
            request.pid
        );
        Ok(command)
    }
}
