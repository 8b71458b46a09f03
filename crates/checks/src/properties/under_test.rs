//! Tells the contracts under test from a suite's handlers and other helpers, by the path of their
//! source.

use std::{collections::HashMap, path::PathBuf};

use alloy_primitives::B256;
use chaintape_contracts::{Interface, artifacts_of};
use parking_lot::Mutex;
use revm::state::AccountInfo;

/// A source path that contains one of these belongs to a test helper.
const HELPERS: [&str; 9] = [
    "test",
    ".t.sol",
    "handler",
    "invariant",
    "fuzz",
    "echidna",
    "medusa",
    "crytic",
    "propert",
];

/// The location of a suite's Foundry or Hardhat project.
#[derive(Debug, Clone, Default)]
pub struct Project {
    /// The folder from which the project is searched for.
    pub folder: PathBuf,
    /// The folder of the artifacts, if it is not the default.
    pub artifacts: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub(super) struct ContractsUnderTest(Mutex<HashMap<B256, Option<String>>>);

impl ContractsUnderTest {
    /// The name of the project's contract that has this code, unless that is a helper of the
    /// `suite`.
    pub(super) fn name_of(
        &self,
        account: &AccountInfo,
        project: &Project,
        suite: &Interface,
    ) -> Option<String> {
        let look_up = || {
            let code = account.code.as_ref()?.original_bytes();
            let own = Interface::load(
                &artifacts_of(&[code], &project.folder, project.artifacts.as_deref())
                    .ok()?
                    .pop()??,
            )
            .ok()?;
            let is_helper = |path: &String| {
                HELPERS
                    .iter()
                    .any(|word| path.to_lowercase().contains(word))
                    || suite.source.as_ref() == Some(path)
            };
            own.name
                .filter(|_| own.source.is_some_and(|path| !is_helper(&path)))
        };
        self.0
            .lock()
            .entry(account.code_hash)
            .or_insert_with(look_up)
            .clone()
    }
}
