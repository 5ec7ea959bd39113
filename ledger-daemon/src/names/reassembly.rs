//! Puts pieces of a stream in order. They may repeat, overlap or come early.

pub(super) struct Reassembly {
    /// The offset in the stream of `bytes[0]`.
    start: u64,
    bytes: Vec<u8>,
    filled: Vec<bool>,
    /// How many bytes from the start have no hole.
    ready: usize,
}

/// A piece ends too far past what has been consumed.
pub(super) struct OutOfWindow;

impl Reassembly {
    pub fn starting_at(start: u64) -> Self {
        Self { start, bytes: Vec::new(), filled: Vec::new(), ready: 0 }
    }

    pub fn insert(&mut self, offset: u64, piece: &[u8], window: usize) -> Result<(), OutOfWindow> {
        let known = self.ready_end().saturating_sub(offset).min(piece.len() as u64);
        let piece = &piece[known as usize..];
        if piece.is_empty() {
            return Ok(());
        }
        let from = usize::try_from(offset + known - self.start).map_err(|_| OutOfWindow)?;
        let to = from.checked_add(piece.len()).filter(|&to| to <= window).ok_or(OutOfWindow)?;
        if to > self.bytes.len() {
            self.bytes.resize(to, 0);
            self.filled.resize(to, false);
        }
        self.bytes[from..to].copy_from_slice(piece);
        self.filled[from..to].fill(true);
        self.ready += self.filled[self.ready..].iter().take_while(|&&filled| filled).count();
        Ok(())
    }

    pub fn ready(&self) -> &[u8] {
        &self.bytes[..self.ready]
    }

    /// The offset of the first byte that is still missing.
    pub fn ready_end(&self) -> u64 {
        self.start.saturating_add(self.ready as u64)
    }

    pub fn consume(&mut self, count: usize) {
        self.start = self.start.saturating_add(count as u64);
        self.ready -= count;
        if count > 0 {
            self.bytes = self.bytes.split_off(count);
            self.filled = self.filled.split_off(count);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.filled.capacity()
    }
}
