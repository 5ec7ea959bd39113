//! Members' decisions: a vault's history, and the checks that a ledger's own chain cannot make.

mod audit;
pub mod nitro;

use std::ops::ControlFlow;

use ledger_core::door::{DECISION, Vault};
use ledger_core::read::{Entry, ReadError};
use ledger_core::store::Receipt;
use ledger_core::{Hash, Position, Timestamp};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

pub(crate) use self::audit::{Audit, Seen};
pub use self::audit::{Audited, Finding, verify};
use crate::filter::Window;
use crate::read::{Answer, Source, without_doubted};

/// A decision as it is stored. It serialises as its fields and its `receipt`, with every digit kept.
#[derive(Clone, Debug)]
pub struct Decision {
    pub at: Position,
    pub record: Record,
    json: Box<RawValue>,
}

/// The fields of a decision that are short enough to show.
#[derive(Clone, Debug, Deserialize)]
pub struct Record {
    pub chain: String,
    pub wallet: String,
    pub agent: Option<String>,
    pub verdict: String,
    pub action: Option<String>,
    pub reason: Option<String>,
    pub net_edge: Box<RawValue>,
    pub tx: Box<RawValue>,
    pub signal_receipt: Box<RawValue>,
    pub plan_hash: Hash,
    pub timestamp: Timestamp,
    /// The fields that redaction altered.
    #[serde(default)]
    pub redacted: Vec<String>,
}

impl Decision {
    pub fn of(entry: &Entry<'_>) -> Option<Self> {
        let fields = entry.event().filter(|event| event.kind == DECISION)?.fields;
        let receipt = serde_json::to_string(&Receipt { run: *entry.run, n: entry.n, h: entry.hash }).ok()?;
        let json = format!(r#"{},"receipt":{receipt}}}"#, fields.strip_suffix('}')?);
        let record = serde_json::from_str(fields).ok()?;
        Some(Self { at: entry.position(), record, json: RawValue::from_string(json).ok()? })
    }

    pub fn vault(&self) -> Vault {
        Vault::new(&self.record.chain, &self.record.wallet)
    }

    /// Its `inputs`, as JSON on one line.
    pub fn inputs(&self) -> &str {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            inputs: &'a RawValue,
        }
        serde_json::from_str::<Fields>(self.json.get()).map_or("null", |fields| fields.inputs.get())
    }
}

impl Serialize for Decision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

/// Which decisions are wanted. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub chain: Option<String>,
    pub wallet: Option<String>,
}

impl Selection {
    pub fn includes(&self, vault: &Vault) -> bool {
        self.chain.as_ref().is_none_or(|chain| *chain == vault.chain)
            && self.wallet.as_ref().is_none_or(|wallet| Vault::new("", wallet).wallet == vault.wallet)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct History {
    /// Oldest first.
    pub decisions: Vec<Decision>,
    /// Every vault of the ledger, selected or not, in the order of their first decisions.
    #[serde(skip)]
    pub vaults: Vec<Vault>,
}

impl Source<'_> {
    /// The selected decisions. The verdict covers all plan hashes and links; [`verify`] adds the attestations.
    pub fn decisions(self, selection: &Selection) -> Result<Answer<History>, ReadError> {
        without_doubted(|doubted| {
            let (mut audit, mut decisions) = (Audit::default(), Vec::new());
            let mut answer = self.scan(Window::default(), doubted, |entry, _| {
                let seen = Seen::of(entry, None);
                if seen.as_ref().and_then(Seen::vault).is_some_and(|vault| selection.includes(vault)) {
                    decisions.extend(Decision::of(entry));
                }
                audit.take(seen, entry.position());
                ControlFlow::Continue(())
            })?;
            let vaults = audit.vaults();
            audit.finish(&mut answer.report);
            Ok(answer.with(History { decisions, vaults }))
        })
    }
}
