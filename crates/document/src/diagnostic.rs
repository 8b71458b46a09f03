//! Errors that point at a place in a user's file or expression.

use std::{fmt, ops::Range};

use chaintape_core::{
    is_credential,
    text::{printable, shorten, suggest},
};

/// The number of characters of a long line that are shown on each side of the error.
const CONTEXT: usize = 60;

/// An error in a file or an expression. It displays as a message, the source line, and carets under
/// the error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// The file's path, or another name for the text's source.
    pub origin: String,
    /// The description of the error.
    pub message: String,
    /// The location of the error, if it is known.
    pub place: Option<Box<Place>>,
}

/// A location in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    /// The line number, starting at 1.
    pub line: usize,
    /// The column in characters, starting at 1.
    pub column: usize,
    /// The parts of the line before, at and after the error.
    excerpt: [String; 3],
}

impl Diagnostic {
    /// Creates an error about `origin` as a whole.
    pub fn new(origin: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self {
            origin: origin.to_string(),
            message: masked(&message.to_string(), true).collect(),
            place: None,
        }
    }

    /// Points the error at this byte range of `text`.
    pub fn at(self, text: &str, span: Range<usize>) -> Self {
        self.placed(text, span, true)
    }

    /// Creates an error in a kind of file that holds no API keys, where `token` means a token on
    /// chain. Only URLs are masked.
    pub(crate) fn in_keyless_text(
        origin: impl fmt::Display,
        message: impl fmt::Display,
        text: &str,
        span: Range<usize>,
    ) -> Self {
        let message = masked(&shorten(&message.to_string(), 2000), false).collect();
        Self {
            origin: origin.to_string(),
            message,
            place: None,
        }
        .placed(text, span, false)
    }

    fn placed(self, text: &str, span: Range<usize>, may_hold_keys: bool) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let column = text[line_start..start].chars().count();
        let width = text[start..text.floor_char_boundary(span.end).max(start)]
            .chars()
            .count()
            .clamp(1, CONTEXT);
        let mut characters = masked(line, may_hold_keys).skip(column.saturating_sub(CONTEXT));
        let excerpt = [column.min(CONTEXT), width, CONTEXT].map(|length| {
            printable(
                &characters
                    .by_ref()
                    .take(length)
                    .collect::<String>()
                    .replace('\t', " "),
            )
            .into_owned()
        });
        let place = Place {
            line: text[..start].matches('\n').count() + 1,
            column: column + 1,
            excerpt,
        };
        Self {
            place: Some(Box::new(place)),
            ..self
        }
    }

    /// Points the error at this line and byte column of `text`, both starting at 1.
    pub(crate) fn at_line(self, text: &str, line: usize, column: usize) -> Self {
        let start = text
            .split_inclusive('\n')
            .take(line.saturating_sub(1))
            .map(str::len)
            .sum::<usize>()
            + column.saturating_sub(1);
        self.at(text, start..start)
    }

    /// Rewords an error message from serde. For an unknown key or value, it suggests the most
    /// similar known one.
    pub fn from_serde(origin: impl fmt::Display, message: &str) -> Self {
        let message = message
            .rsplit_once(" at line ")
            .map_or(message, |(message, _)| message)
            .trim();
        let mut quoted = message.split('`').skip(1).step_by(2);
        let message = match (
            message.starts_with("unknown "),
            message.contains(", expected "),
            quoted.next(),
        ) {
            (true, true, Some(unknown)) => {
                let what = if message.starts_with("unknown field") {
                    "key"
                } else {
                    "value"
                };
                format!("unknown {what} `{unknown}`{}", suggest(unknown, quoted))
            }
            _ => message.replace("missing field", "missing key"),
        };
        Self::new(origin, message)
    }

    /// Converts an error from parsing the JSON `text`.
    pub fn from_json(origin: impl fmt::Display, text: &str, error: &serde_json::Error) -> Self {
        Self::from_serde(origin, &error.to_string()).at_line(text, error.line(), error.column())
    }
}

/// Masks with `*` each character that may belong to a secret: a URL after its scheme, and the value
/// of a name that suggests a key.
fn masked(text: &str, may_hold_keys: bool) -> impl Iterator<Item = char> {
    let mut hidden: Vec<Range<usize>> = Vec::new();
    for (at, _) in text.match_indices("://").take(100) {
        let length = text[at..]
            .find(|c: char| c.is_whitespace() || "\"'`".contains(c))
            .unwrap_or(text.len() - at);
        hidden.push(at + 3..at + length);
    }
    for (at, _) in text
        .match_indices(['=', ':'])
        .take(if may_hold_keys { 100 } else { 0 })
    {
        let name = text[..at]
            .trim_end_matches([' ', '"'])
            .rsplit([' ', '"', '{', ','])
            .next()
            .unwrap_or_default()
            .to_lowercase();
        if is_credential(&name, "a-long-value") || name.contains("key") || name.contains("header") {
            hidden.push(at + 2..text.len());
        }
    }
    text.char_indices().map(move |(at, c)| {
        if hidden.iter().any(|range| range.contains(&at)) {
            '*'
        } else {
            c
        }
    })
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = printable(&self.origin);
        let message = printable(&self.message);
        let Some(place) = &self.place else {
            return write!(f, "{origin}: {message}");
        };
        let Place {
            line,
            column,
            excerpt: [before, marked, after],
        } = &**place;
        let indent = " ".repeat(before.chars().count());
        let marks = "^".repeat(marked.chars().count().max(1));
        write!(
            f,
            "{origin}:{line}:{column}: {message}\n  | {before}{marked}{after}\n  | {indent}{marks}"
        )
    }
}

impl std::error::Error for Diagnostic {}
