//! What follows from a sync in a signed book: the newest checkpoint is published, and a sealing key that has
//! durably handed over is erased.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use zeroize::Zeroizing;

use super::grower::Standing;
use super::output::lock;
use super::{StoreError, draft_name};
use crate::RunId;
use crate::book::CHECKPOINT;
use crate::folder::Folder;
use crate::key::SigningKey;
use crate::sealing::{DatedKey, SealingKey};
use crate::tree::Checkpoint;

const KEY_PREFIX: &str = ".sealing-key.";
const KEY_FILE_BYTES_MAX: usize = 64 << 10;

pub(super) struct Notary {
    pub folder: Arc<dyn Folder>,
    pub book: RunId,
    pub key: SigningKey,
    pub warnings: Arc<Mutex<Vec<String>>>,
    /// The sealing key known to be the only one on disk.
    pub kept: Option<DatedKey>,
    pub failing: bool,
}

impl Notary {
    /// `durable` must be on disk. A failure never stops the record: it is a warning, and the next call tries again.
    pub fn attest(&mut self, durable: &Standing, last: bool) {
        let erased = durable.sealing.as_deref().map_or(Ok(()), |key| self.keep(key));
        let published = self.publish(&Checkpoint::sign(self.book, &durable.tree, &self.key), last);
        let failure = erased
            .map_err(|error| ("erase the old sealing key", error))
            .and(published.map_err(|error| ("publish the checkpoint", error)));
        if let (Err((what, error)), false) = (&failure, self.failing) {
            let book = self.folder.path().display();
            lock(&self.warnings).push(format!("cannot {what} of {book}: {error}; the ledger goes on"));
        }
        self.failing = failure.is_err();
    }

    fn keep(&mut self, key: &SealingKey) -> io::Result<()> {
        if self.kept != Some(key.public()) {
            keep_only(&*self.folder, key)?;
            self.kept = Some(key.public());
        }
        Ok(())
    }

    /// Only the last checkpoint is synced. Any other that power loss takes, the next writer makes anew.
    fn publish(&self, checkpoint: &Checkpoint, last: bool) -> io::Result<()> {
        let (folder, draft) = (&*self.folder, draft_name(CHECKPOINT));
        let write = || {
            let file = folder.create(&draft)?;
            file.append(checkpoint.note().as_bytes())?;
            if last {
                file.sync()?;
            }
            folder.replace(&draft, CHECKPOINT)?;
            if last { folder.sync() } else { Ok(()) }
        };
        write().inspect_err(|_| drop(folder.remove(&draft)))
    }
}

fn key_files(folder: &dyn Folder) -> io::Result<Vec<String>> {
    Ok(folder.list()?.into_iter().filter(|name| name.starts_with(KEY_PREFIX)).collect())
}

/// Makes `key` durable, and only then erases every other.
pub(super) fn keep_only(folder: &dyn Folder, key: &SealingKey) -> io::Result<()> {
    let DatedKey { epoch, key: public } = key.public();
    let name = format!("{KEY_PREFIX}{epoch:012}.{}", const_hex::encode(&public.as_bytes()[..8]));
    let (ours, others): (Vec<_>, Vec<_>) = key_files(folder)?.into_iter().partition(|file| *file == name);
    if ours.is_empty() {
        let (draft, mut text) = (draft_name("key"), Zeroizing::new(Vec::with_capacity(KEY_FILE_BYTES_MAX)));
        serde_json::to_writer(&mut *text, key)?;
        let write = || {
            let file = folder.create_secret(&draft)?;
            file.append(&text)?;
            file.sync()?;
            folder.rename(&draft, &name)
        };
        write().inspect_err(|_| drop(folder.erase(&draft)))?;
    } else if others.is_empty() {
        return Ok(());
    }
    folder.sync()?;
    others.iter().try_for_each(|file| folder.erase(file))
}

/// The key to go on with, in the chain from `first` that the book last handed over to `epoch`.
/// `None` if its secret is lost.
pub(super) fn find_key(
    folder: &dyn Folder,
    first: DatedKey,
    epoch: u64,
) -> Result<Option<SealingKey>, StoreError> {
    for name in key_files(folder).map_err(StoreError::at(folder.path()))?.iter().rev() {
        let mut text = Zeroizing::new(Vec::with_capacity(KEY_FILE_BYTES_MAX));
        let read =
            folder.open(name).and_then(|file| file.take(KEY_FILE_BYTES_MAX as u64).read_to_end(&mut text));
        read.map_err(StoreError::at(&folder.path().join(name)))?;
        // A crash can leave the file behind the book. A file that is ahead shows that the book was cut.
        let key = serde_json::from_slice::<SealingKey>(&text).ok().filter(|key| key.lineage.first == first);
        if let Some(key) = key.and_then(|key| key.at(epoch.max(key.public().epoch))) {
            return Ok(Some(key));
        }
    }
    Ok(None)
}
