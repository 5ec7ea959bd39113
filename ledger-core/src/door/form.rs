//! Moves the keys that a caller gave into the fields to store, checking and redacting each.

use crate::json::{Json, Member, excerpt};
use crate::redact::Rules;

/// The longest `who`, `id`, `wallet` or other name.
const NAME_BYTES_MAX: usize = 1024;

pub(super) struct Form<'a, 'r> {
    given: Vec<Member<'a>>,
    stored: Vec<Member<'a>>,
    redacted: Vec<Json<'a>>,
    rules: &'r Rules,
}

impl<'a, 'r> Form<'a, 'r> {
    /// Refuses any key but the `known` ones, so that no caller sets a field of the store's or of a probe's.
    pub fn new(given: Vec<Member<'a>>, known: &[&str], rules: &'r Rules) -> Result<Self, String> {
        if let Some((key, _)) = given.iter().find(|(key, _)| !known.contains(&&**key)) {
            return Err(format!("unknown key {:?}; the keys are {}", excerpt(key), known.join(", ")));
        }
        Ok(Self { given, stored: Vec::with_capacity(known.len()), redacted: Vec::new(), rules })
    }

    /// A key that is left out is null.
    pub fn take(&mut self, key: &str) -> Json<'a> {
        let found = self.given.iter_mut().find(|(name, _)| name == key);
        found.map(|(_, value)| std::mem::take(value)).unwrap_or_default()
    }

    /// A string or null. A number is taken for its digits.
    pub fn take_text(&mut self, key: &str) -> Result<Json<'a>, String> {
        match self.take(key) {
            Json::Number(digits) => Ok(Json::String(digits.into())),
            text @ (Json::Null | Json::String(_)) => Ok(text),
            _ => Err(format!("`{key}` must be a string")),
        }
    }

    /// Stores a short string, unless it is left out.
    pub fn name(&mut self, key: &'static str) -> Result<(), String> {
        match self.take_text(key)? {
            Json::String(text) if text.len() > NAME_BYTES_MAX => {
                return Err(format!("`{key}` is longer than {NAME_BYTES_MAX} bytes; shorten it"));
            }
            Json::String(text) if !text.is_empty() => self.store(key, Json::String(text)),
            _ => {}
        }
        Ok(())
    }

    /// The same for a name that tells one record from another, which a marker could not.
    pub fn identifier(&mut self, key: &'static str) -> Result<(), String> {
        let redacted = self.redacted.len();
        self.name(key)?;
        if self.redacted.len() > redacted {
            return Err(format!("`{key}` holds what looks like a secret, and cannot be stored; use another"));
        }
        Ok(())
    }

    pub fn require(&self, keys: &[&str]) -> Result<(), String> {
        match keys.iter().find(|key| !self.stored.iter().any(|(stored, _)| stored == *key)) {
            Some(key) => Err(format!("`{key}` is missing or empty; give {}", keys.join(" and "))),
            None => Ok(()),
        }
    }

    pub fn store(&mut self, key: &'static str, mut value: Json<'a>) {
        if self.rules.redact(key, &mut value) {
            self.redacted.push(Json::String(key.into()));
        }
        self.store_as_given(key, value);
    }

    pub fn store_as_given(&mut self, key: &'static str, value: Json<'a>) {
        self.stored.push((key.into(), value));
    }

    pub fn finish(mut self) -> Json<'a> {
        if !self.redacted.is_empty() {
            self.stored.push(("redacted".into(), Json::Array(self.redacted)));
        }
        Json::Object(self.stored)
    }
}
