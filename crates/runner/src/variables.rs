//! Expands `${NAME}` and `${NAME:-default}` in the texts of a configuration.

use std::{env, sync::LazyLock};

use regex::{Captures, Regex};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::-([^}]*))?\}").expect("the pattern is valid"));

/// Expands variables from the environment. The error is the name of one that is unset or empty.
pub(crate) fn expand(text: &str) -> Result<String, String> {
    let mut missing = None;
    let expanded = VARIABLE.replace_all(text, |found: &Captures<'_>| {
        let value = env::var(&found[1])
            .ok()
            .filter(|value| !value.is_empty())
            .or(found.get(2).map(|default| default.as_str().into()));
        value.unwrap_or_else(|| missing.get_or_insert(found[1].to_owned()).clone())
    });
    missing.map_or(Ok(expanded.into_owned()), Err)
}

/// Expands the variables that `value_of` knows. Others stay as they are, for a shell to expand.
pub(crate) fn substitute(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    VARIABLE
        .replace_all(text, |found: &Captures<'_>| {
            value_of(&found[1]).unwrap_or_else(|| found[0].to_owned())
        })
        .into_owned()
}
