//! A book's table of contents, so that a query need not open every segment to learn which to read.
//!
//! The file is only a cache. Each `run.start` holds a hash over the rows of all earlier segments, so one
//! signature shows that the table is true. Where it is not, or lags, readers open the segments.

use std::collections::HashMap;
use std::io::Read;

use super::scan;
use crate::book::{CONTENTS, Named, Row};
use crate::folder::Folder;

/// Far more than a row takes.
const ROW_BYTES_MAX: u64 = 1 << 10;
/// Rows of segments that have been removed may still be there.
const SPARE_ROWS_MAX: u64 = 1 << 16;

/// One answer for each of `names`. The signed opening that the rows rest on is that of a segment which has no
/// row, so a reader still opens it and judges its key.
pub(crate) fn rows(folder: &dyn Folder, names: &[String]) -> Vec<Option<Row>> {
    let named: Vec<_> = names.iter().map(|name| Named::parse(name)).collect();
    let mut rows = proven_rows(folder, names, &named).unwrap_or_default();
    let row = |named: Option<Named>| {
        named.and_then(|named| rows.remove(&named.number).filter(|row| row.run == named.run))
    };
    named.into_iter().map(row).collect()
}

fn proven_rows(folder: &dyn Folder, names: &[String], named: &[Option<Named>]) -> Option<HashMap<u64, Row>> {
    let (mut text, limit) = (Vec::new(), (names.len() as u64 + SPARE_ROWS_MAX) * ROW_BYTES_MAX);
    folder.open(CONTENTS).ok()?.take(limit).read_to_end(&mut text).ok()?;
    let rows: Vec<Row> = serde_json::from_slice(&text).ok()?;
    let after = rows.last()?.segment.checked_add(1)?;
    let witness = named.iter().position(|named| named.as_ref().is_some_and(|named| named.number == after))?;
    let mut expected = scan::head(folder, &names[witness]).ok()??.opening.book?.contents;
    let proven =
        rows.into_iter().rev().take_while(|row| row.digest() == std::mem::replace(&mut expected, row.before));
    Some(proven.filter(|row| row.segment < after).map(|row| (row.segment, row)).collect())
}
