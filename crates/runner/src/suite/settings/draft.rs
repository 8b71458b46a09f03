//! Completes a backtest's settings with what only the chain can tell.
//!
//! A check may call a function that no given ABI has. Parsing then fails, and notes the contracts
//! that it did not know. Those are looked up, and the settings are loaded again. This repeats until
//! they load, or until a round finds no new contract, and the parse error stands.

use std::path::Path;

use alloy_primitives::Address;
use chaintape_checks::{Expression, Scope};

use super::{
    BacktestSettings, LoadedBacktest,
    discovery::{Discovery, KnownContracts, Lookup, SetupError},
};

/// A backtest whose files are read, and whose contracts may still have to be looked up.
#[derive(Debug)]
pub struct Draft<'a> {
    settings: &'a BacktestSettings,
    folder: &'a Path,
    /// The result of loading. It is `Ok(None)` if the standard checks are still to be found.
    loaded: Result<Option<LoadedBacktest>, SetupError>,
    /// The contracts on which a check uses an unknown name.
    unknown: Vec<Expression>,
}

impl BacktestSettings {
    /// Reads the files, relative to `folder`, and parses the expressions. A mistake that a lookup
    /// may still resolve does not fail yet.
    pub fn draft<'a>(&'a self, folder: &'a Path) -> Result<Draft<'a>, SetupError> {
        match self.draft_with(folder, None) {
            Draft {
                loaded: Err(load_error),
                unknown,
                ..
            } if unknown.is_empty() => Err(load_error),
            draft => Ok(draft),
        }
    }

    fn draft_with<'a>(&'a self, folder: &'a Path, known: Option<&KnownContracts>) -> Draft<'a> {
        let scope = Scope::default();
        let loaded = self.load(folder, known, &scope);
        let unknown = std::mem::take(&mut *scope.unknown.lock());
        Draft {
            settings: self,
            folder,
            loaded,
            unknown,
        }
    }
}

impl Draft<'_> {
    /// Returns the error that stands if the contracts cannot be looked up.
    pub fn into_error(self) -> Option<SetupError> {
        self.loaded.err()
    }

    /// Looks up the contracts that have to be known, and no others.
    pub async fn complete(self, lookup: &Lookup) -> Result<LoadedBacktest, SetupError> {
        let Self {
            settings,
            folder,
            loaded,
            unknown,
        } = self;
        let load_error = match loaded {
            Ok(Some(loaded)) if loaded.optional_lookups(settings).is_empty() => return Ok(loaded),
            Ok(Some(loaded)) => {
                return match settings
                    .discover(folder, lookup, unknown, loaded.optional_lookups(settings))
                    .await
                {
                    Err(SetupError::Inspect(cause)) if cause.is_miss => {
                        tracing::warn!(
                            "the cassette does not tell what the contracts are, so only --abi gives their layouts: {cause}"
                        );
                        Ok(loaded)
                    }
                    outcome => outcome,
                };
            }
            Ok(None) => None,
            Err(load_error) => Some(load_error),
        };
        match (
            settings.discover(folder, lookup, unknown, Vec::new()).await,
            load_error,
        ) {
            (Err(SetupError::Inspect(cause)), Some(load_error)) if cause.is_miss => Err(load_error),
            (Err(cause @ (SetupError::Inspect(_) | SetupError::Range(_))), Some(load_error)) => {
                Err(SetupError::Unresolved(load_error.into(), cause.into()))
            }
            (outcome, _) => outcome,
        }
    }
}

impl BacktestSettings {
    async fn discover(
        &self,
        folder: &Path,
        lookup: &Lookup,
        mut unknown: Vec<Expression>,
        mut wanted: Vec<Address>,
    ) -> Result<LoadedBacktest, SetupError> {
        let range = self.range().map_err(SetupError::input)?;
        let options = self.options();
        let targets = if self.runs_standards() {
            &self.target[..]
        } else {
            &[]
        };
        let range = if targets.is_empty() {
            range.without_search()
        } else {
            range
        };
        let resolved = range
            .resolve(&lookup.history, targets, options.chain_id)
            .await?;
        let mut discovery = Discovery::start(
            lookup,
            (&resolved.span, &options),
            (folder, self.artifacts.as_deref()),
        )
        .await?;
        for &target in targets {
            discovery.look_up_at_both_ends(target).await?;
        }
        let mut load_error = None;
        loop {
            let mut has_new_contract = false;
            for contract in unknown {
                has_new_contract |= discovery.look_up_expression(contract, &self.target).await?;
            }
            for &contract in &wanted {
                discovery.look_up(contract).await?;
            }
            if let Some(load_error) = load_error.filter(|_| !has_new_contract) {
                return Err(load_error);
            }
            let draft = self.draft_with(folder, Some(&discovery.known));
            (load_error, unknown) = match draft.loaded {
                Ok(loaded) => {
                    let loaded = loaded.ok_or_else(|| SetupError::input("nothing to check"))?;
                    wanted = loaded.optional_lookups(self);
                    if wanted
                        .iter()
                        .all(|contract| discovery.known.contains_key(contract))
                    {
                        return Ok(loaded.with_range(resolved, targets));
                    }
                    (None, Vec::new())
                }
                Err(load_error) => (Some(load_error), draft.unknown),
            };
        }
    }
}
