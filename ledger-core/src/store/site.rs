//! The place that a store writes to, and the planning of each new file there.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::grower::Standing;
use super::lease::Lease;
use super::output::lock;
use super::segment::{Plan, Segment};
use super::trace::TraceWriter;
use super::{BookOptions, Keys, Options, StoreError, Trace, notary, upkeep};
use crate::book::{Join, Opening, Place, Row, SEGMENT_SUFFIX, segment_name};
use crate::folder::Folder;
use crate::key::SigningKey;
use crate::sealing::SealingKey;
use crate::{RunId, Timestamp, layout};

/// What outlasts a segment.
pub(super) struct Site {
    pub folder: Arc<dyn Folder>,
    pub options: Options,
    pub trace: Option<Arc<Mutex<TraceWriter>>>,
    pub warnings: Arc<Mutex<Vec<String>>>,
    /// `None` for a single ledger.
    pub limits: Option<BookOptions>,
    pub lease: Arc<Mutex<Option<Lease>>>,
}

impl Site {
    pub fn new(
        folder: Arc<dyn Folder>,
        path: &Path,
        options: Options,
        limits: Option<BookOptions>,
    ) -> Result<Self, StoreError> {
        if !(1..=1_000_000).contains(&options.checkpoint_every) {
            return Err(StoreError::CheckpointInterval(options.checkpoint_every));
        }
        let warnings = Arc::<Mutex<Vec<String>>>::default();
        let trace_path = match &options.trace {
            Trace::Default => Some(layout::default_trace(path)),
            Trace::At(trace) if trace == path || trace.to_string_lossy().ends_with(SEGMENT_SUFFIX) => {
                return Err(StoreError::TraceIsLedger(trace.clone()));
            }
            Trace::At(trace) => Some(trace.clone()),
            Trace::Off => None,
        };
        let open = |trace: PathBuf| {
            let warnings = warnings.clone();
            let warn = Box::new(move |warning| lock(&warnings).push(warning));
            let writer =
                TraceWriter::open(trace.clone(), options.access, limits.map(|l| l.trace_bytes), warn);
            // The default trace lies with the ledger, which is what the user asked for.
            let blamed = if matches!(options.trace, Trace::Default) { path } else { &trace };
            writer.map(|writer| Arc::new(Mutex::new(writer))).map_err(StoreError::at(blamed))
        };
        let trace = trace_path.map(open).transpose()?;
        Ok(Self { folder, options, trace, warnings, limits, lease: Arc::default() })
    }

    pub fn create(&self, plan: Plan) -> Result<Segment, StoreError> {
        Segment::create(self, plan)
    }

    pub fn warn(&self, warning: String) {
        lock(&self.warnings).push(warning);
    }

    /// The sealing key for a new segment: the one in use, or else the durable first of a new chain.
    fn sealing_key(
        &self,
        in_use: Option<Arc<SealingKey>>,
        earlier: &Opening,
    ) -> Result<Arc<SealingKey>, StoreError> {
        if let Some(key) = in_use {
            return Ok(key);
        }
        let (key, book) = (SealingKey::generate(Timestamp::now()), self.folder.path());
        notary::keep_only(&*self.folder, &key).map_err(StoreError::at(book))?;
        if earlier.sealing.is_some() {
            self.warn(format!(
                "the sealing key of {} is lost, so the line kept for it vouches no longer; \
                 find out why, then keep the new line that `vpnw key` prints",
                book.display()
            ));
        }
        Ok(Arc::new(key))
    }

    /// Lets `vpnw key` know of a book, wherever it lies.
    pub fn note_sealing_key(&self, Opening { book, sealing, .. }: &Opening) {
        if let (Keys::Ring(keyring), Some(place), Some(lineage)) = (&self.options.keys, book, sealing)
            && let Err(error) = keyring.note_sealing_key(&place.path, lineage.first.key)
        {
            self.warn(format!("{error}; name this book to `vpnw key`"));
        }
    }

    /// Plans segment `number`. `earlier` is the opening of one before it.
    pub fn plan(
        &self,
        number: u64,
        earlier: &Opening,
        previous: Option<Join>,
        next_conn: u64,
        key: Option<SigningKey>,
        mut standing: Standing,
    ) -> Result<Plan, StoreError> {
        let (folder, run, now) = (&*self.folder, RunId::random(), Timestamp::now());
        // The previous segment's name must be durable before a later one can be.
        folder.sync().map_err(StoreError::at(folder.path()))?;
        let removed =
            upkeep::plan_removal(folder, &self.limits.unwrap_or_default(), earlier.removed.as_ref(), now)
                .map_err(StoreError::at(folder.path()))?;
        let id = earlier.book.as_ref().map_or(run, |place| place.id);
        let path = folder.path().canonicalize().unwrap_or_default().to_string_lossy().into_owned();
        let row = earlier.book.as_ref().zip(previous.as_ref()).map(|(place, join)| Row::new(place, join));
        let contents = row.map(|row| row.digest()).unwrap_or_default();
        let book = Some(Place { id, path, segment: number, next_conn, contents });
        let opening = Opening { book, previous, removed, ..Opening::default() };
        standing.sealing =
            key.as_ref().map(|_| self.sealing_key(standing.sealing.take(), earlier)).transpose()?;
        Ok(Plan { name: segment_name(number, now, &run), run, key, opening, gap: None, standing })
    }

    pub fn discard_trace(&self) {
        self.trace.iter().for_each(|trace| lock(trace).discard());
    }
}
