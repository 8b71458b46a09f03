//! Removes what varies between runs from an output, before it is compared with a snapshot.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde::Deserialize;

use crate::values::Pattern;

static LINE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\r+\n").expect("the pattern is valid"));
static LOOPBACK_PORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(127\.0\.0\.1|localhost):\d+").expect("the pattern is valid"));

/// Something that varies between runs, and what stands for it in a snapshot.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redaction {
    pattern: Pattern,
    replacement: Option<String>,
}

impl Redaction {
    /// Creates a redaction of each match of `pattern`. `$1` in the replacement is the first group.
    pub fn new(pattern: Regex, replacement: impl Into<String>) -> Self {
        Self {
            pattern: Pattern(pattern),
            replacement: Some(replacement.into()),
        }
    }
}

/// Applies the user's redactions to `output`, and replaces these folders and all loopback ports.
pub(crate) fn redacted(
    output: &str,
    redactions: &[Redaction],
    folders: &[(&Path, &str)],
) -> String {
    let mut text = LINE_END.replace_all(output, "\n").into_owned();
    for (folder, name) in folders
        .iter()
        .filter(|(folder, _)| folder.parent().is_some())
    {
        text = without_folder(&text, &folder.to_string_lossy(), name);
    }
    for Redaction {
        pattern,
        replacement,
    } in redactions
    {
        text = pattern
            .0
            .replace_all(&text, replacement.as_deref().unwrap_or("[redacted]"))
            .into_owned();
    }
    LOOPBACK_PORT.replace_all(&text, "$1:[port]").into_owned()
}

/// Replaces `folder` where it is a whole path: `/src` matches neither `contracts/src` nor `/srcs`.
fn without_folder(text: &str, folder: &str, name: &str) -> String {
    let is_in_a_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(folder) {
        // Only a folder of one component is likely to be the end of another path.
        let is_within = (folder.matches('/').count() == 1 && text[..start].ends_with(is_in_a_name))
            || text[start + folder.len()..].starts_with(is_in_a_name);
        if !is_within {
            replaced.extend([&text[copied..start], name]);
            copied = start + folder.len();
        }
    }
    replaced + &text[copied..]
}

#[test]
fn a_folder_is_replaced_only_where_it_is_a_whole_path() {
    let text = redacted(
        "/src/a contracts/src/b /srcs (/src)\r\r\n",
        &[],
        &[(Path::new("/src"), "[root]")],
    );
    assert_eq!(text, "[root]/a contracts/src/b /srcs ([root])\n");
}
