//! Wall-clock time as events carry it: RFC 3339 in UTC with nine decimals.

use std::fmt;
use std::io::Write;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Nanoseconds since 1970. Times outside the years 1678 to 2261 are clamped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    pub fn now() -> Self {
        jiff::Timestamp::now().into()
    }

    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    pub fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_nanosecond(self.0.into()).expect("jiff's range holds every i64 of nanoseconds")
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.9}", self.to_jiff())
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(Self::from)
    }
}

/// Writes timestamps as `Display` does, working out the calendar only when the second changes.
#[derive(Default)]
pub(crate) struct TimestampWriter {
    second: Option<i64>,
    text: [u8; 30],
}

impl TimestampWriter {
    pub fn write(&mut self, time: Timestamp, out: &mut Vec<u8>) {
        let second = Some(time.0.div_euclid(NANOS_PER_SECOND));
        if second != self.second {
            self.second = second;
            write!(&mut self.text[..], "{time}").expect("a timestamp is 30 bytes long");
        }
        out.extend_from_slice(&self.text[..20]);
        // The added leading 1 keeps the zeros in front.
        let padded = NANOS_PER_SECOND + time.0.rem_euclid(NANOS_PER_SECOND);
        out.extend_from_slice(&itoa::Buffer::new().format(padded).as_bytes()[1..]);
        out.push(b'Z');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_writer_agrees_with_display_and_parses_back() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut writer = TimestampWriter::default();
        for base in [0, i64::MIN + 2_000_000_000, i64::MAX - 2_000_000_000, rng.i64(..) / 2] {
            for _ in 0..500 {
                let time = Timestamp(base + rng.i64(-2_000_000_000..=2_000_000_000));
                let mut out = Vec::new();
                writer.write(time, &mut out);
                assert_eq!(String::from_utf8(out).unwrap(), time.to_string());
                assert_eq!(time.to_string().parse::<Timestamp>().unwrap(), time);
            }
        }
        assert_eq!(Timestamp(5).to_string(), "1970-01-01T00:00:00.000000005Z");
    }
}
