//! Reading steps from a CSV or TSV table, as spreadsheets save it.
//!
//! The separator is the one that yields a header with an `action` or `call` column. Each column
//! maps to a key of a step, a parameter or an expectation, and each row becomes the node that the
//! same step would be in YAML. Anything that a spreadsheet may have garbled is refused, not
//! guessed.

use std::sync::{Arc, LazyLock};

use alloy_dyn_abi::DynSolType;
use chaintape_checks::Type;
use chaintape_core::text::suggest;
use chaintape_document::{Content, Diagnostic, Node, Source};
use regex::Regex;

use super::{
    cells::{by_holder, deals, in_unit, lines_of, without_unit},
    numbers::amount,
};
use crate::model::Bindings;

const STEP_COLUMNS: [&str; 12] = [
    "action",
    "caller",
    "call",
    "value",
    "gas",
    "time",
    "wait",
    "mine",
    "expectRevert",
    "expectEvents",
    "check",
    "description",
];

/// Step keys that are columns only if no parameter or state key has the same name.
const FALLBACK_COLUMNS: [&str; 3] = ["give", "repeat", "mayRevert"];
/// Columns of remarks, which are ignored.
const NOTE_COLUMNS: [&str; 6] = ["note", "notes", "comment", "comments", "remarks", "#"];

static BRACKETED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]").expect("the pattern is valid")
});
static CALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\w+\.\w+\(.*\)$").expect("the pattern is valid"));

pub(super) fn is_table(source: &Source) -> bool {
    source.has_extension("csv") || source.has_extension("tsv")
}

/// Returns a header in lower case, without spaces, underscores and hyphens.
fn normalised(text: &str) -> String {
    text.chars()
        .filter(|c| !c.is_whitespace() && !"_-".contains(*c))
        .flat_map(char::to_lowercase)
        .collect()
}

fn rows(source: &Arc<Source>, separator: u8) -> impl Iterator<Item = Vec<Node>> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(source.text.as_bytes());
    reader.into_records().map_while(Result::ok).map(|record| {
        let mut at = record
            .position()
            .map_or(0, |position| position.byte() as usize);
        at += source.text[at..].len() - source.text[at..].trim_start_matches(['\n', '\r']).len();
        let cell = |text: &str| {
            let text = text.trim();
            let near = &source.text[at..source
                .text
                .ceil_char_boundary(at + record.as_slice().len() + 4 * record.len())];
            let span = near
                .find(text)
                .map_or(at..at, |offset| at + offset..at + offset + text.len());
            at = span.end;
            source.node(
                span,
                if text.is_empty() {
                    Content::Null
                } else {
                    Content::Text(text.into())
                },
            )
        };
        record.iter().map(cell).collect()
    })
}

