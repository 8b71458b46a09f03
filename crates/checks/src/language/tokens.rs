//! The lexer, which splits an expression into tokens.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// The operators and punctuation, longest first so that `<=` is not read as `<`.
const SIGNS: [&str; 31] = [
    "&&", "||", "==", "!=", "<=", ">=", "<<", ">>", "**", "<", ">", "+", "-", "*", "/", "%", "!",
    "&", "|", "^", "(", ")", "[", "]", ",", ".", "?", ":", "=", "{", "}",
];

/// Matches a date, which is rejected because it would otherwise be read as arithmetic.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^((19|2[0-9])[0-9]{2}[-/](0?[1-9]|1[0-2])[-/][0-3]?[0-9]|[0-3]?[0-9][-/][0-3]?[0-9][-/]20[0-9]{2})([^0-9]|$)",
    )
    .expect("the pattern is valid")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    Number(&'a str),
    /// A string literal, without its quotes.
    Text(&'a str),
    Sign(&'a str),
    End,
}

/// Splits `text` into tokens, each with its span. The last token is always [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, Range<usize>)>, SpannedError> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
    let mut found = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let word_end = |from: usize| {
            rest[from..]
                .find(|c| !is_word(c))
                .map_or(rest.len(), |length| from + length)
        };
        let (token, length) = if first.is_ascii_digit() {
            if let Some(date) = DATE.captures(rest) {
                let message = "a date is for `time`, and written like 2030-12-31; here, write its \
                    Unix time in seconds";
                return Err((start..start + date[1].len(), message.into()));
            }
            let is_fraction = |at: usize| {
                rest[at..]
                    .strip_prefix('.')
                    .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            };
            let end = if is_fraction(word_end(0)) {
                word_end(word_end(0) + 1)
            } else {
                word_end(0)
            };
            let has_signed_exponent = !rest.starts_with("0x")
                && rest[..end].ends_with(['e', 'E'])
                && rest[end..].starts_with(['+', '-']);
            let end = if has_signed_exponent {
                word_end(end + 1)
            } else {
                end
            };
            (Token::Number(&rest[..end]), end)
        } else if is_word(first) {
            (Token::Name(&rest[..word_end(0)]), word_end(0))
        } else if first == '"' || first == '\'' {
            let mut is_escaped = false;
            let closes = |c| {
                let was_escaped = is_escaped;
                is_escaped = c == '\\' && !was_escaped;
                c == first && !was_escaped
            };
            let length = rest[1..]
                .find(closes)
                .ok_or_else(|| (start..start + 1, "this quote is never closed".into()))?;
            (Token::Text(&rest[1..=length]), length + 2)
        } else {
            let place = start..start + first.len_utf8();
            match SIGNS.into_iter().find(|sign| rest.starts_with(sign)) {
                Some("=") => return Err((place, "`=` assigns; to compare, write `==`".into())),
                Some(sign) => (Token::Sign(sign), sign.len()),
                None => return Err((place, format!("`{first}` has no meaning here"))),
            }
        };
        found.push((token, start..start + length));
        rest = rest[length..].trim_start();
    }
    found.push((Token::End, text.len()..text.len()));
    Ok(found)
}

/// Resolves the escapes in a string literal. Returns `None` for an unknown escape, or a byte that
/// is not ASCII.
pub(super) fn unescaped(text: &str) -> Option<String> {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, escape)) = rest.split_once('\\') {
        let (meant, length) = match escape.chars().next()? {
            'n' => ('\n', 1),
            'r' => ('\r', 1),
            't' => ('\t', 1),
            'x' => (
                u8::from_str_radix(escape.get(1..3)?, 16)
                    .ok()
                    .filter(u8::is_ascii)?
                    .into(),
                3,
            ),
            own @ ('\\' | '\'' | '"') => (own, 1),
            _ => return None,
        };
        plain.extend(before.chars().chain([meant]));
        rest = &escape[length..];
    }
    Some(plain + rest)
}

/// A parse error: its span in the text, and its message.
pub(crate) type SpannedError = (Range<usize>, String);
