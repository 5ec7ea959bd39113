//! Decides whether the keys that signed a ledger or book are ones that the verifier trusts.

use std::path::{Path, PathBuf};

use crate::key::{Handover, PublicKey};

pub(super) struct Trust {
    /// The verifier's keys, and those that they were seen to hand over to.
    trusted: Vec<PublicKey>,
    /// Each key not trusted so far, with the first file that it signed. `None` stands for no signature.
    pub doubtful: Vec<(Option<PublicKey>, PathBuf)>,
    /// The latest file's key.
    pub latest: Option<PublicKey>,
}

impl Trust {
    pub fn new(trusted: &[PublicKey]) -> Self {
        Self { trusted: trusted.to_vec(), doubtful: Vec::new(), latest: None }
    }

    /// Takes each file in order, with its header's key and the hand-overs in its `run.start`.
    pub fn see(&mut self, file: &Path, key: Option<PublicKey>, handovers: &[Handover]) {
        let known = key.is_some() && key == self.latest;
        self.latest = key;
        if known {
            return;
        }
        let ancestors = key.map(|key| Handover::ancestors(handovers, key)).unwrap_or_default();
        match key.filter(|key| std::iter::once(key).chain(&ancestors).any(|key| self.trusted.contains(key))) {
            Some(key) => {
                self.trusted.push(key);
                // A trusted segment names its key's forerunners, and holds the hash of what they signed.
                self.doubtful
                    .retain(|(doubted, _)| doubted.is_none_or(|doubted| !ancestors.contains(&doubted)));
            }
            None if self.doubtful.iter().any(|(doubted, _)| *doubted == key) => {}
            None => self.doubtful.push((key, file.to_owned())),
        }
    }
}
