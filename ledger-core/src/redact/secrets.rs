//! What marks a secret in any source: the name that it goes by, or its shape.

/// How issuers start their credentials, and the least length of a whole one.
#[rustfmt::skip]
const PREFIXES: &[(&str, usize)] = &[
    ("sk-", 16), ("sk_", 16), ("rk_", 16), ("whsec_", 16), ("gsk_", 20), ("xai-", 20), ("hf_", 20),
    ("ghp_", 16), ("gho_", 16), ("ghu_", 16), ("ghs_", 16), ("ghr_", 16), ("github_pat_", 20), ("glpat-", 16),
    ("xoxb-", 16), ("xoxp-", 16), ("xoxa-", 16), ("xapp-", 16), ("npm_", 30), ("pypi-", 30), ("dop_v1_", 20),
    ("AKIA", 20), ("ASIA", 20), ("AIza", 30), ("ya29.", 20), ("hvs.", 20), ("SG.", 30), ("eyJ", 20),
    ("AGE-SECRET-KEY-", 20),
];

#[rustfmt::skip]
const SECRET_NAMES: &[&str] = &[
    "pass", "pwd", "secret", "token", "key", "auth", "cred", "bearer", "cookie", "session", "private", "mnemonic",
    "seed", "signature", "salt", "jwt", "otp", "dsn", "header", "user", "login",
];

/// Too short to look for inside other words.
const SECRET_WORDS: &[&str] = &["pw", "pin", "pat", "psk", "sig", "code"];

#[rustfmt::skip]
const PROMPT_NAMES: &[&str] = &[
    "prompt", "message", "instruction", "system", "query", "question", "task", "goal", "text", "content", "body",
    "print", "command", "eval",
];

/// The rule that removes a value going by this name, if any does.
pub(super) fn rule_for_name(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let holds = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    if holds(SECRET_NAMES) || words.any(|word| SECRET_WORDS.contains(&word)) {
        Some("secret")
    } else {
        holds(PROMPT_NAMES).then_some("prompt")
    }
}

/// Whether a credential of a known issuer starts at any word boundary of `text`.
pub(super) fn holds_known_shape(text: &str) -> bool {
    let mut tokens = text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '.'));
    text.contains("PRIVATE KEY")
        || tokens.any(|token| {
            let after_marks = token.match_indices(['-', '_', '.']).map(|(at, _)| &token[at + 1..]);
            std::iter::once(token).chain(after_marks).any(|tail| {
                PREFIXES.iter().any(|&(prefix, least)| tail.len() >= least && tail.starts_with(prefix))
            })
        })
}

/// Whether `text` has a long run of letters and digits that no one would type as a name.
pub(super) fn looks_generated(text: &str) -> bool {
    const RUN_BYTES_MIN: usize = 16;
    const WORD_BYTES_MAX: usize = 30;
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| run.len() >= RUN_BYTES_MIN).any(|run| {
        let changes = run.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
        let has_digit = run.bytes().any(|byte| byte.is_ascii_digit());
        run.len() > WORD_BYTES_MAX || changes * 3 > run.len() || has_digit && changes != 1
    })
}
