//! Loads a backtest's suites of properties.

use std::path::Path;

use alloy_primitives::Address;
use chaintape_checks::{Environment, Project, PropertiesConfig};
use chaintape_contracts::{Artifact, Interface, Library, locate_artifact};
use chaintape_core::{Secrets, parse_address, text::split_call};

use super::{BacktestSettings, discovery::KnownContracts, load::Error};

impl BacktestSettings {
    /// Returns the addresses that the suites are given. Without a target, the contracts among them
    /// are the targets.
    pub(super) fn bound_addresses(&self) -> Vec<Address> {
        let texts = self
            .bind
            .iter()
            .chain(&self.args)
            .chain(&self.properties)
            .filter(|_| !self.properties.is_empty());
        let words = texts
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric()))
            .filter(|word| word.starts_with("0x"));
        let mut addresses = Vec::new();
        for address in words.filter_map(|word| parse_address(word).ok()) {
            addresses.extend((!addresses.contains(&address)).then_some(address));
        }
        addresses
    }

    pub(super) fn suites(
        &self,
        folder: &Path,
        libraries: &[Library],
        known: Option<&KnownContracts>,
    ) -> Result<Vec<PropertiesConfig>, Error> {
        let binding = |text: &String| match text.split_once('=') {
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => Err(format!(
                "a binding is NAME=VALUE, such as vault=0x…, not `{text}`"
            )),
        };
        let bindings = self
            .bind
            .iter()
            .map(binding)
            .collect::<Result<Vec<_>, _>>()?;
        let mut targets = self.target.clone();
        if targets.is_empty() {
            let is_actor = |address: &Address| {
                known
                    .and_then(|known| known.get(address))
                    .is_some_and(Option::is_none)
            };
            targets.extend(
                self.bound_addresses()
                    .into_iter()
                    .filter(|address| !is_actor(address)),
            );
        }
        if self.properties.is_empty() && !bindings.is_empty() {
            return Err("`bind` needs a suite of `properties`".into());
        }
        let mut suites = Vec::<PropertiesConfig>::new();
        for text in &self.properties {
            let (source, arguments) = split_call(text);
            let path = locate_artifact(source, folder, self.artifacts.as_deref())?;
            let artifact = Artifact::load_linked(&path, libraries)?;
            let interface = Interface::load(&path)?;
            let name = format!(
                "{}{}",
                interface.name.as_deref().unwrap_or(source),
                arguments.unwrap_or_default()
            );
            if targets.is_empty() {
                let help =
                    "point its variables at the real contracts with --bind NAME=0x… or --args 0x…";
                return Err(format!(
                    "{name} is tied to no contract of the chain, so it would say nothing of it; {help}"
                )
                .into());
            } else if suites.iter().any(|suite| suite.name == name) {
                return Err(format!("two suites have the name {name}").into());
            }
            let creation_code = self.creation_code(&artifact, arguments)?;
            let suite = PropertiesConfig {
                name,
                creation_code,
                interface,
                bindings: bindings.clone(),
                targets: targets.clone(),
                environment: Environment(public_variable),
                project: Project {
                    folder: folder.into(),
                    artifacts: self.artifacts.clone(),
                },
            };
            suite.validate()?;
            suites.push(suite);
        }
        Ok(suites)
    }
}

/// Returns an environment variable, unless it holds a secret or a URL.
fn public_variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let mut secrets = Secrets::default();
    secrets.add_variable(name, &value);
    (secrets.is_empty() && !value.contains("://")).then_some(value)
}
