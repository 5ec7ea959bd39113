//! Sealed ledgers.

pub mod redact;
