//! Answers from sealed ledgers.
//!
//! A [`Source`] gives destinations, events or one flow's story. Each is worked out in the pass that verifies the
//! ledger, from the entries that verified, and comes as an [`Answer`] with the verdict. Answers are data: all text
//! in them may have been chosen by the guarded program, and whoever shows it must escape it.

mod coverage;
mod destination;
mod event;
mod filter;
mod flow;
mod log;
mod lookups;
mod process;
mod read;
mod recent;
mod rows;
mod sorted_set;
mod story;
mod tally;
mod when;

pub use coverage::{Coverage, Gap};
pub use destination::{Destination, Details, Place, Traffic};
pub use filter::{AddressRange, BadFilter, Filter, HostPattern, Pattern, PortRange, Window};
pub use flow::{Bytes, Flow, Name, NameSource, Peer, Remark};
pub use log::{Selected, Selector, StoredEvent};
pub use lookups::{LookedUpDomain, LookedUpName};
pub use process::Process;
pub use read::{Answer, Source};
pub use sorted_set::SortedSet;
pub use story::{Ancestor, Story};
pub use tally::{Departure, Findings, GroupBy, Question};
pub use when::{Edge, parse_time};
