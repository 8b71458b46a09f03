//! The matrix, which makes several tests of one file.

use std::collections::HashSet;

use chaintape_document::{Content, Diagnostic, Node};

use super::operands::Reader;
use crate::model::Operand;

const MAX_CASES: usize = 10_000;
const MAX_COLUMNS: usize = 100;

/// Returns the matrix's rows: a list as it is, or every combination of a map's lists. No matrix
/// gives one empty row.
fn cases(root: &Node) -> Result<Vec<Vec<(&Node, &Node)>>, Diagnostic> {
    let Some(matrix) = root.get("matrix") else {
        return Ok(vec![Vec::new()]);
    };
    let too_large = || {
        matrix.error(format_args!(
            "a matrix has 1 to {MAX_CASES} rows, of at most {MAX_COLUMNS} names"
        ))
    };
    let mut cases = Vec::new();
    for row in matrix.items() {
        let mut combined = vec![Vec::new()];
        for (name, values) in Some(row.entries()?)
            .filter(|row| row.len() <= MAX_COLUMNS)
            .ok_or_else(too_large)?
        {
            let values = if let Content::Map(_) = matrix.content {
                values.items()
            } else {
                std::slice::from_ref(values)
            };
            if combined.len() * values.len() > MAX_CASES {
                return Err(too_large());
            }
            combined = combined
                .iter()
                .flat_map(|case| {
                    values
                        .iter()
                        .map(move |value| [&case[..], &[(name, value)]].concat())
                })
                .collect();
        }
        cases.extend(combined);
    }
    if (1..=MAX_CASES).contains(&cases.len()) {
        Ok(cases)
    } else {
        Err(too_large())
    }
}

/// Returns what each row adds to the scenario's name, such as ` [price=0.9e18]`.
pub(super) fn labels(root: &Node) -> Result<Vec<String>, Diagnostic> {
    let mut labels = Vec::new();
    let mut seen = HashSet::new();
    for case in cases(root)? {
        let show = |node: &Node| {
            node.text()
                .map_or_else(|_| node.to_string().replace('"', ""), String::from)
        };
        let parts: Vec<_> = case
            .iter()
            .map(|(name, value)| format!("{}={}", show(name), show(value)))
            .collect();
        let label = if parts.is_empty() {
            String::new()
        } else {
            format!(" [{}]", parts.join(", "))
        };
        if let Some((_, value)) = case.last().filter(|_| !seen.insert(label.clone())) {
            return Err(value.error("the matrix has this row twice"));
        }
        labels.push(label);
    }
    Ok(labels)
}

impl Reader<'_> {
    /// Reads the values of each row, and declares the columns as variables. The first row gives
    /// their order and types.
    pub(super) fn matrix(&mut self, root: &Node) -> Result<Vec<Vec<(Node, Operand)>>, Diagnostic> {
        let cases = cases(root)?;
        let mut columns = Vec::new();
        for (name, value) in &cases[0] {
            columns.push((
                self.new_name(name)?,
                self.any(value)?.expression.of_type().clone(),
            ));
        }
        let read = |(case, row): (&Vec<(&Node, &Node)>, &Node)| {
            let differs = || row.error("every row of a matrix has the same names as the first");
            let value = |(column, of): &(String, _)| {
                let (name, value) = case
                    .iter()
                    .find(|(name, _)| name.text() == Ok(column))
                    .ok_or_else(differs)?;
                Ok(((*name).clone(), self.typed(value, of)?))
            };
            if case.len() == columns.len() {
                columns.iter().map(value).collect()
            } else {
                Err(differs())
            }
        };
        let places = root
            .items_of("matrix")
            .iter()
            .chain(std::iter::repeat(root));
        let cases = cases.iter().zip(places).map(read).collect();
        self.variables.extend(columns);
        cases
    }
}
