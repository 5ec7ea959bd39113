//! The rows of an answer while it is added up, and their final order.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::destination::{Destination, Details, Place, Traffic};
use crate::tally::GroupBy;

/// A scan has millions of rows, so they are built in the vector that is returned, and never copied.
#[derive(Default)]
pub(crate) struct Rows {
    rows: Vec<Destination>,
    /// The hash and index of each row.
    by_place: HashTable<(u64, usize)>,
    hasher: RandomState,
}

impl Rows {
    /// Finds the row for `place`, or adds an empty one.
    pub fn index_of(&mut self, place: Place) -> usize {
        let hash = self.hasher.hash_one(&place);
        let entry =
            self.by_place.entry(hash, |&(_, index)| self.rows[index].place == place, |&(hash, _)| hash);
        let add = || {
            self.rows.push(Destination { place, traffic: Traffic::NONE, details: Details::default() });
            (hash, self.rows.len() - 1)
        };
        entry.or_insert_with(add).get().1
    }

    pub fn at(&mut self, index: usize) -> &mut Destination {
        &mut self.rows[index]
    }

    pub fn into_vec(self) -> Vec<Destination> {
        self.rows
    }
}

pub(crate) fn sort(rows: &mut [Destination], by: Option<&GroupBy>) {
    let mut sent_by_group: HashMap<Option<Arc<str>>, u64> = HashMap::default();
    if let Some(GroupBy::Program | GroupBy::Unit) = by {
        for row in rows.iter() {
            let sent = sent_by_group.entry(row.place.group.clone()).or_default();
            *sent = sent.saturating_add(row.traffic.bytes.up);
        }
    }
    // Rows are large, so their keys are sorted and each row moves once.
    rows.sort_by_cached_key(|Destination { place, traffic, .. }| {
        let group = (Reverse(sent_by_group.get(&place.group).copied()), place.group.clone());
        (group, Reverse(traffic.bytes.up), traffic.first)
    });
}
