//! The daemon's settings, from the command line and the TOML file. `docs/daemon.md` lists them.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use ledger_core::policy::{self, Policy};
use ledger_core::redact::{ArgsMode, Rules};
use ledger_core::settings_file::SettingsFile;
use serde::{Deserialize, Deserializer, de};

use crate::probes::OnOverflow;
use crate::recorder::Tuning;

const FILE_BYTES_MAX: u64 = 1 << 20;
const PERIODS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24);

/// What both the command line and the file can say.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The cgroup to record, with all below it: a slice or unit name, or a path
    #[arg(long)]
    pub cgroup: Option<String>,
    /// The book's folder [default: books/CGROUP in the state folder]
    #[arg(long, value_name = "DIR")]
    #[serde(default, deserialize_with = "path")]
    pub book: Option<PathBuf>,
    /// Where to copy events and checkpoints [default: trace.jsonl in the book]
    #[arg(long, value_name = "FILE")]
    #[serde(default, deserialize_with = "path")]
    pub trace: Option<PathBuf>,
    /// The socket on which members send rows [default: CGROUP.sock in /run/vpnw, or in $VPNW_RUNTIME_DIR]
    #[arg(long, value_name = "PATH")]
    #[serde(default, deserialize_with = "path")]
    pub socket: Option<PathBuf>,
    /// Where keys and books are kept [default: /var/lib/vpnw, or $VPNW_STATE_DIR]
    #[arg(long, value_name = "DIR")]
    #[serde(default, deserialize_with = "path")]
    pub state_dir: Option<PathBuf>,
    /// The signing key [default: the machine key, or the systemd credential `key`]
    #[arg(long, value_name = "FILE")]
    #[serde(default, deserialize_with = "path")]
    pub key: Option<PathBuf>,
    /// The group that may read the book [default: vpnw, if it exists]
    #[arg(long)]
    pub group: Option<String>,
    /// What happens to a new flow when there is no room to record it [default: refuse]
    #[arg(long, value_name = "WHAT")]
    pub on_overflow: Option<OnOverflow>,

    #[command(flatten)]
    #[serde(skip)]
    rules: policy::Options,

    #[arg(skip)]
    #[serde(default, rename = "policy", deserialize_with = "path")]
    policy_file: Option<PathBuf>,
    #[arg(skip)]
    args: Option<ArgsMode>,
    #[arg(skip)]
    #[serde(default)]
    redact: Rules,
    #[arg(skip)]
    heartbeat: Option<Period>,
    #[arg(skip)]
    trace_size: Option<Size>,
    #[arg(skip)]
    #[serde(default)]
    segment: Bounds,
    #[arg(skip)]
    #[serde(default)]
    retention: Bounds,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bounds {
    size: Option<Size>,
    age: Option<Period>,
}

#[derive(Clone, Copy, Debug)]
struct Size(u64);

#[derive(Clone, Copy, Debug)]
struct Period(Duration);

impl Config {
    /// These settings, with the file's where they are silent.
    pub fn over(&self, file: Option<&Path>) -> Result<Self> {
        let (given, file) = (self.clone(), file.map(Self::read).transpose()?.unwrap_or_default());
        Ok(Self {
            cgroup: given.cgroup.or(file.cgroup),
            book: given.book.or(file.book),
            trace: given.trace.or(file.trace),
            socket: given.socket.or(file.socket),
            state_dir: given.state_dir.or(file.state_dir),
            key: given.key.or(file.key),
            group: given.group.or(file.group),
            on_overflow: given.on_overflow.or(file.on_overflow),
            rules: policy::Options { policy: given.rules.policy.or(file.policy_file.clone()), ..given.rules },
            ..file
        })
    }

