//! A backtest as users write it, in flags or in a configuration.

use std::path::{Path, PathBuf};

use alloy_primitives::Address;
use chaintape_checks::{AssertionConfig, DEFAULT_GAS_LIMIT, Expression, Scope, load_project};
use chaintape_contracts::{Artifact, load_abis, locate_artifact, split_address};
use chaintape_core::Span;

use crate::{BacktestConfig, NewCode, Overrides};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// What to check, as text and file names. The fields are the options of `chaintape backtest`.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "described with the options")]
pub struct Request {
    pub target: Option<Address>,
    pub assertion: Option<String>,
    pub args: Vec<String>,
    pub selector: Option<String>,
    pub gas_limit: Option<u64>,
    pub credible: Option<PathBuf>,
    pub artifacts: Option<PathBuf>,
    pub abis: Vec<String>,
    pub checks: Vec<String>,
    pub watches: Vec<String>,
    pub overrides: Vec<String>,
}

impl Request {
    /// Reads the files, relative to `folder`, and checks the expressions.
    pub fn config(&self, span: Span, folder: &Path) -> Result<BacktestConfig, Error> {
        let (assertions, overrides) = (self.assertions(folder)?, self.load_overrides(folder)?);
        let has_expressions = !self.checks.is_empty() || !self.watches.is_empty();
        if assertions.is_empty() && !has_expressions && self.overrides.is_empty() {
            return Err("nothing to check: give an assertion, a credible.toml, a check, a watch or an override".into());
        }
        let implied = assertions.iter().map(|(adopter, _)| *adopter).chain(overrides.addresses()).next();
        let target = self
            .target
            .or(implied.filter(|_| !has_expressions))
            .ok_or("a check or a watch needs `target`, the contract that `this` means")?;
        let scope = Scope {
            target: Some(target),
            abis: load_abis(&self.abis, folder, self.artifacts.as_deref())?,
            ..Scope::default()
        };
        let checks = self.checks.iter().map(|text| Expression::parse_check(text, "check", &scope));
        let watches = self.watches.iter().map(|text| Expression::parse(text, "watch", &scope));
        let (checks, watches) = (checks.collect::<Result<_, _>>()?, watches.collect::<Result<_, _>>()?);
        Ok(BacktestConfig { assertions, checks, watches, overrides, ..BacktestConfig::empty(target, span) })
    }

    fn assertions(&self, folder: &Path) -> Result<Vec<(Address, AssertionConfig)>, Error> {
        let mut assertions = Vec::new();
        if let Some(project) = &self.credible {
            let artifacts = self.artifacts.as_ref().map(|artifacts| folder.join(artifacts));
            assertions = load_project(&folder.join(project), artifacts.as_deref())?;
            assertions.retain(|(adopter, _)| self.target.is_none_or(|target| target == *adopter));
            if assertions.is_empty() {
                return Err(format!("{} has no assertion for the target", project.display()).into());
            }
        }
        match &self.assertion {
            Some(source) => {
                let (artifact, name) = if source.starts_with("0x") && !source.contains(['.', '/']) {
                    (Artifact::parse(source)?, None)
                } else {
                    let path = locate_artifact(source, folder, self.artifacts.as_deref())?;
                    (Artifact::load(&path)?, path.file_prefix().map(|name| name.to_string_lossy().into_owned()))
                };
                let config = AssertionConfig::new(&artifact, &self.args)?;
                let target = self.target.ok_or("an assertion needs a target")?;
                assertions.push((target, AssertionConfig { selector: self.selector.clone(), name, ..config }));
            }
            None if self.selector.is_some() || !self.args.is_empty() => {
                return Err("a selector or args need an assertion".into());
            }
            None => {}
        }
        assertions.iter_mut().for_each(|(_, config)| config.gas_limit = self.gas_limit.unwrap_or(DEFAULT_GAS_LIMIT));
        Ok(assertions)
    }

    fn load_overrides(&self, folder: &Path) -> Result<Overrides, Error> {
        let mut overrides = Overrides::default();
        for text in &self.overrides {
            let (address, path) =
                split_address(text).ok_or_else(|| format!("an override is ADDRESS=ARTIFACT, not `{text}`"))?;
            let (name, arguments) = path.split_at(path.find('(').filter(|_| path.ends_with(')')).unwrap_or(path.len()));
            let path = locate_artifact(name.trim_end(), folder, self.artifacts.as_deref())?;
            if overrides.insert(address, NewCode::load(&path, Some(arguments).filter(|text| !text.is_empty()))?) {
                return Err(format!("{address:#x} is overridden twice").into());
            }
        }
        Ok(overrides)
    }
}
