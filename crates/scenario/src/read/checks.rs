//! Reading the bindings' invariants, which must hold after each step, and their checks, which run
//! on each transaction.

use chaintape_checks::{ChecksFile, Scope, Type, WrittenCheck};
use chaintape_core::text::suggest;
use chaintape_document::{Content, Diagnostic, Node};

use super::operands::Reader;
use crate::model::Operand;

impl Reader<'_> {
    /// Whether a text starts with `on CONTRACT.FUNCTION` or `during CONTRACT`, and then ends or has a colon.
    fn is_trigger(&self, text: &str) -> bool {
        let start = text.split(':').next().unwrap_or_default().trim();
        let named = start
            .strip_prefix("on ")
            .and_then(|rest| Some(rest.split_once('.')?.0))
            .or(start.strip_prefix("during "));
        named.is_some_and(|name| {
            self.scope
                .addresses
                .iter()
                .any(|(known, _)| known == name.trim())
        })
    }

    /// Returns the named invariants, and separately those with a trigger, which run as checks.
    #[expect(
        clippy::type_complexity,
        reason = "they are two fields of the bindings"
    )]
    pub(super) fn invariants(
        &self,
        entries: &[Node],
    ) -> Result<(Vec<(String, Operand)>, Vec<Operand>), Diagnostic> {
        let mut invariants = Vec::new();
        let mut checks = Vec::new();
        for entry in entries {
            let pairs: Vec<_> = match &entry.content {
                Content::Map(named) => named
                    .iter()
                    .map(|(name, body)| (Some(name), body))
                    .collect(),
                _ => vec![(None, entry)],
            };
            for (key, body) in pairs {
                let name = key.unwrap_or(body).text()?;
                let key_is_trigger = key.is_some() && self.is_trigger(name);
                if key_is_trigger || body.text().is_ok_and(|text| self.is_trigger(text)) {
                    checks.push(
                        self.check(&WrittenCheck::new(key, key_is_trigger, body)?, &self.scope)?,
                    );
                } else {
                    invariants.push((name.into(), self.typed(body, &Type::Bool)?));
                }
            }
        }
        Ok((invariants, checks))
    }

    fn check(&self, written: &WrittenCheck, scope: &Scope) -> Result<Operand, Diagnostic> {
        match written.parse(scope, &self.variables)? {
            expression if expression.has_contract() => Ok(Operand {
                node: written.body.clone(),
                expression,
            }),
            _ => Err(written
                .body
                .error("whose transactions does this get? Give it a `target`")),
        }
    }

    /// Reads one entry of `checks`: a checks file, perhaps with a `target`, or a single check.
    /// Contract names are those of the bindings.
    pub(super) fn checks(&self, entry: &Node) -> Result<Vec<Operand>, Diagnostic> {
        let (file, usual) = match (&entry.content, entry.get("file")) {
            (Content::Text(_), _) => (ChecksFile::load(&entry.path()?)?, &[][..]),
            (_, Some(path)) => (
                ChecksFile::load(&path.path()?)?,
                entry.only(&["file", "target"])?.items_of("target"),
            ),
            _ => (
                ChecksFile::read(&entry.with(Content::List([entry.clone()].into())))?,
                &[][..],
            ),
        };
        let mut scope = self.scope.clone().into_owned();
        let mut checks = Vec::new();
        let only = if let [only] = &file.contracts[..] {
            std::slice::from_ref(&only.name)
        } else {
            &[]
        };
        for written in &file.checks {
            let targets = [&written.targets[..], usual, only]
                .into_iter()
                .find(|targets| !targets.is_empty())
                .unwrap_or_default();
            if targets.is_empty() {
                checks.push(self.check(written, &self.scope)?);
            }
            for target in targets {
                let name = target.text()?.trim();
                let names = scope.addresses.iter().map(|(name, _)| name);
                let unknown = || {
                    target.error(format_args!(
                        "the bindings have no contract `{name}`{}",
                        suggest(name, names.clone())
                    ))
                };
                scope.named_target = Some(
                    names
                        .clone()
                        .position(|known| known == name)
                        .ok_or_else(unknown)?,
                );
                let mut check = self.check(written, &scope)?;
                if targets.len() > 1 {
                    check.expression = check
                        .expression
                        .clone()
                        .named(format!("{} on {name}", check.expression.name()));
                }
                checks.push(check);
            }
        }
        Ok(checks)
    }
}
