//! What a book's openings say of its segments, for choosing which to read. Only a pass verifies any of it.

use std::path::Path;

use super::{ReadError, contents, scan, unless_gone, walk};
use crate::book::Row;
use crate::folder::os::OsFolder;
use crate::{RunId, Timestamp};

#[derive(Clone, Debug)]
pub struct Outlined {
    pub run: RunId,
    /// Above every `conn` of the earlier segments.
    pub next_conn: u64,
    /// The earliest and latest time that its events and gaps touch, if the next segment records them.
    pub span: Option<(Timestamp, Timestamp)>,
}

/// The segments whose openings can be read, in order. A single ledger has none.
pub fn outline(path: &Path) -> Result<Vec<Outlined>, ReadError> {
    let mut segments: Vec<Outlined> = Vec::new();
    if !path.is_dir() {
        return Ok(segments);
    }
    let folder = OsFolder::for_reading(path);
    let names = walk::names(&folder)?;
    for (name, row) in names.iter().zip(contents::rows(&folder, &names)) {
        if let Some(Row { run, next_conn, span, .. }) = row {
            segments.push(Outlined { run, next_conn, span: span.map(|span| (span.from, span.to)) });
            continue;
        }
        let Some(head) = unless_gone(scan::head(&folder, name))?.flatten() else { continue };
        if let (Some(previous), Some(join)) = (segments.last_mut(), head.opening.previous) {
            previous.span = join.span.filter(|_| join.run == previous.run).map(|span| (span.from, span.to));
        }
        let next_conn = head.opening.book.map_or(0, |place| place.next_conn);
        segments.push(Outlined { run: head.header.run, next_conn, span: None });
    }
    Ok(segments)
}
