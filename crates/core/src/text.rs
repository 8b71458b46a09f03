//! Helpers for showing untrusted text, wording messages, and splitting what users type.

use std::borrow::Cow;

use crate::ParseError;

/// Escapes every character that a terminal would interpret, such as control codes and direction
/// overrides.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    text.chars()
        .map(|c| {
            if acts(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Like [`printable`], but keeps line breaks and tabs.
pub fn printable_lines(text: &str) -> String {
    let lines = text.lines().map(|line| {
        line.split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t")
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Truncates `text` to `limit` characters, and appends an ellipsis if it was longer.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// Formats a count with its noun, as in `1 block` or `2 blocks`.
pub fn count(amount: impl TryInto<u64>, noun: &str) -> String {
    match amount.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        amount => format!("{amount} {noun}s"),
    }
}

/// Builds the end of an error message about the unknown `name`. It suggests the most similar known
/// name, or else lists them all.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let name: String = name
        .chars()
        .take(200)
        .flat_map(char::to_lowercase)
        .collect();
    let likeness = |candidate: &&S| strsim::jaro_winkler(&name, &candidate.as_ref().to_lowercase());
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|best| likeness(best) > 0.8)
    {
        Some(best) => format!("; did you mean `{}`?", best.as_ref()),
        None if known.is_empty() || known.len() > 30 => String::new(),
        None => format!(
            "; use one of {}",
            known
                .iter()
                .map(|name| format!("`{}`", name.as_ref()))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    }
}

/// Splits `Name(a, b)` into its name and, if it has any, its arguments with their parentheses.
pub fn split_call(text: &str) -> (&str, Option<&str>) {
    let (name, arguments) = text.split_at(
        text.find('(')
            .filter(|_| text.ends_with(')'))
            .unwrap_or(text.len()),
    );
    (
        name.trim_end(),
        Some(arguments).filter(|text| !text.is_empty()),
    )
}

/// Splits a list at the commas outside brackets and quotes, and trims the parts. A blank text has
/// no parts.
pub fn split_list(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let mut quote = None;
    let mut is_escaped = false;
    let is_separator = |c| {
        match quote {
            Some(own) if own == c && !is_escaped => quote = None,
            Some(_) => {}
            None if "\"'".contains(c) => quote = Some(c),
            None => depth += i64::from("[({".contains(c)) - i64::from("])}".contains(c)),
        }
        is_escaped = c == '\\' && !is_escaped;
        c == ',' && depth == 0 && quote.is_none()
    };
    if list.trim().is_empty() {
        Vec::new()
    } else {
        list.split(is_separator).map(str::trim).collect()
    }
}

/// Picks the option with this name, ignoring case. An error calls the name an unknown `what`, and
/// suggests an option.
pub fn choose<T: Clone>(what: &str, name: &str, options: &[(&str, T)]) -> Result<T, ParseError> {
    let found = options
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
    match found {
        Some((_, option)) => Ok(option.clone()),
        None => {
            let help = suggest(name, options.iter().map(|(name, _)| name));
            Err(format!("unknown {what} `{name}`{help}").into())
        }
    }
}
