//! Loads a backtest's patch: its overrides, their initializer, and their storage collisions.

use std::path::Path;

use alloy_primitives::Address;
use chaintape_backtest::{NewCode, Overrides};
use chaintape_checks::{Invocation, Scope};
use chaintape_contracts::{Layout, Library, locate_artifact, split_address};
use chaintape_core::text::split_call;

use super::{BacktestSettings, load::Error};

/// Reads the code of each `ADDRESS=ARTIFACT`, relative to `folder`.
pub fn load_patch(
    texts: &[String],
    folder: &Path,
    artifacts: Option<&Path>,
    libraries: &[Library],
) -> Result<Overrides, Error> {
    let mut overrides = Overrides::default();
    for text in texts {
        let (address, path) = split_address(text)?
            .ok_or_else(|| format!("an override is ADDRESS=ARTIFACT, not `{text}`"))?;
        let (name, arguments) = split_call(path);
        let path = locate_artifact(name, folder, artifacts)?;
        if overrides.insert(address, NewCode::load_linked(&path, arguments, libraries)?) {
            return Err(format!("{address:#x} is overridden twice").into());
        }
    }
    Ok(overrides)
}

/// The overridden contracts whose new layout is known, so that their old one is worth looking for.
pub(super) fn with_layouts(patch: &Overrides) -> impl Iterator<Item = Address> {
    patch
        .codes()
        .filter(|(_, new)| new.interface.storage_layouts().next().is_some())
        .map(|(address, _)| address)
}

/// Whether `new` is a later version of `old`: it has most of the old variables, by name.
fn is_version_of(new: &Layout, old: &Layout) -> bool {
    2 * old
        .variables
        .iter()
        .filter(|own| new.variables.iter().any(|other| other.name == own.name))
        .count()
        > old.variables.len()
}

impl BacktestSettings {
    pub(super) fn patch(
        &self,
        folder: &Path,
        libraries: &[Library],
        scope: &Scope,
    ) -> Result<Overrides, Error> {
        let mut patch = load_patch(
            &self.overrides,
            folder,
            self.artifacts.as_deref(),
            libraries,
        )?;
        if patch.is_empty()
            && (self.isolated || self.initializer.is_some() || !self.must_stop.is_empty())
        {
            return Err("`isolated`, `initializer` and `must_stop` need an override".into());
        }
        if let Some(text) = &self.initializer {
            // The target may be a proxy of any of the new codes.
            let target = self.target.first().copied().or(patch.addresses().next());
            let abis = patch.codes().flat_map(|(address, new)| {
                [None, Some(address)].map(|own| (own, new.interface.clone()))
            });
            let scope = Scope {
                target,
                abis: abis.chain(scope.abis.clone()).collect(),
                ..scope.clone()
            };
            let call = Invocation::parse(text, &scope, &[]);
            patch.initializer = Some(call.map_err(|error| error.in_text(text, "initializer"))?);
        }
        for address in Vec::from_iter(patch.addresses()) {
            patch.compare_layouts(address, |new| self.old_layouts(address, new, scope));
        }
        patch.is_isolated = self.isolated;
        patch.initializer_from = self.initializer_from;
        patch.must_stop = self.must_stop.clone();
        Ok(patch)
    }

    /// The layouts in `scope` that describe the contract which gets the layout `new`.
    fn old_layouts<'a>(&self, address: Address, new: &Layout, scope: &'a Scope) -> Vec<&'a Layout> {
        let all = scope.abis.iter().flat_map(|(owner, interface)| {
            interface.storage_layouts().map(move |old| (owner, old))
        });
        // A layout with no address is the target's, which may be this contract's proxy or quite another contract.
        let own = all.filter(|(owner, old)| match owner {
            Some(owner) => *owner == address,
            None => {
                self.target.iter().all(|&target| target == address) && self.overrides.len() == 1
                    || is_version_of(new, old)
            }
        });
        own.map(|(_, old)| old).collect()
    }
}
