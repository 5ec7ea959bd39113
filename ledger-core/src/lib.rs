//! Sealed ledgers.
