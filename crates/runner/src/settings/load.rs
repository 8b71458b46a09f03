//! Turns a backtest's settings into its configuration, by reading the files that they name.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
};

use alloy_primitives::{Address, Bytes};
use chaintape_backtest::BacktestConfig;
use chaintape_checks::{
    AssertionConfig, ChecksFile, DEFAULT_GAS_LIMIT, Expression, Scope, WrittenCheck, load_project,
};
use chaintape_contracts::{
    Artifact, Interface, Library, load_abis, locate_artifact, split_address,
};
use chaintape_core::{Span, fs::folder_of, parse_address, text::suggest};
use chaintape_document::{Diagnostic, Node};
use chaintape_history::{BlockRange, History, Resolved, UnresolvedRange};

use super::{
    BacktestSettings,
    discovery::{Known, KnownContracts, SetupError},
    patch::with_layouts,
};
use crate::inputs::digest;

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;

/// The highest gas limit that a user may set, since only gas bounds an assertion's time and memory.
const MAX_GAS_LIMIT: u64 = 10_000_000_000;

/// A backtest that lacks only the numbers of its blocks.
#[derive(Debug, Clone)]
pub struct LoadedBacktest {
    config: BacktestConfig,
    /// The range, as it was written.
    pub range: BlockRange,
    /// The range in block numbers, if those were needed to find the checks.
    resolved: Option<Resolved>,
    /// Every ABI that the backtest was given.
    pub abis: Vec<(Option<Address>, Interface)>,
}

impl LoadedBacktest {
    /// The first target.
    pub fn target(&self) -> Address {
        self.config.target
    }

    /// Returns the contracts that need not be known, but whose lookup improves the run: overridden
    /// ones for their old layout, and bound addresses that may have no code.
    pub(super) fn worth_looking_up(&self, settings: &BacktestSettings) -> Vec<Address> {
        let bound = settings.bound_addresses();
        let may_be_actors = settings.target.is_empty() && bound.len() > 1;
        with_layouts(&self.config.overrides)
            .chain(bound.into_iter().filter(|_| may_be_actors))
            .collect()
    }

    /// Keeps the range that was resolved for `contracts`, unless the backtest has others, which may
    /// have been deployed earlier.
    pub(super) fn with_range(self, resolved: Resolved, contracts: &[Address]) -> Self {
        let is_its_own = self
            .config
            .contracts()
            .iter()
            .all(|own| contracts.contains(own));
        Self {
            resolved: is_its_own.then_some(resolved),
            ..self
        }
    }

    /// Returns the configuration for this span.
    pub fn over(&self, span: Span) -> BacktestConfig {
        BacktestConfig {
            span,
            ..self.config.clone()
        }
    }

    /// Resolves the range, and returns the configuration for it. A range that `is_split` over jobs
    /// must not move with the chain's head.
    pub async fn resolve(
        &self,
        history: &History,
        is_split: bool,
    ) -> Result<BacktestConfig, UnresolvedRange> {
        let resolved = match &self.resolved {
            Some(resolved) => resolved.clone(),
            None => {
                self.range
                    .resolve(
                        history,
                        &self.config.contracts(),
                        self.config.options.chain_id,
                    )
                    .await?
            }
        };
        match resolved.span {
            Span::Blocks(blocks) if is_split && resolved.is_moving => {
                Err(UnresolvedRange::Absent(format!(
                    "a range that moves with the chain cannot be split, as each job would see another; it is blocks {} to {} now, so give every job those numbers",
                    blocks.start(),
                    blocks.end()
                )))
            }
            span => Ok(self.over(span)),
        }
    }

    /// Returns a digest that is equal for two backtests that check the same things.
    pub fn digest(&self) -> String {
        let BacktestConfig {
            target,
            assertions,
            checks,
            watches,
            calls_only,
            allow_unexercised,
            options,
            ..
        } = &self.config;
        let assertions = assertions
            .iter()
            .map(|(adopter, own)| (adopter, &own.creation_code, &own.selector, own.gas_limit));
        let expressions = |all: &[Expression]| {
            Vec::from_iter(
                all.iter()
                    .map(|own| format!("{:?}", (own.name(), own.meaning()))),
            )
        };
        let flags = (
            calls_only,
            allow_unexercised,
            options.hardfork.map(|fork| fork.to_string()),
        );
        digest(format!(
            "{:?}",
            (
                target,
                Vec::from_iter(assertions),
                expressions(checks),
                expressions(watches),
                flags
            )
        ))
    }
}