/// Converts the rows below the header into a list of steps.
pub(super) fn steps(source: &Arc<Source>, bindings: &Bindings) -> Result<Node, Diagnostic> {
    let is_header = |row: &Vec<Node>| {
        row.iter()
            .filter_map(|cell| cell.text().ok())
            .any(|text| ["action", "call"].contains(&&*normalised(text)))
    };
    let found = [b',', b';', b'\t'].into_iter().find_map(|separator| {
        Some((
            separator,
            rows(source, separator)
                .take(20)
                .position(|row| is_header(&row))?,
        ))
    });
    let (separator, titles) = found.ok_or_else(|| {
        source.error(
            0..0,
            "a table needs a header with an `action` or a `call` column",
        )
    })?;
    let is_action = |cell: &&Node| {
        cell.text().is_ok_and(|text| {
            CALL.is_match(text) || bindings.actions.iter().any(|action| action.name == text)
        })
    };
    for title in rows(source, separator).take(titles) {
        let mut cells = title.iter().filter(|cell| cell.text().is_ok());
        if let Some(cell) = cells.clone().find(is_action).or(cells.nth(2)) {
            return Err(cell.error("this row is above the header, and would be left out"));
        }
    }
    let mut rows = rows(source, separator).skip(titles);
    let header = rows.next().unwrap_or_default();
    let (units, names): (Vec<_>, Vec<_>) = header
        .iter()
        .map(|cell| without_unit(cell, bindings))
        .unzip();
    let columns = names
        .iter()
        .map(|cell| cell.text().ok().map(|_| column(cell, bindings)).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    for ((cell, unit), column) in header.iter().zip(&units).zip(&columns) {
        if let (Some(unit), Some((None, name))) = (unit, column)
            && ["check", "expectEvents", "expectRevert", "give", "call"].contains(&&**name)
        {
            return Err(cell.error(format_args!(
                "this column has no one unit; write `{unit}` in its cells"
            )));
        }
    }
    let is_quote_open = source.text.matches('"').count() % 2 == 1;
    let mut steps = Vec::new();
    for row in rows {
        if let Some(pair) = row
            .windows(2)
            .find(|pair| separator == b',' && row.len() > header.len() && is_cut_number(pair))
        {
            return Err(
                pair[0].error("this row has more cells than the header; if a number has a comma in it, leave that out")
            );
        }
        let mut entries = Vec::new();
        let mut sections = Vec::<(&str, Vec<_>)>::new();
        for (place, cell) in row
            .iter()
            .enumerate()
            .filter(|(_, cell)| cell.text().is_ok())
        {
            let stray = || {
                cell.error("this cell is under no header; if a value has a separator in it, put it in quotes")
            };
            let (section, name) = columns
                .get(place)
                .and_then(Option::as_ref)
                .ok_or_else(stray)?;
            let is_a_row = |line: &str| {
                let line = BRACKETED.replace_all(line, "");
                let cells: Vec<_> = line.split(char::from(separator)).collect();
                // In prose a space follows a comma, so separators without one suggest a row.
                let tight = cells
                    .iter()
                    .skip(1)
                    .filter(|own| !own.starts_with(' '))
                    .count();
                let names_an_action = cells.iter().any(|own| {
                    bindings
                        .actions
                        .iter()
                        .any(|action| action.name == own.trim())
                });
                is_quote_open
                    || tight >= header.len().clamp(2, 3) - 1
                    || (cells.len() > 1 && names_an_action)
                    || (cells.len() >= header.len().max(2) && *section != Some("notes"))
            };
            if cell.text()?.lines().skip(1).any(is_a_row) {
                return Err(cell.error("this cell runs on into the next rows; close its quote"));
            }
            if *section == Some("notes") {
                continue;
            }
            let is_prose = if section.is_none() {
                ["description", "expectRevert"].contains(&name.as_str())
            } else {
                holds_text(name, bindings)
            };
            let entry = (
                cell.with(Content::Text(name.as_str().into())),
                match (section, &**name) {
                    (None, "expectEvents" | "check") => {
                        lines_of(cell, name == "expectEvents", separator)?
                    }
                    (None, "give") => amount(cell, separator).and_then(|_| deals(cell))?,
                    _ if is_prose => cell.clone(),
                    _ => in_unit(amount(cell, separator)?, units[place])?,
                },
            );
            // The key is an expression from the header, so a mistake in it is shown there.
            let entry = if section.is_some_and(|section| section != "params") {
                (header[place].with(entry.0.content), entry.1)
            } else {
                entry
            };
            match section {
                None => entries.push(entry),
                Some(section)
                    if let Some((_, own)) =
                        sections.iter_mut().find(|(name, _)| name == section) =>
                {
                    own.push(entry)
                }
                Some(section) => sections.push((section, vec![entry])),
            }
        }
        for (section, mut own) in sections {
            if section == "give" {
                own = by_holder(own)?;
            }
            entries.push((
                row[0].with(Content::Text(section.into())),
                row[0].with(Content::map(own)?),
            ));
        }
        if !entries.is_empty() {
            steps.push(row[0].with(Content::map(entries)?));
        }
    }
    Ok(source.node(0..0, Content::List(steps.into())))
}

/// Whether two cells could be the halves of `1,500`.
fn is_cut_number(pair: &[Node]) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    pair[0].text().is_ok_and(|text| text.ends_with(is_digit))
        && pair[1].text().is_ok_and(|text| text.starts_with(is_digit))
}

