//! Reading what is expected of the arguments of an event or a custom error.

use chaintape_checks::Type;
use chaintape_core::text::{count, split_call, split_list, suggest};
use chaintape_document::{Content, Diagnostic, Node};

use crate::{
    model::{Field, Style},
    read::operands::Reader,
};

impl Reader<'_> {
    /// Reads what is expected of one value: `_` for anything, a comparison, or for a struct a map
    /// of some fields or a list of all.
    pub(super) fn fields(
        &self,
        name: &str,
        path: &[usize],
        given: &Node,
        of: &Type,
    ) -> Result<Vec<Field>, Diagnostic> {
        let written = unfolded(given)?;
        let parts: Vec<_> = match (&written.content, of) {
            _ if given.text() == Ok("_") => return Ok(Vec::new()),
            (Content::List(items), Type::Record(known)) if items.len() == known.len() => {
                items.iter().enumerate().collect()
            }
            (Content::List(_), Type::Record(known)) => {
                return Err(given.error(format_args!(
                    "expected a list of {}",
                    count(known.len(), "value")
                )));
            }
            (Content::Map(entries), Type::Record(known)) => {
                let names = || known.iter().map(|(name, _)| name);
                let place = |key: &Node| {
                    let field = key.text()?;
                    let unknown = || {
                        key.error(format_args!(
                            "unknown field `{field}`{}",
                            suggest(field, names())
                        ))
                    };
                    names().position(|name| name == field).ok_or_else(unknown)
                };
                entries
                    .iter()
                    .map(|(key, value)| Ok((place(key)?, value)))
                    .collect::<Result<_, Diagnostic>>()?
            }
            _ => {
                return Ok(vec![Field {
                    name: name.into(),
                    path: path.into(),
                    comparison: self.comparison(given, of, Style::default())?,
                }]);
            }
        };
        let mut all = Vec::new();
        for (place, value) in parts {
            let Type::Record(known) = of else { break };
            let own = format!("{name}.{}", known[place].0);
            all.extend(self.fields(
                own.trim_start_matches('.'),
                &[path, &[place]].concat(),
                value,
                &known[place].1,
            )?);
        }
        Ok(all)
    }
}

/// Turns a text in square or curly brackets into a list or a map. Any other node stays as it is.
pub(super) fn unfolded(node: &Node) -> Result<Node, Diagnostic> {
    let text = node.text().unwrap_or_default().trim();
    let part = |text: &str| node.with(Content::Text(text.trim().into()));
    if let Some(list) = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        return Ok(node.with(Content::List(
            split_list(list).into_iter().map(part).collect(),
        )));
    }
    let Some(fields) = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
    else {
        return Ok(node.clone());
    };
    let entry = |field: &str| {
        field
            .split_once(':')
            .map(|(name, value)| (part(name), part(value)))
    };
    let entries = split_list(fields)
        .into_iter()
        .map(entry)
        .collect::<Option<_>>();
    Ok(node.with(Content::map(
        entries.ok_or_else(|| node.error("a field is written `name: value`"))?,
    )?))
}

/// Returns the arguments of `Name(a, b)` as a list, or of `Name({a: 1})` as a map.
pub(super) fn arguments_in(node: &Node) -> Result<Option<Node>, Diagnostic> {
    let Some(list) = split_call(node.text()?)
        .1
        .map(|whole| whole[1..whole.len() - 1].trim())
    else {
        return Ok(None);
    };
    let is_named = list.starts_with('{') && split_list(list).len() == 1;
    unfolded(&node.with(Content::Text(if is_named {
        list.into()
    } else {
        format!("[{list}]").into()
    })))
    .map(Some)
}

/// Returns the candidates that are valid, or the first error if none is.
pub(super) fn valid_or_first_error<T>(
    candidates: impl Iterator<Item = Result<T, Diagnostic>>,
) -> Result<Vec<T>, Diagnostic> {
    let (good, mistakes): (Vec<_>, Vec<_>) = candidates.partition(Result::is_ok);
    if good.is_empty() { mistakes } else { good }
        .into_iter()
        .collect()
}
