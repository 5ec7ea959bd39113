//! One ledger file from its making to its end line.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::Serialize;
use serde_json::Value;

use super::output::{Output, lock};
use super::sealer::{Batch, Sealer};
use super::trace::TraceWriter;
use super::{Options, StoreError, draft_name};
use crate::book::{Ending, Join, Opening};
use crate::event::{Event, Gap, RUN_END, RUN_START, Totals};
use crate::folder::Folder;
use crate::key::SigningKey;
use crate::{Hash, Position, RunId};

/// What a new file needs besides the store's options.
pub(super) struct Plan {
    pub name: String,
    pub run: RunId,
    pub key: Option<SigningKey>,
    pub opening: Opening,
    pub gap: Option<Gap>,
}

pub(super) struct Segment {
    pub name: String,
    pub opening: Opening,
    pub sealer: Sealer,
    pub output: Arc<Output>,
    pub totals: Totals,
    pub began: Instant,
    /// The length up to which a sync has been asked for.
    pub requested_bytes: u64,
    /// The trace's share of the opening, which waits until the file's name is durable.
    unpublished: Vec<u8>,
}

impl Segment {
    /// Writes the header, `run.start` and a checkpoint over it under a draft name, syncs, and names the file.
    /// So every segment that has a name says, signed, where it belongs. [`Self::publish`] must follow.
    pub fn create(
        folder: &dyn Folder,
        options: &Options,
        trace: Option<&Arc<Mutex<TraceWriter>>>,
        Plan { name, run, key, mut opening, gap }: Plan,
    ) -> Result<Self, StoreError> {
        opening.handovers = key.as_ref().map(|key| key.handovers().to_vec()).unwrap_or_default();
        let mut fields = options.start.clone();
        fields.retain(|field, _| !["book", "previous", "removed", "handovers"].contains(&field.as_str()));
        if let Value::Object(own) = serde_json::to_value(&opening)? {
            fields.extend(own);
        }
        let mut sealer = Sealer::new(run, key, options.checkpoint_every, trace.is_some());
        sealer.event(&Event::now(RUN_START, fields))?;
        if let Some(gap) = gap {
            sealer.gap(&gap)?;
        }
        sealer.checkpoint();
        let Batch { ledger, trace: unpublished, mark } = sealer.take(Batch::default());

        let (path, draft) = (folder.path().join(&name), draft_name(run.as_str()));
        let write = || {
            let file = folder.create(&draft)?;
            file.append(&ledger)?;
            file.sync()?;
            folder.rename(&draft, &name).map(|()| file)
        };
        let file = write().map_err(|cause| {
            let _ = folder.remove(&draft);
            match cause.kind() {
                ErrorKind::AlreadyExists => StoreError::Exists(path.clone()),
                _ => StoreError::Io { path: path.clone(), cause },
            }
        })?;
        let output = Arc::new(Output::new(path, run, file, trace.cloned(), mark));
        let (totals, began) = (Totals::default(), Instant::now());
        Ok(Self { name, opening, sealer, output, totals, began, requested_bytes: mark.bytes, unpublished })
    }

    /// Makes the file's name durable, and only then lets the trace know of it.
    pub fn publish(
        &mut self,
        folder: &dyn Folder,
        trace: Option<&Arc<Mutex<TraceWriter>>>,
    ) -> Result<(), StoreError> {
        folder.sync().map_err(StoreError::at(folder.path()))?;
        if let Some(mut trace) = trace.map(|trace| lock(trace)) {
            trace.rotate();
            trace.write(&std::mem::take(&mut self.unpublished));
        }
        Ok(())
    }

    /// Queues what is sealed, and returns the length that the file will then have.
    pub fn queue(&mut self) -> u64 {
        if self.sealer.has_lines() {
            self.output.queue(|spare| self.sealer.take(spare));
        }
        self.sealer.bytes()
    }

    pub fn sync(&mut self) -> Result<Position, StoreError> {
        self.requested_bytes = self.queue();
        self.output.sync(self.requested_bytes)
    }

    pub fn end(&mut self, code: Option<i32>) -> Result<Hash, StoreError> {
        #[derive(Serialize)]
        struct RunEnd {
            #[serde(flatten)]
            totals: Totals,
            #[serde(skip_serializing_if = "Option::is_none")]
            code: Option<i32>,
        }
        self.sealer.event(&Event::now(RUN_END, RunEnd { totals: self.totals, code }))?;
        let last = self.sealer.checkpoint_without_copy();
        // Pages reach the disk in any order. A hole before an end line would look like an edit.
        self.sync()?;
        self.sealer.end(last);
        self.sync()?;
        self.output.close();
        Ok(self.output.durable().head)
    }

    /// Stops all writing, and describes the file for its successor. Nothing past the durable part counts.
    pub fn join(&self) -> Join {
        let mark = self.output.stop();
        Join {
            run: self.sealer.run,
            ending: if mark.ended { Ending::Clean } else { Ending::Torn },
            entries: mark.entries,
            head: mark.head,
            good_bytes: mark.bytes,
            bytes: mark.bytes,
            span: mark.span,
        }
    }
}
