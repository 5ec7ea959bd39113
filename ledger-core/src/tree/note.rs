//! C2SP signed notes with Ed25519 signatures.
//!
//! ```text
//! note   = TEXT "\n" ("— " NAME " " base64(key id || signature of TEXT) "\n")+
//! key id = the first 4 bytes of SHA-256(NAME || "\n" || 0x01 || public key)
//! ```

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::key::{Signature, SigningKey};
use crate::{ParseError, PublicKey};

const ED25519: u8 = 1;
const SIGNATURES_MAX: usize = 100;
const SIGNATURE_PREFIX: &str = "\u{2014} ";

fn key_id(name: &str, key: &PublicKey) -> [u8; 4] {
    let hash = Sha256::new().chain_update(name).chain_update([b'\n', ED25519]).chain_update(key.as_bytes());
    *hash.finalize().first_chunk().expect("a hash is longer than an id")
}

/// A key as other tools for signed notes take it.
pub fn verifier_key(name: &str, key: &PublicKey) -> String {
    let typed = BASE64_STANDARD.encode([&[ED25519], &key.as_bytes()[..]].concat());
    format!("{name}+{}+{typed}", const_hex::encode(key_id(name, key)))
}

/// `text` must end in a newline.
pub fn sign(text: &str, name: &str, key: &SigningKey) -> String {
    let signature = [&key_id(name, &key.public())[..], &key.sign(text.as_bytes()).to_bytes()].concat();
    format!("{text}\n{SIGNATURE_PREFIX}{name} {}\n", BASE64_STANDARD.encode(signature))
}

/// A note whose signatures have not been checked.
pub struct Note<'a> {
    pub text: &'a str,
    /// Each key's name, with its id and signature.
    pub signatures: Vec<(&'a str, Vec<u8>)>,
}

impl<'a> Note<'a> {
    pub fn parse(note: &'a str) -> Result<Self, ParseError> {
        let signature = |line: &'a str| {
            let (name, bytes) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
            let is_name = !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace());
            Some((name, BASE64_STANDARD.decode(bytes).ok().filter(|bytes| is_name && bytes.len() > 4)?))
        };
        let parse = || {
            let (text, rest) = note.split_at(note.rfind("\n\n")? + 1);
            let lines = rest[1..].strip_suffix('\n')?.split('\n').take(SIGNATURES_MAX + 1);
            let signatures: Vec<_> = lines.map(signature).collect::<Option<_>>()?;
            let plain = note.bytes().all(|byte| byte >= b' ' || byte == b'\n');
            (plain && signatures.len() <= SIGNATURES_MAX).then_some(Self { text, signatures })
        };
        parse().ok_or(ParseError("a signed note: text, an empty line, and lines of signatures"))
    }

    /// Whether `key` has signed under `name`, with no line in its name that fails.
    pub fn is_signed_by(&self, name: &str, key: &PublicKey) -> bool {
        let id = key_id(name, key);
        let named = self.signatures.iter().filter(|(signer, _)| *signer == name);
        let mut ours = named.filter_map(|(_, bytes)| bytes.strip_prefix(&id)).peekable();
        let verifies = |signature| key.verifies(self.text.as_bytes(), &Signature::from_bytes(signature));
        ours.peek().is_some() && ours.all(|bytes| bytes.try_into().is_ok_and(verifies))
    }
}