/// Whether a parameter or a state key of this name is a string.
fn holds_text(name: &str, bindings: &Bindings) -> bool {
    let mut parameters = bindings
        .actions
        .iter()
        .flat_map(|action| &action.parameters);
    let mut keys = bindings
        .scope
        .definitions
        .iter()
        .chain(&bindings.scope.properties);
    parameters.any(|parameter| parameter.name == name && parameter.kind == DynSolType::String)
        || keys.any(|(key, value)| {
            name.rsplit('.').next() == Some(key) && *value.of_type() == Type::Text
        })
}

/// Resolves a header to the map of a step that it belongs in, such as `params`, and its key. `None`
/// is the step itself.
fn column(cell: &Node, bindings: &Bindings) -> Result<(Option<&'static str>, String), Diagnostic> {
    let text = cell.text()?;
    let scope = &bindings.scope;
    let pick = |text: &str, known: &mut dyn Iterator<Item = String>| {
        let mut alike: Vec<_> = known
            .filter(|name| normalised(name) == normalised(text))
            .collect();
        alike.sort_by_key(|name| (name != text, name.clone()));
        alike.dedup();
        match &alike[..] {
            [first, second, ..] if first != text => Err(cell.error(format_args!(
                "this could be `{first}` or `{second}`; spell it exactly"
            ))),
            alike => Ok(alike.first().cloned()),
        }
    };
    let parameters = || {
        bindings
            .actions
            .iter()
            .flat_map(|action| &action.parameters)
            .map(|parameter| parameter.name.clone())
    };
    let state_keys = || {
        let per_actor = scope.addresses.iter().flat_map(|(actor, _)| {
            scope
                .properties
                .iter()
                .map(move |(name, _)| format!("{actor}.{name}"))
        });
        scope
            .definitions
            .iter()
            .map(|(name, _)| name.clone())
            .chain(per_actor)
    };
    if let Some(name) = pick(text, &mut STEP_COLUMNS.into_iter().map(String::from))? {
        return Ok((None, name));
    } else if let Some(name) = pick(text, &mut parameters())? {
        return Ok((Some("params"), name));
    } else if let Some(name) = pick(text, &mut state_keys())? {
        return Ok((Some("expect"), name));
    } else if let Some(name) = pick(text, &mut FALLBACK_COLUMNS.into_iter().map(String::from))? {
        return Ok((None, name));
    }
    let (word, rest) = text
        .split_once([' ', '_', ':'])
        .map_or((text, ""), |(word, rest)| (word, rest.trim()));
    match &*normalised(word) {
        _ if rest.is_empty() => {}
        "param" => {
            return Ok((
                Some("params"),
                pick(rest, &mut parameters())?.unwrap_or(rest.into()),
            ));
        }
        "expect" => {
            return Ok((
                Some("expect"),
                pick(rest, &mut state_keys())?.unwrap_or(rest.into()),
            ));
        }
        "change" => {
            return Ok((
                Some("expectChange"),
                pick(rest, &mut state_keys())?.unwrap_or(rest.into()),
            ));
        }
        "give" => return Ok((Some("give"), rest.into())),
        "capture" => return Ok((Some("capture"), rest.into())),
        _ => {}
    }
    let known = || {
        STEP_COLUMNS
            .into_iter()
            .chain(FALLBACK_COLUMNS)
            .map(String::from)
            .chain(parameters())
            .chain(state_keys())
    };
    // Ignoring `Notes` would hide a typo if there is a parameter `votes`.
    let is_a_typo =
        || known().any(|name| strsim::osa_distance(&normalised(&name), &normalised(text)) <= 1);
    if NOTE_COLUMNS.contains(&&*normalised(text)) && (text == "#" || !is_a_typo()) {
        return Ok((Some("notes"), text.into()));
    }
    Err(cell.error(format_args!(
        "unknown column `{text}`{}",
        suggest(text, known())
    )))
}
