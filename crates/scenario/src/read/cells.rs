//! Cells of a table that are more than one value: units from the header, lists, events and deals.

use chaintape_document::{Content, Diagnostic, Node, Source};

use super::{expectations::is_bare, numbers::amount};
use crate::model::Bindings;

const BUILT_IN_UNITS: [&str; 9] = [
    "wei", "gwei", "ether", "seconds", "minutes", "hours", "days", "weeks", "years",
];

fn text(like: &Node, text: &str) -> Node {
    like.with(Content::Text(text.trim().into()))
}

/// Splits a header such as `Amount (USD)` or `Amount [USD]` into its unit and its name.
pub(super) fn without_unit<'a>(header: &Node, bindings: &'a Bindings) -> (Option<&'a str>, Node) {
    let split = || {
        let (name, written) = header
            .text()
            .ok()?
            .strip_suffix([')', ']'])?
            .rsplit_once(['(', '['])?;
        let own = bindings.scope.units.iter().map(|(unit, _)| unit.as_str());
        let alike: Vec<_> = own
            .chain(BUILT_IN_UNITS)
            .filter(|unit| unit.eq_ignore_ascii_case(written.trim()))
            .collect();
        let unit = alike
            .iter()
            .find(|unit| **unit == written.trim())
            .or(alike.first().filter(|_| alike.len() == 1))?;
        // In a header such as `expect f(USD)`, the brackets hold an argument and not a unit.
        (name.ends_with(' ') || !name.contains([' ', ':', '_']))
            .then(|| (Some(*unit), text(header, name)))
    };
    split().unwrap_or_else(|| (None, header.clone()))
}

/// Appends the column's unit to a bare number in the cell, and to a bare tolerance.
pub(super) fn in_unit(cell: Node, unit: Option<&str>) -> Result<Node, Diagnostic> {
    let Some(unit) = unit else { return Ok(cell) };
    let with_unit = |part: &str| {
        let digits = part
            .trim_start_matches(|c| "<>!=+- ".contains(c))
            .trim_end();
        if !digits.is_empty()
            && digits
                .chars()
                .all(|c| c.is_ascii_digit() || "._".contains(c))
        {
            Ok(format!("{} {unit}", part.trim()))
        } else if is_bare(digits) || digits.split(['+', '-']).any(is_bare) {
            Err(cell.error(format_args!(
                "only a plain number gets its column's unit; write `{unit}` where it is meant"
            )))
        } else {
            Ok(part.trim().to_owned())
        }
    };
    Ok(text(
        &cell,
        &cell
            .text()?
            .split("+/-")
            .map(with_unit)
            .collect::<Result<Vec<_>, _>>()?
            .join(" +/- "),
    ))
}

/// Copies a node that was parsed from a cell's text, so that errors in it point at the cell.
fn placed(node: &Node, cell: &Node) -> Node {
    cell.with(match &node.content {
        Content::List(items) => {
            Content::List(items.iter().map(|item| placed(item, cell)).collect())
        }
        Content::Map(entries) => Content::Map(
            entries
                .iter()
                .map(|(key, value)| (placed(key, cell), placed(value, cell)))
                .collect(),
        ),
        content => content.clone(),
    })
}

fn yaml(cell: &Node, text: &str) -> Result<Node, Diagnostic> {
    let parsed = Source::new("cell.yaml", text.into()).parse();
    parsed
        .map(|node| placed(&node, cell))
        .map_err(|_| cell.error("expected names with values, as in `Deposit: { assets: 5 USD }`"))
}

/// Splits a cell of checks or events into a list, by lines. A line continues the one before it if a
/// bracket is open, or if an operator stands at the break.
pub(super) fn lines_of(cell: &Node, are_events: bool, separator: u8) -> Result<Node, Diagnostic> {
    let mut lines = Vec::<String>::new();
    for line in cell
        .text()?
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        let is_operator = |c| "&|<>=+-*/%?:,.".contains(c);
        let is_open =
            |own: &str| own.matches(['(', '[', '{']).count() > own.matches([')', ']', '}']).count();
        match lines.last_mut() {
            Some(last)
                if is_open(last)
                    || last.ends_with(is_operator)
                    || line.starts_with(is_operator) =>
            {
                *last = format!("{last} {line}")
            }
            _ => lines.push(line.into()),
        }
    }
    let mut items = Vec::new();
    for line in &lines {
        // This also runs for events, to refuse their ambiguous numbers.
        let check = amount(&text(cell, line), separator)?;
        if !are_events {
            items.push(check);
            continue;
        }
        for event in chaintape_core::text::split_list(line) {
            let has_map = event
                .split('(')
                .next()
                .is_some_and(|start| start.contains(':'));
            items.push(if has_map {
                yaml(cell, event)?
            } else {
                text(cell, event)
            });
        }
    }
    Ok(cell.with(Content::List(items.into())))
}

/// Groups `give` columns by holder, as a step's `give` has them. `usd` is for the caller, and
/// `alice.usd` for alice.
pub(super) fn by_holder(deals: Vec<(Node, Node)>) -> Result<Vec<(Node, Node)>, Diagnostic> {
    let mut holders = Vec::<(Node, Vec<_>)>::new();
    for (key, amount) in deals {
        let (holder, funds) = match (&amount.content, key.text()?.split_once(['.', ' '])) {
            (Content::Map(funds), _) => (key.text()?, funds.to_vec()),
            (_, Some((holder, token))) => (holder, vec![(text(&key, token), amount)]),
            (_, None) => ("caller", vec![(key.clone(), amount)]),
        };
        match holders
            .iter_mut()
            .find(|(known, _)| known.text() == Ok(holder))
        {
            Some((_, own)) => own.extend(funds),
            None => holders.push((text(&key, holder), funds)),
        }
    }
    holders
        .into_iter()
        .map(|(holder, funds)| Ok((holder.clone(), holder.with(Content::map(funds)?))))
        .collect()
}

/// Reads a `give` cell of one or more lines: `usd: 5 USD` for the caller, or `alice: { usd: 5 USD
/// }`.
pub(super) fn deals(cell: &Node) -> Result<Node, Diagnostic> {
    let given = yaml(cell, cell.text()?)?;
    let entries = given
        .entries()
        .map_err(|_| cell.error("name the token, as in `usd: 5 USD` or `alice: { usd: 5 USD }`"))?;
    Ok(cell.with(Content::map(by_holder(entries.to_vec())?)?))
}
