//! A checksum in the last line of a generated file, which shows whether a person has edited it.

use alloy_primitives::{hex, keccak256};

fn ending(text: &str) -> String {
    format!(
        "replaces this file only until it is edited ({}).",
        hex::encode(&keccak256(text.replace('\r', ""))[..4])
    )
}

/// Appends the checksum line to `text`. `start` is its comment marker and the command's name.
pub(crate) fn with_checksum(text: &str, start: &str) -> String {
    format!("{text}{start} {}\n", ending(text))
}

/// Whether a generated file is still as chaintape wrote it, and so safe to overwrite.
pub fn is_unedited(file: &str) -> bool {
    let (text, last) = file.split_at(file.trim_end().rfind('\n').map_or(0, |end| end + 1));
    last.trim_end().ends_with(&ending(text))
}
