//! Writes suggested checks as a checks file, for people to review.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use chaintape_backtest::{Suggestion, Suggestions};
use chaintape_core::text::{count, printable};

use crate::{backtest_text::describe_coverage, checksum::with_checksum};

/// A YAML scalar, in quotes only if it needs them.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_graphic() || c == ' ' || c == '…')
        && !text.contains([':', '#']);
    if is_plain {
        text.into()
    } else {
        serde_json::Value::from(printable(text)).to_string()
    }
}

/// The token symbols that can stand for their addresses in the file. A symbol needs a capital
/// letter, so that it cannot clash with a word of the check language.
fn names_of_tokens(found: &Suggestions) -> BTreeMap<&str, String> {
    let is_name = |symbol: &str| {
        symbol.starts_with(|first: char| first.is_ascii_alphabetic())
            && symbol.chars().all(|c| c.is_ascii_alphanumeric())
            && symbol.chars().any(|c| c.is_ascii_uppercase())
            && !symbol.eq_ignore_ascii_case("null")
            && found
                .checks
                .iter()
                .all(|check| !check.expression.contains(symbol))
    };
    found
        .tokens
        .iter()
        .filter(|(_, symbol)| is_name(symbol))
        .map(|(token, symbol)| (&**symbol, token.to_string()))
        .collect()
}

/// The suggestions as a checks file.
pub fn suggestions_file(found: &Suggestions) -> String {
    let mut text = String::new();
    let _ = write_suggestions(&mut text, found);
    with_checksum(&text, "# `chaintape suggest`")
}

fn write_suggestions(out: &mut String, found: &Suggestions) -> fmt::Result {
    let transactions = count(found.transactions, "transaction");
    let blocks = describe_coverage(&found.coverage);
    writeln!(
        out,
        "# Suggested by chaintape from {transactions} in {blocks}."
    )?;
    writeln!(
        out,
        "# Each check is a hypothesis: it was true of this history, which is taken to be honest."
    )?;
    writeln!(
        out,
        "# `samples` counts what it was learnt from. The last {} only tried it.",
        found.held_out_transactions
    )?;
    if found.needs_layout {
        writeln!(
            out,
            "# Some name state variables, so a backtest needs the same project, --abi or --explorer."
        )?;
    }
    writeln!(
        out,
        "version: 1\ntarget: \"{}\"\noptional: true",
        found.target
    )?;
    let names = names_of_tokens(found);
    names
        .first_key_value()
        .map_or(Ok(()), |_| writeln!(out, "contracts:"))?;
    names
        .iter()
        .try_for_each(|(name, address)| writeln!(out, "  {name}: \"{address}\""))?;
    writeln!(out, "checks:")?;
    for Suggestion {
        name,
        expression,
        samples,
        held_out_failures,
    } in &found.checks
    {
        let expression = names
            .iter()
            .fold(expression.clone(), |text, (name, address)| {
                text.replace(address, name)
            });
        let (key, body) = expression
            .split_once(": ")
            .unwrap_or(("check", &expression));
        writeln!(
            out,
            "  - name: {}\n    {key}: {}",
            scalar(name),
            scalar(body)
        )?;
        writeln!(
            out,
            "    samples: {samples}\n    heldOutFailures: {held_out_failures}"
        )?;
    }
    found
        .abi
        .first()
        .map_or(Ok(()), |_| writeln!(out, "abi:"))?;
    found
        .abi
        .iter()
        .try_for_each(|signature| writeln!(out, "  - {}", scalar(signature)))
}
