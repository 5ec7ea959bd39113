//! Answers from sealed ledgers.
