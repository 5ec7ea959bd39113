//! Canonical JSON, RFC 8785: no spaces, keys in the order of their UTF-16 code units, numbers as ECMAScript
//! prints a double.

use sha2::{Digest, Sha256};

use super::{Json, JsonError, excerpt};
use crate::Hash;

/// What to do with a number whose canonical form has another value, such as 9007199254740993.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbers {
    /// As the RFC does. Two different documents can then share a hash.
    Round,
    Refuse,
}

impl Json<'_> {
    pub fn canonical(mut self, numbers: Numbers) -> Result<Vec<u8>, JsonError> {
        let mut buffer = ryu_js::Buffer::new();
        let mut number = |given: &str, out: &mut Vec<u8>| {
            let value = given.parse::<f64>().ok().filter(|value| value.is_finite());
            let shortest = buffer.format_finite(value.ok_or_else(|| JsonError::TooLarge(excerpt(given)))?);
            // Both round to the same double, so equal digits cannot differ by a power of ten.
            if numbers == Numbers::Refuse && shortest != given && significant(shortest) != significant(given)
            {
                return Err(JsonError::Rounded { given: excerpt(given), rounded: shortest.to_owned() });
            }
            out.extend_from_slice(shortest.as_bytes());
            Ok(())
        };
        let mut out = Vec::new();
        self.sort_keys();
        self.write_with(&mut number, &mut out)?;
        Ok(out)
    }

    /// SHA-256 of the canonical form, which no document of another value has.
    pub fn canonical_hash(self) -> Result<Hash, JsonError> {
        Ok(Hash(Sha256::digest(self.canonical(Numbers::Refuse)?).into()))
    }

    pub(crate) fn sort_keys(&mut self) {
        match self {
            Self::Array(items) => items.iter_mut().for_each(Self::sort_keys),
            Self::Object(members) => {
                members.sort_unstable_by(|(a, _), (b, _)| match a.is_ascii() || b.is_ascii() {
                    true => a.cmp(b),
                    false => a.encode_utf16().cmp(b.encode_utf16()),
                });
                members.iter_mut().for_each(|(_, value)| value.sort_keys());
            }
            _ => {}
        }
    }
}

/// A number's digits, without the zeros at either end.
fn significant(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
