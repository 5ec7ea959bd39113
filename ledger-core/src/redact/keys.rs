//! What the name of a key in a member's row says of its value.

/// Only the end of a longer name is looked at.
pub(super) const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Secret,
    Prompt,
    /// `token`, `key`, `seed`: a credential in one program; a currency or a count in the next.
    Doubtful,
    /// Its hashes and signatures are no private keys.
    Public,
    Ordinary,
}

/// These mark a secret at the start or end of any word, and across words: `dbpassword`, `X-Api-Key`.
#[rustfmt::skip]
const SECRET_PARTS: &[&str] = &[
    "password", "passwd", "passphrase", "passcode", "secret", "credential", "authorization", "cookie", "bearer",
    "mnemonic", "seedphrase", "seedword", "recoveryphrase", "keypair", "keystore", "apikey", "privatekey", "privkey",
    "accesskey", "signingkey", "accesstoken", "refreshtoken", "apitoken", "authtoken", "sessiontoken", "sessionid",
    "connectionstring", "cardnumber",
];

const SECRET_PART_BYTES_MIN: usize = "secret".len();

pub(super) fn meaning(name: &str) -> Meaning {
    let name = &name.as_bytes()[name.len().saturating_sub(NAME_BYTES_MAX)..];
    // The letters in lower case, and a bit for each place at which a word starts or ends.
    let (mut letters, mut len, mut edges, mut before) = ([0; NAME_BYTES_MAX], 0, 0u128, b' ');
    for (at, &byte) in name.iter().enumerate() {
        if byte.is_ascii_alphabetic() {
            let opens_word = name.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            let is_hump = byte.is_ascii_uppercase() && (before.is_ascii_lowercase() || opens_word);
            edges |= u128::from(is_hump || !before.is_ascii_alphabetic()) << len;
            letters[len] = byte.to_ascii_lowercase();
            len += 1;
        }
        before = byte;
    }
    let letters = &letters[..len];
    let (mut start, mut last, mut earlier) = (0, Meaning::Ordinary, Meaning::Ordinary);
    for end in (1..=len).filter(|&end| end == len || edges >> end & 1 == 1) {
        let (from_word, to_word) = (&letters[start..], &letters[..end]);
        let to_word = to_word.strip_suffix(b"s").unwrap_or(to_word);
        let marks = |part: &[u8]| {
            from_word[0] == part[0] && from_word.starts_with(part)
                || to_word.last() == part.last() && to_word.ends_with(part)
        };
        let word = word_meaning(&letters[start..end]);
        if word == Meaning::Secret
            || len >= SECRET_PART_BYTES_MIN && SECRET_PARTS.iter().any(|part| marks(part.as_bytes()))
        {
            return Meaning::Secret;
        }
        if last == Meaning::Doubtful || from_word.starts_with(b"prompt") {
            earlier = if last == Meaning::Doubtful { last } else { Meaning::Prompt };
        }
        (start, last) = (end, word);
    }
    let ends = |ends: &[&str]| ends.iter().any(|end| letters.ends_with(end.as_bytes()));
    match last {
        Meaning::Doubtful if ends(&["publickey", "publickeys", "pubkey", "pubkeys"]) => Meaning::Public,
        Meaning::Doubtful if ends(&["idempotencykey", "cachekey", "partitionkey", "sortkey"]) => {
            Meaning::Ordinary
        }
        Meaning::Public if letters.starts_with(b"priv") => Meaning::Doubtful,
        Meaning::Ordinary => earlier,
        _ => last,
    }
}

#[rustfmt::skip]
fn word_meaning(word: &[u8]) -> Meaning {
    match word {
        b"pass" | b"pwd" | b"pw" | b"pin" | b"otp" | b"totp" | b"psk" | b"jwt" | b"dsn" | b"auth" | b"sk" | b"wif"
        | b"xprv" | b"cvv" | b"cvc" | b"cred" | b"creds" => Meaning::Secret,

        b"message" | b"messages" | b"instruction" | b"instructions" | b"completion" | b"completions" | b"system"
        | b"content" | b"contents" | b"conversation" | b"transcript" | b"chat" | b"query" | b"question" | b"answer"
        | b"text" | b"body" | b"thinking" => Meaning::Prompt,
        _ if word.ends_with(b"prompt") || word.ends_with(b"prompts") => Meaning::Prompt,

        b"tx" | b"txs" | b"txid" | b"txhash" | b"txn" | b"transaction" | b"transactions" | b"wallet" | b"wallets"
        | b"hash" | b"hashes" | b"blockhash" | b"digest" | b"sha" | b"checksum" | b"fingerprint" | b"commit"
        | b"signature" | b"signatures" | b"sig" | b"address" | b"addresses" | b"addr" | b"payee" | b"payer"
        | b"recipient" | b"mint" | b"pool" | b"vault" | b"market" | b"pubkey" | b"id" | b"ids" | b"run" | b"chain"
        | b"pcr" | b"symbol" => Meaning::Public,

        b"tokens" | b"keys" | b"seed" | b"seeds" | b"session" | b"private" | b"priv" | b"entropy" => Meaning::Doubtful,
        _ if word.ends_with(b"token") || word.ends_with(b"key") => Meaning::Doubtful,
        _ => Meaning::Ordinary,
    }
}
