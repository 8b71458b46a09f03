//! A last line by which it can be told that a person has edited a generated file.

use alloy_primitives::{hex, keccak256};

fn ending(text: &str) -> String {
    format!(
        "replaces this file only until it is edited ({}).",
        hex::encode(&keccak256(text.replace('\r', ""))[..4])
    )
}

/// `text` with that line, which begins with a comment's sign and the command's name.
pub(crate) fn sealed(text: &str, start: &str) -> String {
    format!("{text}{start} {}\n", ending(text))
}

/// Whether a file is as chaintape has written it.
pub fn is_unedited(file: &str) -> bool {
    let (text, last) = file.split_at(file.trim_end().rfind('\n').map_or(0, |end| end + 1));
    last.trim_end().ends_with(&ending(text))
}