/// Parses an expression once for each target. If there are several, each has its target in its
/// name.
fn for_each_target(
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

/// Returns the contracts that have an assertion, a check, a watch, a suite or an override.
fn used_by(config: &BacktestConfig) -> Vec<Address> {
    let checked = config
        .checks
        .iter()
        .chain(&config.watches)
        .filter_map(Expression::contract);
    let checked = checked.chain(
        config
            .properties
            .iter()
            .flat_map(|suite| suite.targets.iter().copied()),
    );
    config
        .assertions
        .iter()
        .map(|(adopter, _)| *adopter)
        .chain(checked)
        .chain(config.overrides.addresses())
        .collect()
}

impl BacktestSettings {
    /// Reads the files, relative to `folder`, and parses the expressions within `scope`. Returns
    /// `None` if the standard checks should run, but no contract is `known` yet.
    pub(super) fn load(
        &self,
        folder: &Path,
        known: Option<&KnownContracts>,
        scope: &Scope,
    ) -> Result<Option<LoadedBacktest>, SetupError> {
        let mut loaded = self
            .load_given(folder, known, scope)
            .map_err(SetupError::Input)?;
        if self.runs_standards() && !self.target.is_empty() {
            let Some(known) = known else { return Ok(None) };
            let mut add = |&target| {
                self.add_standards(
                    &mut loaded.config,
                    target,
                    known.get(&target).and_then(Option::as_ref),
                )
            };
            let refusals: Vec<_> = self
                .target
                .iter()
                .filter_map(|target| add(target).err())
                .collect();
            let is_excused = self.allow_unexercised && !used_by(&loaded.config).is_empty();
            refusals
                .into_iter()
                .find(|refusal| !is_excused || matches!(refusal, SetupError::Input(_)))
                .map_or(Ok(()), Err)?;
        }
        let config = &mut loaded.config;
        config.checks =
            without_repeats(std::mem::take(&mut config.checks)).map_err(SetupError::input)?;
        config.target = self.first_target(config).map_err(SetupError::input)?;
        Ok(Some(loaded))
    }

    fn add_standards(
        &self,
        config: &mut BacktestConfig,
        target: Address,
        known: Option<&Known>,
    ) -> Result<(), SetupError> {
        let inspected = &known.ok_or(SetupError::NoCode(target))?.inspected;
        // Each file declares what it uses, so it means the same whatever ABIs are known.
        let scope = Scope {
            target: Some(target),
            ..Scope::default()
        };
        for standard in inspected.standards() {
            for check in standard.file().map_err(SetupError::input)?.checks {
                let check = check.parse(&scope, &[]).map_err(SetupError::input)?;
                let name = format!("{} on {target:#x}", check.name());
                config.checks.push(if self.target.len() > 1 {
                    check.named(name)
                } else {
                    check
                });
            }
        }
        config.recognised.push(inspected.recognised());
        if used_by(config).contains(&target) {
            Ok(())
        } else {
            Err(SetupError::NothingFits(target))
        }
    }

    /// Returns the backtest's main target. It fails if nothing is checked on one of the targets.
    fn first_target(&self, config: &BacktestConfig) -> Result<Address, String> {
        let used = used_by(config);
        let nothing =
            "nothing to check: give a target, a file of checks, a credible.toml or an override";
        let target = *used
            .first()
            .map(|first| self.target.first().unwrap_or(first))
            .ok_or(nothing)?;
        // A proxy may be a target only because its implementation is overridden.
        let is_idle = |own: &&Address| {
            !used.contains(own)
                && !self.runs_standards()
                && (**own != target || self.overrides.is_empty())
        };
        self.target.iter().find(is_idle).map_or(Ok(target), |idle| {
            Err(format!("nothing is checked on the target {idle:#x}, as each check and assertion names another"))
        })
    }

    /// Loads everything that the user gave, without the standard checks.
    fn load_given(
        &self,
        folder: &Path,
        known: Option<&KnownContracts>,
        scope: &Scope,
    ) -> Result<LoadedBacktest, Error> {
        let range = self.range()?;
        if self.gas_limit > Some(MAX_GAS_LIMIT) {
            return Err(format!("the gas limit is too high; the most is {MAX_GAS_LIMIT}").into());
        }
        let libraries = self
            .libraries
            .iter()
            .map(|text| text.parse())
            .collect::<Result<Vec<_>, _>>()?;
        let assertions = self.assertions(folder, &libraries)?;
        let properties = self.suites(folder, &libraries, known)?;
        let mut scope = Scope {
            abis: load_abis(&self.abi, folder, self.artifacts.as_deref())?,
            ..scope.clone()
        };
        for (&address, known) in known.into_iter().flatten() {
            let is_given = scope
                .abis
                .iter()
                .any(|(own, _)| own.map_or(self.target.contains(&address), |own| own == address));
            let found = known
                .iter()
                .filter(|known| !is_given || !known.published.is_empty());
            scope
                .abis
                .extend(found.map(|known| (Some(address), known.interface())));
        }
        if self.target.is_empty() && !(self.check.is_empty() && self.watch.is_empty()) {
            return Err("a check or a watch needs `target`, the contract that `this` means".into());
        }
        let mut checks = Vec::new();
        let mut watches = Vec::new();
        let mut abis = scope.abis.clone();
        for text in &self.check {
            checks.extend(for_each_target(&self.target, &scope, |scope| {
                Expression::parse_check(text, "check", scope)
            })?);
        }
        for path in &self.checks {
            let (more, mut own) = self.load_checks(&folder.join(path), folder, &scope)?;
            checks.extend(more);
            abis.extend(own.abis.split_off(scope.abis.len()));
        }
        for text in &self.watch {
            watches.extend(for_each_target(&self.target, &scope, |scope| {
                Expression::parse(text, "watch", scope)
            })?);
        }
        let config = BacktestConfig {
            assertions,
            checks,
            watches,
            properties,
            overrides: self.patch(folder, &libraries, &scope)?,
            exhaustive: self.exhaustive,
            calls_only: self.calls_only,
            allow_unexercised: self.allow_unexercised,
            options: self.options(),
            ..BacktestConfig::empty(Address::ZERO, Span::Blocks(0..=0))
        };
        Ok(LoadedBacktest {
            config,
            range,
            resolved: None,
            abis,
        })
    }

    /// Returns the checks of a file, and the scope with the file's contracts added.
    fn load_checks(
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

    /// Loads the assertions of `credible.toml` and of `--assertion`, each with its adopter.
    fn assertions(
        &self,
        folder: &Path,
        libraries: &[Library],
    ) -> Result<Vec<(Address, AssertionConfig)>, Error> {
        let mut assertions = Vec::new();
        if let Some(project) = &self.credible {
            let artifacts = self
                .artifacts
                .as_ref()
                .map(|artifacts| folder.join(artifacts));
            assertions = load_project(&folder.join(project), artifacts.as_deref())?;
            assertions
                .retain(|(adopter, _)| self.target.is_empty() || self.target.contains(adopter));
            if assertions.is_empty() {
                return Err(
                    format!("{} has no assertion for the target", project.display()).into(),
                );
            }
        }
        match self.assertion.len() + self.properties.len() {
            _ if self.selector.is_none() && self.args.is_empty() => {}
            0 => return Err("a selector or args need an assertion".into()),
            _ if self.selector.is_some() && self.assertion.is_empty() => {
                return Err("a selector needs an assertion".into());
            }
            1 => {}
            _ => {
                return Err(
                    "a selector or args are for one assertion or suite; write each one's arguments as in 'Cap(1 ether)'".into(),
                );
            }
        }
        for text in &self.assertion {
            let (adopters, source) = split_address(text)?
                .map_or((self.target.clone(), &**text), |(own, rest)| {
                    (vec![own], rest)
                });
            if adopters.is_empty() {
                return Err("an assertion needs a target".into());
            }
            let config = self.assertion_from(source, folder, libraries)?;
            for adopter in adopters {
                let is_known =
                    |(known, own): &(Address, AssertionConfig)| (*known, own) == (adopter, &config);
                assertions
                    .extend((!assertions.iter().any(is_known)).then(|| (adopter, config.clone())));
            }
        }
        let mut seen = HashMap::<_, usize>::new();
        for (adopter, config) in &mut assertions {
            config.gas_limit = self.gas_limit.unwrap_or(DEFAULT_GAS_LIMIT);
            let name = config
                .label
                .clone()
                .or(config.name.clone())
                .unwrap_or_else(|| "bytecode".into());
            let times = seen
                .entry((*adopter, name.clone()))
                .and_modify(|times| *times += 1)
                .or_insert(1);
            if *times > 1 {
                config.label = Some(format!("{name} #{times}"));
            } else if self.assertion.len() > 1 {
                config.label = Some(name);
            }
        }
        Ok(assertions)
    }

    fn assertion_from(
        &self,
        text: &str,
        folder: &Path,
        libraries: &[Library],
    ) -> Result<AssertionConfig, Error> {
        let (source, arguments) = chaintape_core::text::split_call(text);
        let (artifact, name) = if source.starts_with("0x") && !source.contains(['.', '/']) {
            (Artifact::parse(source)?, None)
        } else {
            let path = locate_artifact(source, folder, self.artifacts.as_deref())?;
            let name = path
                .file_prefix()
                .map(|name| format!("{}{}", name.display(), arguments.unwrap_or_default()));
            (Artifact::load_linked(&path, libraries)?, name)
        };
        let config = AssertionConfig::new(
            &Artifact {
                abi: None,
                bytecode: self.creation_code(&artifact, arguments)?,
            },
            &[],
        )?;
        Ok(AssertionConfig {
            selector: self.selector.clone(),
            name,
            abi: artifact.abi,
            ..config
        })
    }

    /// Returns the creation code with the `arguments` that follow the contract's name, or else with
    /// `args`.
    pub(super) fn creation_code(
        &self,
        artifact: &Artifact,
        arguments: Option<&str>,
    ) -> Result<Bytes, Error> {
        match arguments {
            None => Ok(artifact.creation_code(&self.args)?),
            Some(_) if self.args.is_empty() => Ok(artifact.creation_code_with_tuple(arguments)?),
            Some(_) => Err("give the arguments after the name, or as args, but not both".into()),
        }
    }
}

/// Drops repeated checks. Two different checks with one name are an error, since a report could not
/// tell them apart.
fn without_repeats(checks: Vec<Expression>) -> Result<Vec<Expression>, String> {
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
