//! Credible Layer assertions.

mod environment;
mod interface;
mod load;
mod phevm;
mod run;
mod switch;
mod triggers;
mod views;

use std::collections::BTreeMap;

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Bytes, Selector, U256};
use chaintape_evm::{Artifact, ArtifactError, Executed};
use revm::bytecode::Bytecode;

pub use self::load::LoadError;
use self::{interface::Spec, triggers::Trigger};
use crate::Verdict;

/// The gas that an assertion function may use, unless the configuration says otherwise.
pub const DEFAULT_GAS_LIMIT: u64 = 300_000;

/// An assertion contract, and how to run it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AssertionConfig {
    /// The creation code, followed by the encoded constructor arguments.
    pub creation_code: Bytes,
    /// Gives functions and errors their names.
    pub abi: Option<JsonAbi>,
    /// The one function to run, by name or by its four bytes. With none, all that are registered.
    pub selector: Option<String>,
    /// A function that uses more gas than this fails.
    pub gas_limit: u64,
}

impl AssertionConfig {
    /// Runs all functions of `artifact`, constructed with these arguments.
    pub fn new(artifact: &Artifact, arguments: &[String]) -> Result<Self, ArtifactError> {
        let creation_code = artifact.creation_code(arguments)?;
        Ok(Self { creation_code, abi: artifact.abi.clone(), selector: None, gas_limit: DEFAULT_GAS_LIMIT })
    }
}

/// An assertion contract that is deployed and has registered its triggers.
#[derive(Debug, Clone)]
pub struct Assertion {
    code: Bytecode,
    storage: BTreeMap<U256, U256>,
    /// What the constructor deployed. They are gone by the time a function runs.
    children: Vec<Address>,
    spec: Spec,
    triggers: Vec<(Selector, Trigger)>,
    abi: Option<JsonAbi>,
    gas_limit: u64,
}

impl Assertion {
    /// Runs each function that the transaction triggers, with `adopter` as the protected contract.
    ///
    /// The execution must have its journal.
    pub fn judge(&self, adopter: Address, tx: &Executed<'_>) -> Verdict {
        let (calls, Some(journal)) = (&tx.execution.calls, &tx.execution.journal) else {
            return Verdict::Error("the transaction's journal was not kept".into());
        };
        let fired = self.triggers.iter().filter(|(_, trigger)| trigger.fires(adopter, calls, journal));
        let mut functions: Vec<_> = fired.map(|(function, _)| *function).collect();
        functions.dedup();
        let verdicts = functions.into_iter().map(|function| run::run(self, function, adopter, tx, journal));
        verdicts.fold(Verdict::NotTriggered, Verdict::and)
    }

    /// The registered functions.
    pub fn functions(&self) -> Vec<String> {
        let mut names: Vec<_> = self.triggers.iter().map(|(function, _)| self.name_of(*function)).collect();
        names.dedup();
        names
    }

    fn name_of(&self, selector: Selector) -> String {
        let function = self.abi.iter().flat_map(JsonAbi::functions).find(|function| function.selector() == selector);
        function.map_or_else(|| selector.to_string(), |function| function.signature())
    }
}
