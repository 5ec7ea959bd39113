//! A set for the few programs or names of a row. A scan has a million rows, so an empty or small one must be cheap.

use std::borrow::Borrow;
use std::ops::Deref;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct SortedSet<T>(Vec<T>);

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for SortedSet<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> SortedSet<T> {
    pub(crate) fn insert_with<Q: Ord + ?Sized>(&mut self, key: &Q, make: impl FnOnce() -> T)
    where
        T: Borrow<Q>,
    {
        if let Err(at) = self.0.binary_search_by(|item| item.borrow().cmp(key)) {
            if self.0.is_empty() {
                self.0.reserve_exact(1);
            }
            self.0.insert(at, make());
        }
    }

    pub(crate) fn insert(&mut self, item: &T)
    where
        T: Ord + Clone,
    {
        self.insert_with(item, || item.clone());
    }
}
