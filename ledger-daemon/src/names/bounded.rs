//! A table with a budget in bytes.

use std::hash::Hash;

use hashlink::LinkedHashMap;

/// The links, the slot in the index and the allocator's own share.
const ENTRY_OVERHEAD_BYTES: usize = 64;

/// A map that knows its size and which entry was put longest ago.
pub(super) struct Bounded<K, V> {
    entries: LinkedHashMap<K, (V, usize)>,
    bytes: usize,
    bytes_max: usize,
}

impl<K: Hash + Eq, V> Bounded<K, V> {
    pub fn new(bytes_max: usize) -> Self {
        Self { entries: LinkedHashMap::new(), bytes: 0, bytes_max }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    pub fn take(&mut self, key: &K) -> Option<V> {
        let (value, bytes) = self.entries.remove(key)?;
        self.bytes -= bytes;
        Some(value)
    }

    /// Adds an entry that owns `heap_bytes`. The caller then calls [`Self::evict`] until it gives nothing.
    pub fn put(&mut self, key: K, value: V, heap_bytes: usize) {
        let bytes = heap_bytes + size_of::<(K, V)>() + ENTRY_OVERHEAD_BYTES;
        self.bytes += bytes;
        self.bytes -= self.entries.insert(key, (value, bytes)).map_or(0, |(_, replaced)| replaced);
    }

    /// Removes the oldest entry if the table is over its budget.
    pub fn evict(&mut self) -> Option<(K, V)> {
        if self.bytes <= self.bytes_max {
            return None;
        }
        let (key, (value, bytes)) = self.entries.pop_front()?;
        self.bytes -= bytes;
        Some((key, value))
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
