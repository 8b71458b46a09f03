//! Lists of steps, and the files that they include.

use std::path::PathBuf;

use chaintape_checks::Type;
use chaintape_document::{Content, Diagnostic, Node, Source};

use super::{
    operands::Reader,
    steps::{KEYS, MAX_STEPS},
    table,
};
use crate::model::{Expectation, Operation, Step};

const MAX_INCLUDES: usize = 10_000;
const MAX_DEPTH: usize = 16;

/// The stack of files that are being included, with counts of all files and steps so far.
#[derive(Default)]
pub(super) struct Includes {
    open: Vec<PathBuf>,
    files: usize,
    steps: usize,
}

impl Reader<'_> {
    /// Reads a list of steps, or the file of steps that `list` names.
    pub(super) fn steps(
        &mut self,
        list: Option<&Node>,
        includes: &mut Includes,
    ) -> Result<Vec<Step>, Diagnostic> {
        if let Some(
            file @ Node {
                content: Content::Text(_),
                ..
            },
        ) = list
        {
            return self.include(file, includes);
        }
        let mut steps = Vec::new();
        for node in list.map_or(&[][..], Node::items) {
            includes.steps += 1;
            match node.only(&KEYS)?.get("include") {
                _ if includes.steps > MAX_STEPS => {
                    return Err(node.error(format_args!("there are more than {MAX_STEPS} steps")));
                }
                Some(file) => {
                    node.only(&["include", "description"])
                        .map_err(|_| node.error("an `include` is a step of its own"))?;
                    steps.extend(self.include(file, includes)?);
                }
                None => steps.push(self.step(node)?),
            }
        }
        Ok(steps)
    }

    fn include(&mut self, file: &Node, includes: &mut Includes) -> Result<Vec<Step>, Diagnostic> {
        let path = file.path()?;
        let identity = path
            .canonicalize()
            .map_err(|error| file.error(format_args!("cannot read {}: {error}", path.display())))?;
        includes.files += 1;
        if includes.open.contains(&identity) {
            return Err(file.error("this file is being included already, so that would never end"));
        } else if includes.open.len() >= MAX_DEPTH || includes.files > MAX_INCLUDES {
            return Err(file.error(format_args!(
                "at most {MAX_INCLUDES} files are included, and at most {MAX_DEPTH} deep"
            )));
        }
        includes.open.push(identity);
        let source = Source::read(&path)?;
        let root = if table::is_table(&source) {
            table::steps(&source, self.bindings)?
        } else {
            source.parse()?
        };
        let steps = if let Content::Map(_) = root.content {
            let root = root.only(&[
                "$schema",
                "version",
                "description",
                "bindings",
                "actions",
                "expectedFinalState",
            ])?;
            if let Some(
                own @ Node {
                    content: Content::Map(_),
                    ..
                },
            ) = root.get("bindings")
            {
                return Err(own.error(
                    "an included file runs under the bindings of its scenario; put these in a file",
                ));
            }
            let mut steps = self.steps(root.get("actions"), includes)?;
            let ending = self.ending(root)?;
            for Expectation {
                subject,
                comparison,
                ..
            } in ending.iter().flat_map(|ending| &ending.expectations)
            {
                if subject.expression.looks_back() || comparison.expected.expression.looks_back() {
                    return Err(subject
                        .node
                        .error("an included file has no start to look back to; put this in one of its steps"));
                }
            }
            steps.extend(ending);
            steps
        } else {
            self.steps(Some(&root), includes)?
        };
        includes.open.pop();
        Ok(steps)
    }

    /// Reads `expectedFinalState` as a step that has only expectations.
    pub(super) fn ending(&mut self, root: &Node) -> Result<Option<Step>, Diagnostic> {
        let Some(node) = root.entry("expectedFinalState") else {
            return Ok(None);
        };
        // This step has no `caller` variable, but the locals have a value at its index.
        self.variables.push((String::new(), Type::Address));
        let expectations = self.expectations(node, false)?;
        self.variables.pop();
        if expectations.is_empty() {
            // An empty template is no mistake. Its run reports that nothing was checked.
            if root.get("actions").is_none_or(
                |steps| matches!(&steps.content, Content::List(steps) if steps.is_empty()),
            ) {
                return Ok(None);
            }
            return Err(node.error(
                "`expectedFinalState` expects nothing; name a state key under it, or leave it out",
            ));
        }
        Ok(Some(Step {
            expectations,
            ..Step::new(node.with(Content::Null), None, Operation::Nothing)
        }))
    }
}
