//! Making text from a chain or a service fit to show.

use std::borrow::Cow;

/// `text` with every character that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The same as [`printable`], but line breaks and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let lines = text.lines().map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t"));
    lines.collect::<Vec<_>>().join("\n")
}

/// At most `limit` characters of `text`, with an ellipsis if it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// `1 block`, `2 blocks`.
pub fn count(amount: impl TryInto<u64>, noun: &str) -> String {
    match amount.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        amount => format!("{amount} {noun}s"),
    }
}
