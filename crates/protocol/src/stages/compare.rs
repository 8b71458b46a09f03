//! Comparing indexed components with those that the test file expects.

use std::collections::BTreeSet;

use alloy_primitives::Bytes;
use chaintape_core::text::shorten;

use crate::{Component, ExpectedComponent, Report};

pub(super) fn compare(
    expected: &[ExpectedComponent],
    components: &[Component],
    report: &mut Report,
) {
    for expected in expected {
        report.compared += 1;
        let differences = match components
            .iter()
            .find(|component| component.id == expected.id)
        {
            Some(component) => differences(expected, component),
            None => {
                let ids: Vec<_> = components
                    .iter()
                    .take(20)
                    .map(|component| component.id.as_str())
                    .collect();
                vec![format!(
                    "it was not indexed; the index has [{}]",
                    ids.join(", ")
                )]
            }
        };
        report.problems.extend(
            differences
                .into_iter()
                .map(|difference| format!("{}: {difference}", expected.id)),
        );
    }
}

/// Formats a value as hex, followed by its text if it is readable.
fn show(value: &Bytes) -> String {
    let text = str::from_utf8(value)
        .ok()
        .filter(|text| text.len() > 3 && !text.contains(char::is_control));
    shorten(
        &text.map_or_else(|| value.to_string(), |text| format!("{value} ({text:?})")),
        1000,
    )
    .into_owned()
}

fn differences(expected: &ExpectedComponent, actual: &Component) -> Vec<String> {
    let tokens = |tokens: BTreeSet<String>| format!("[{}]", Vec::from_iter(tokens).join(", "));
    let mut fields = vec![
        (
            "tokens".into(),
            tokens(expected.tokens.iter().map(Bytes::to_string).collect()),
            tokens(
                actual
                    .tokens
                    .iter()
                    .map(|token| format!("{token:#x}"))
                    .collect(),
            ),
        ),
        (
            "creation_tx".into(),
            expected.creation_tx.to_string(),
            actual.creation_tx.to_string(),
        ),
    ];
    fields.extend(
        expected
            .protocol_type_name
            .clone()
            .map(|name| ("protocol_type_name".into(), name, actual.type_name.clone())),
    );
    fields.retain(|(_, expected, actual)| expected != actual);
    for (name, value) in &expected.static_attributes {
        let indexed = actual.static_attributes.get(name);
        if indexed != Some(value) {
            fields.push((
                format!("the static attribute `{name}`"),
                show(value),
                indexed.map_or("none".into(), show),
            ));
        }
    }
    fields
        .into_iter()
        .map(|(name, expected, actual): (String, _, _)| {
            format!("{name}: expected {expected}, indexed {actual}")
        })
        .collect()
}
