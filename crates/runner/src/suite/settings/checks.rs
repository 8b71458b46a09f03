//! Loads a backtest's checks and watches, for each of its targets.

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use alloy_primitives::Address;
use chaintape_checks::{ChecksFile, Expression, Scope, WrittenCheck};
use chaintape_contracts::{Interface, locate_artifact};
use chaintape_core::{fs::folder_of, parse_address, text::suggest};
use chaintape_document::{Diagnostic, Node};

use super::BacktestSettings;

/// Parses an expression once for each target. If there are several, each has its target in its
/// name.
pub(super) fn for_each_target(
    targets: &[Address],
    scope: &Scope,
    parse: impl Fn(&mut Scope) -> Result<Expression, Diagnostic>,
) -> Result<Vec<Expression>, Diagnostic> {
    let mut scope = scope.clone();
    if targets.is_empty() {
        return Ok(vec![parse(&mut scope)?]);
    }
    let mut all = Vec::<Expression>::new();
    for &target in targets {
        scope.target = Some(target);
        let parsed = parse(&mut scope)?;
        // A trigger may name its own contract, so that all targets give the same expression.
        all.extend(
            all.iter()
                .all(|known| known.contract() != parsed.contract())
                .then_some(parsed),
        );
    }
    let is_one = all.len() == 1;
    let name = |own: Expression| match own.contract().filter(|_| !is_one) {
        Some(contract) => own
            .clone()
            .named(format!("{} on {contract:#x}", own.name())),
        None => own,
    };
    Ok(all.into_iter().map(name).collect())
}

impl BacktestSettings {
    /// Returns the checks of a file, and the scope with the file's contracts added.
    pub(super) fn load_checks(
        &self,
        path: &Path,
        folder: &Path,
        outer: &Scope,
    ) -> Result<(Vec<Expression>, Scope), Diagnostic> {
        let file = ChecksFile::load(path)?;
        let mut scope = outer.clone();
        let artifacts = self
            .artifacts
            .as_ref()
            .and_then(|artifacts| std::path::absolute(folder.join(artifacts)).ok());
        for contract in &file.contracts {
            let address = parse_address(contract.address.text()?)
                .map_err(|cause| contract.address.error(cause))?;
            scope
                .constants
                .push((contract.name.text()?.into(), address));
            for abi in &contract.abis {
                // A path is relative to the file, but a contract's name is searched for as with
                // `--abi`.
                let found = locate_artifact(abi.text()?, folder_of(path), artifacts.as_deref())
                    .or_else(|_| {
                        locate_artifact(
                            abi.text().unwrap_or_default(),
                            folder,
                            artifacts.as_deref(),
                        )
                    });
                scope.abis.push((
                    Some(address),
                    found
                        .and_then(|found| Interface::load(&found))
                        .map_err(|error| abi.error(error))?,
                ));
            }
        }
        let address_of = |node: &Node| {
            let text = node.text()?.trim();
            let names = scope.constants.iter().map(|(name, _)| name);
            match scope.constants.iter().find(|(name, _)| name == text) {
                Some((_, address)) => Ok(*address),
                None if text.starts_with("0x") => {
                    parse_address(text).map_err(|cause| node.error(cause))
                }
                None => Err(node.error(format_args!(
                    "`{text}` is not among the file's `contracts`{}",
                    suggest(text, names)
                ))),
            }
        };
        let targets_of = |check: &WrittenCheck| match (&check.targets[..], &scope.constants[..]) {
            ([], [(_, only)]) if self.target.is_empty() => Ok(vec![*only]),
            ([], _) => Ok(self.target.clone()),
            (own, _) => own.iter().map(address_of).collect(),
        };
        let targets = file
            .checks
            .iter()
            .map(targets_of)
            .collect::<Result<Vec<_>, _>>()?;
        let has_one_target =
            self.target.is_empty() && BTreeSet::from_iter(targets.iter().flatten()).len() == 1;
        let mut checks = Vec::new();
        for (check, targets) in file.checks.iter().zip(targets) {
            let parse = |scope: &mut Scope| {
                scope.is_other_target =
                    !has_one_target && scope.target.is_none_or(|own| !self.target.contains(&own));
                check.parse(scope, &[])
            };
            checks.extend(for_each_target(&targets, &scope, parse)?);
            if checks.last().is_some_and(|last| !last.has_contract()) {
                return Err(check.body.error(
                    "whose transactions does this get? Give it a `target`, or give --target",
                ));
            }
        }
        Ok((checks, scope))
    }
}

/// Drops repeated checks. Two different checks with one name are an error, since a report could not
/// tell them apart.
pub(super) fn without_repeats(checks: Vec<Expression>) -> Result<Vec<Expression>, String> {
    let mut seen = HashSet::new();
    let mut names = HashSet::new();
    let mut kept = Vec::new();
    for check in checks
        .into_iter()
        .filter(|check| seen.insert((check.name().to_owned(), check.meaning())))
    {
        let contract = check.contract().filter(|_| check.name() == check.text());
        let on_contract = contract.map(|contract| format!("{} on {contract:#x}", check.name()));
        match [check.name().to_owned()]
            .into_iter()
            .chain(on_contract)
            .find(|name| names.insert(name.clone()))
        {
            Some(name) => kept.push(check.named(name)),
            None => {
                return Err(format!(
                    "two checks have the name `{}`; give one of them another",
                    check.name()
                ));
            }
        }
    }
    Ok(kept)
}
