//! Passes the input to a recorder as it is, and its replies back.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use ledger_core::door::Kind;
use ledger_core::layout::{self, GUARD_SOCKET_PREFIX, SOCKET_VARIABLE};
use serde::Deserialize;

use super::{Input, Replies, each_chunk};

/// Follows the input. Its refusal shows that every line before it has been answered.
const LAST_LINE: &[u8] = b"\nnull\n";

#[derive(Deserialize)]
struct Refusal {
    error: String,
    line: Option<u64>,
}

pub fn append(given: Option<&Path>, kind: Kind, input: Input, replies: &mut Replies) -> Result<()> {
    let path = given.map_or_else(find, |path| Ok(path.to_owned()))?;
    let socket = UnixStream::connect(&path).with_context(|| {
        format!("no recorder answers at {}; start one, or write a book with --book", path.display())
    })?;
    // The number of `LAST_LINE`, or why the input could not be read.
    let end = Arc::new(OnceLock::new());
    let (sending, told) = (socket.try_clone()?, end.clone());
    thread::spawn(move || send(sending, kind, input, &told));

    let (mut socket, mut reply, mut answered) =
        (BufReader::with_capacity(64 << 10, socket), Vec::new(), 0u64);
    while socket.read_until(b'\n', &mut reply).is_ok() && reply.ends_with(b"\n") {
        if !reply.starts_with(br#"{"run":"#) {
            let Refusal { error, line } = serde_json::from_slice(&reply)
                .ok()
                .with_context(|| format!("{} is not a recorder's socket", path.display()))?;
            match line {
                Some(line) if end.get() == Some(&Ok(line)) => return Ok(()),
                Some(line) => replies.refuse(line, &error),
                None => bail!(error),
            }
        }
        replies.print(&reply)?;
        if socket.buffer().is_empty() {
            replies.flush()?;
        }
        reply.clear();
        answered += 1;
    }
    match end.get() {
        Some(Err(unreadable)) => bail!("{unreadable}"),
        _ => {
            bail!("the recorder hung up after {answered} replies; send the other lines again, with their ids")
        }
    }
}

fn send(mut socket: UnixStream, kind: Kind, input: Input, end: &OnceLock<Result<u64, String>>) {
    // A write fails only if the recorder has hung up, which the reading side then tells.
    let _ = writeln!(socket, "{}", kind.only());
    let mut lines = 1;
    let read = each_chunk(input, |chunk| {
        lines += chunk.iter().filter(|&&byte| byte == b'\n').count() as u64;
        socket.write_all(chunk).ok()
    });
    if end.get_or_init(|| read.map(|()| lines + 1).map_err(|error| format!("{error:#}"))).is_ok() {
        let _ = socket.write_all(LAST_LINE);
    }
    let _ = socket.shutdown(Shutdown::Write);
}

fn find() -> Result<PathBuf> {
    if let Some(path) = env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty()) {
        return Ok(path.into());
    }
    let folder = layout::runtime_dir();
    let is_door = |file: &fs::DirEntry| {
        file.file_type().is_ok_and(|kind| kind.is_socket())
            && !file.file_name().to_string_lossy().starts_with(GUARD_SOCKET_PREFIX)
    };
    let doors: Vec<_> = fs::read_dir(&folder).into_iter().flatten().flatten().filter(is_door).collect();
    match &doors[..] {
        [only] => Ok(only.path()),
        [] => bail!(
            "no recorder has a socket in {}; give --socket, or write a book with --book",
            folder.display()
        ),
        _ => bail!("several recorders have a socket in {}; give one with --socket", folder.display()),
    }
}
