//! Loads a backtest's Credible Layer assertions.

use std::{collections::HashMap, path::Path};

use alloy_primitives::Address;
use chaintape_checks::{AssertionConfig, DEFAULT_GAS_LIMIT, load_project};
use chaintape_contracts::{Artifact, Library, locate_artifact, split_address};
use chaintape_core::text::split_call;

use super::{BacktestSettings, load::Error};

impl BacktestSettings {
    /// Loads the assertions of `credible.toml` and of `--assertion`, each with its adopter.
    pub(super) fn assertions(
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
        let (source, arguments) = split_call(text);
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
}
