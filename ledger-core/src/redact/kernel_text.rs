//! Bytes from the kernel as text that loses nothing.

use std::borrow::Cow;
use std::fmt::Write;

/// Writes each byte that is not UTF-8 as `\xNN` and doubles each backslash, so the bytes can be recovered.
pub fn kernel_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains('\\')
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('\\', r"\\"));
        for byte in chunk.invalid() {
            write!(text, r"\x{byte:02x}").expect("a string takes any write");
        }
    }
    Cow::Owned(text)
}
