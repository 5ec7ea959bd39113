//! What a user adds to the built-in rules for members' rows: the `[redact]` table of the configuration.

use regex_lite::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Keys whose values are taken out.
    pub keys: Vec<KeyName>,
    /// Keys whose values are public, whatever their names or a likeness to a private key suggest.
    pub public: Vec<KeyName>,
    /// What is taken out of any string.
    pub patterns: Vec<Pattern>,
}

/// A key's name, whatever its case and punctuation: `cardNumber` is `card_number`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "String")]
pub struct KeyName(String);

impl KeyName {
    pub(super) fn matches(&self, key: &str) -> bool {
        squashed(key).eq(self.0.chars())
    }
}

impl From<String> for KeyName {
    fn from(name: String) -> Self {
        Self(squashed(&name).collect())
    }
}

fn squashed(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// A regular expression. Matching takes time in proportion to the text.
#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let regex = Regex::new(&String::deserialize(deserializer)?);
        regex.map(Self).map_err(|error| de::Error::custom(format!("this is no regular expression: {error}")))
    }
}
