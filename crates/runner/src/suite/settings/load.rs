//! Turns a backtest's settings into its configuration, by reading the files that they name.

use std::path::Path;

use alloy_primitives::{Address, Bytes};
use chaintape_backtest::BacktestConfig;
use chaintape_checks::{Expression, Scope};
use chaintape_contracts::{Artifact, load_abis};
use chaintape_core::Span;

use super::{
    BacktestSettings, LoadedBacktest,
    checks::{for_each_target, without_repeats},
    discovery::{KnownContract, KnownContracts, SetupError},
};

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;

/// The highest gas limit that a user may set, since only gas bounds an assertion's time and memory.
const MAX_GAS_LIMIT: u64 = 10_000_000_000;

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
        known: Option<&KnownContract>,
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