    /// The names of the settings that differ in `new` and cannot change while the recorder runs.
    pub fn needing_restart(&self, new: &Self) -> Vec<&'static str> {
        let differ = [
            ("cgroup", self.cgroup != new.cgroup),
            ("book", self.book != new.book),
            ("trace", self.trace != new.trace),
            ("socket", self.socket != new.socket),
            ("state_dir", self.state_dir != new.state_dir),
            ("key", self.key != new.key),
            ("group", self.group != new.group),
        ];
        differ.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }

    /// Reads the policy file anew.
    pub fn policy(&self) -> Result<Option<Arc<Policy>>> {
        Ok(self.rules.read()?.as_ref().map(Policy::compile).transpose()?.map(Arc::new))
    }

    /// All but the policy.
    pub fn tuning(&self) -> Tuning {
        let mut tuning = Tuning::default();
        tuning.on_overflow = self.on_overflow.unwrap_or_default();
        tuning.args = self.args.unwrap_or_default();
        tuning.redact = self.redact.clone();
        tuning.heartbeat = self.heartbeat.map_or(tuning.heartbeat, |period| period.0);
        let limits = &mut tuning.limits;
        limits.trace_bytes = self.trace_size.map_or(limits.trace_bytes, |size| size.0);
        limits.segment_bytes = self.segment.size.map_or(limits.segment_bytes, |size| size.0);
        limits.segment_age = self.segment.age.map_or(limits.segment_age, |period| period.0);
        limits.keep_bytes = self.retention.size.map(|size| size.0);
        limits.keep_age = self.retention.age.map(|period| period.0);
        tuning
    }

    fn read(path: &Path) -> Result<Self> {
        let mut config: Self = SettingsFile::read(path, FILE_BYTES_MAX)?.parse()?;
        // A file means the same wherever the recorder was started.
        let paths = [
            &mut config.book,
            &mut config.trace,
            &mut config.socket,
            &mut config.state_dir,
            &mut config.key,
            &mut config.policy_file,
        ];
        for named in paths.into_iter().flatten() {
            *named = path.with_file_name(&named);
        }
        Ok(config)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A bare number could mean any unit.
        let text = String::deserialize(deserializer).ok().filter(|text| text.contains(char::is_alphabetic));
        let size =
            text.and_then(|text| text.parse::<ByteSize>().ok()).filter(|size| *size >= ByteSize::kib(4));
        size.map(|size| Self(size.as_u64())).ok_or_else(|| {
            de::Error::custom(r#"give a size of 4 KiB or more with its unit, such as "64 MiB""#)
        })
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer).unwrap_or_default().to_lowercase();
        // Whoever means six months by "6m" would lose the book after six minutes.
        if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "m") {
            return Err(de::Error::custom(r#""m" could be minutes or months; write "min" or "months""#));
        }
        let period = humantime::parse_duration(&text).ok().filter(|period| PERIODS.contains(period));
        period.map(Self).ok_or_else(|| {
            de::Error::custom(r#"give a time from a second to 100 years, such as "12h" or "90 days""#)
        })
    }
}

fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().is_empty() || text.starts_with(['~', '$']) {
        return Err(de::Error::custom("give a path in full; `~` and variables are not expanded here"));
    }
    Ok(Some(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "on_overflow = \"count\"\n\n[segment]\nsize = \"1 MiB\"\n\n[retention]\nage = \"90 days\"\n";

    fn parse(text: String) -> Config {
        SettingsFile { path: PathBuf::new(), text }.parse().unwrap()
    }

    #[test]
    fn letter_case_and_line_ends_change_nothing() {
        for text in [CLEAN.replace("days", "Days"), format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"))] {
            let tuning = parse(text).tuning();
            assert_eq!((tuning.on_overflow, tuning.limits.segment_bytes), (OnOverflow::Count, 1 << 20));
            assert_eq!(tuning.limits.keep_age, Some(Duration::from_secs(90 * 24 * 60 * 60)));
            assert_eq!(tuning.limits.keep_bytes, None);
        }
    }

    #[test]
    fn the_packaged_file_shows_the_defaults() {
        let packaged = include_str!("../../systemd/ledgerd.toml");
        // Retention has no default to show.
        let (defaults, _) = packaged.split_once("\n[retention]").unwrap();
        let settings = defaults.lines().map(|line| line.strip_prefix('#').unwrap_or(line));
        let settings: Vec<_> = settings.filter(|line| !line.starts_with(' ')).collect();
        let config = parse(settings.join("\n"));
        assert!(config.heartbeat.is_some() && config.segment.age.is_some());
        assert_eq!(format!("{:?}", config.tuning()), format!("{:?}", Tuning::default()));
    }
}
