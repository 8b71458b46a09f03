//! Numbers as spreadsheets write them, with the decimal and thousands separators of any locale.

use std::sync::LazyLock;

use chaintape_document::{Content, Diagnostic, Node};
use regex::Regex;

/// Matches a cell that is one amount: a comparison's sign, the digits, an exponent, and the rest.
static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([<>!=]*\s*[+-]?)(\d(?:[\d.,]|[ \u{a0}\u{202f}']\d{3})*)(E\+\d+)?((?:\s.*)?)$")
        .expect("the pattern is valid")
});

static DOTTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b[1-9]\d{0,2}\.\d{3}\b").expect("the pattern is valid"));

/// Rewrites the number and tolerance in a cell as an expression spells them. An ambiguous number is
/// refused.
pub(super) fn amount(cell: &Node, separator: u8) -> Result<Node, Diagnostic> {
    let text = cell.text()?;
    let Some((value, tolerance)) = text.split_once("+/-").or(text.split_once('±')) else {
        return number(cell, separator);
    };
    let part = |text: &str| number(&cell.with(Content::Text(text.trim().into())), separator);
    let (tolerance, sign) = tolerance
        .trim()
        .strip_suffix('%')
        .map_or((tolerance, ""), |share| (share, "%"));
    Ok(cell.with(Content::Text(
        format!(
            "{} +/- {}{sign}",
            part(value)?.text()?,
            part(tolerance)?.text()?
        )
        .into(),
    )))
}

fn number(cell: &Node, separator: u8) -> Result<Node, Diagnostic> {
    let text = cell.text()?;
    let is_dotted = |found: &regex::Match<'_>| separator != b',' && found.start() > 0;
    if let Some(found) = DOTTED
        .find_iter(text)
        .find(is_dotted)
        .filter(|_| !AMOUNT.is_match(text) || !text.contains(','))
    {
        return Err(cell.error(format_args!(
            "`{}` is ambiguous; leave out the dot for thousands, or add a 0 for decimals",
            found.as_str()
        )));
    }
    let Some(parts) = AMOUNT.captures(text) else {
        return Ok(cell.clone());
    };
    let digits: String = parts[2]
        .chars()
        .filter(|c| c.is_ascii_digit() || ".,".contains(*c))
        .collect();
    if parts.get(3).is_some() {
        return Err(cell.error(
            "a spreadsheet wrote this number, and may have rounded it; use a unit, or format the cell as text",
        ));
    }
    let marks: Vec<_> = digits.matches(['.', ',']).collect();
    let groups: Vec<_> = digits.split(['.', ',']).collect();
    let is_grouped = |groups: &[&str]| {
        groups[0].len() <= 3
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3)
    };
    let plain = match marks[..] {
        [] => digits.clone(),
        [mark] if is_grouped(&groups) && (mark == "," || separator != b',') => {
            let whole = groups[0];
            let decimals = groups[1];
            return Err(cell.error(format_args!("`{digits}` is ambiguous; write `{whole}{decimals}` for thousands, or `{whole}.{decimals}0` for decimals")));
        }
        [_] => groups.join("."),
        [first, ..] if marks.iter().all(|mark| *mark == first) && is_grouped(&groups) => {
            groups.concat()
        }
        [first, .., last]
            if let Some((decimals, whole)) = groups.split_last()
                && first != last
                && marks.iter().filter(|mark| **mark == last).count() == 1
                && is_grouped(whole) =>
        {
            format!("{}.{decimals}", whole.concat())
        }
        _ => return Err(cell.error("this is not a number")),
    };
    Ok(cell.with(Content::Text(
        format!("{}{plain}{}", &parts[1], &parts[4]).into(),
    )))
}
