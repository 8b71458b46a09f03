//! Parses JSON with comments and trailing commas.

use std::sync::Arc;

use jsonc_parser::{CollectOptions, ParseOptions, ast::Value, common::Ranged, parse_to_ast};

use crate::{
    Diagnostic,
    node::{Content, MAX_NESTING, Node, Source},
};

pub(super) fn parse(source: &Arc<Source>) -> Result<Node, Diagnostic> {
    // Otherwise `[1 000]` would be read as two numbers.
    let options = ParseOptions {
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let parsed =
        parse_to_ast(&source.text, &CollectOptions::default(), &options).map_err(|error| {
            source.error(
                error.range().start..error.range().end,
                error.kind().to_string().to_lowercase(),
            )
        })?;
    parsed
        .value
        .map_or(Ok(source.node(0..0, Content::Null)), |value| {
            node(source, &value, 0)
        })
}

fn node(source: &Arc<Source>, value: &Value<'_>, depth: usize) -> Result<Node, Diagnostic> {
    let span = value.start()..value.end();
    let content = match value {
        _ if depth > MAX_NESTING => return Err(source.too_deep(span)),
        Value::NullKeyword(_) => Content::Null,
        Value::StringLit(text) => Content::Text(text.value.as_ref().into()),
        Value::NumberLit(_) | Value::BooleanLit(_) => {
            Content::Text(source.text[span.clone()].into())
        }
        Value::Array(array) => Content::List(
            array
                .elements
                .iter()
                .map(|item| node(source, item, depth + 1))
                .collect::<Result<_, _>>()?,
        ),
        Value::Object(object) => {
            let entries = object.properties.iter().map(|property| {
                let key = &property.name;
                let key = source.node(key.start()..key.end(), Content::Text(key.as_str().into()));
                Ok((key, node(source, &property.value, depth + 1)?))
            });
            Content::map(entries.collect::<Result<_, Diagnostic>>()?)?
        }
    };
    Ok(source.node(span, content))
}
