//! What is known of common programs' command lines.

const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "zsh", "ksh", "fish"];
const INTERPRETERS: &[&str] =
    &["python", "pypy", "node", "nodejs", "deno", "bun", "ruby", "perl", "php", "lua"];
const SCRIPT_ENDINGS: &[&str] = &["py", "js", "mjs", "cjs", "ts", "sh", "bash", "rb", "pl", "php", "lua"];

/// Programs whose bare arguments name hosts.
#[rustfmt::skip]
const NETWORK_CLIENTS: &[&str] = &[
    "curl", "wget", "ssh", "sftp", "ping", "dig", "host", "nslookup", "nc", "ncat", "telnet", "traceroute",
];

/// Names that a link or a multi-call binary gives to a file that is called something else.
const ALIASES: &[&str] =
    &["sh", "awk", "cc", "c++", "vi", "editor", "pager", "nc", "node", "python", "cargo", "rustc"];

#[rustfmt::skip]
const SUBCOMMANDS: &[&str] = &[
    "add", "api", "apply", "auth", "build", "check", "checkout", "ci", "clone", "commit", "compose", "config", "copy",
    "cp", "create", "delete", "deploy", "describe", "diff", "download", "exec", "fetch", "get", "init", "install",
    "list", "log", "login", "logout", "logs", "ls", "ls-remote", "merge", "publish", "pull", "push", "rebase",
    "remote", "remove", "restart", "rm", "run", "s3", "send", "serve", "set", "show", "start", "status", "stop",
    "submodule", "sync", "test", "uninstall", "update", "upgrade", "upload",
];

/// A program, known by its file's name without version or variant: `python3.12` is `python`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Program<'a>(&'a str);

impl<'a> Program<'a> {
    pub fn at(path: &'a str) -> Self {
        let stem = file_name(path).split('.').next().unwrap_or_default();
        Self(stem.trim_end_matches(|c: char| c.is_ascii_digit()))
    }

    pub fn is_interpreter(self) -> bool {
        SHELLS.contains(&self.0) || INTERPRETERS.contains(&self.0)
    }

    pub fn is_network_client(self) -> bool {
        NETWORK_CLIENTS.contains(&self.0)
    }

    /// Whether this short option is known to take no secret, so that a path or more options may follow it.
    pub fn is_harmless_flag(self, letter: char) -> bool {
        let letters = match self.0 {
            "curl" => "sSfLkvIiOgGN46",
            "wget" => "qcv46",
            "ssh" | "scp" | "sftp" => "vqtTNnrCA46",
            "nc" | "ncat" => "uvzlnNk46",
            "tar" => "cxtzjJvp",
            "ls" | "cp" | "mv" | "rm" | "mkdir" | "ln" | "rsync" => "alhtrRfpsvzdP",
            "python" | "pypy" => "uBIEsSO",
            shell if SHELLS.contains(&shell) => "eilux",
            _ => "",
        };
        letters.contains(letter)
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `name` is a usual way to call the file at `exe`.
pub(super) fn is_name_of(exe: &str, name: &str) -> bool {
    let version = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || c == '.');
    let file = file_name(exe);
    ALIASES.contains(&name)
        || file.strip_prefix(name).is_some_and(version)
        || name.strip_prefix(file).is_some_and(|rest| rest.len() <= 2 && version(rest))
}

pub(super) fn is_subcommand(word: &str) -> bool {
    SUBCOMMANDS.contains(&word)
}

pub(super) fn has_script_ending(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| SCRIPT_ENDINGS.contains(&ending))
}
