//! Runs Credible Layer assertions.
//!
//! An assertion is a contract. [`load`] deploys it once, and records the [`triggers`] that it
//! registers. For each trigger that a transaction fires, [`run`] calls the function in a fresh EVM,
//! where [`phevm`] emulates the precompile that shows the transaction. The function can fork to the
//! state before or after the transaction or any of its calls: [`views`] rebuilds that state from
//! the journal, and [`switch`] swaps it in.

mod arithmetic;
mod dispatch;
pub(crate) mod environment;
pub(crate) mod interface;
mod load;
mod phevm;
mod project;
pub(crate) mod run;
mod switch;
mod triggers;
mod views;
mod watcher;

use std::collections::BTreeMap;

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Bytes, Selector, U256};
use chaintape_contracts::{Artifact, ArtifactError, Decoder};
use chaintape_evm::{CallTree, Executed};
use revm::bytecode::Bytecode;
use serde::Serialize;

use self::{
    interface::{ASSERTION, CALLER, DEV_CONSOLE, PH_EVM, PhEvm::PhEvmCalls, Spec},
    run::Run,
    triggers::{Cause, Trigger},
};
use crate::{CheckContext, Verdict};

pub use self::{
    load::LoadError,
    project::{literals, load_project},
};

/// The default gas limit of an assertion function.
pub const DEFAULT_GAS_LIMIT: u64 = 300_000;

/// An assertion contract's bytecode, and the options for running it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AssertionConfig {
    /// The creation code, followed by the encoded constructor arguments.
    pub creation_code: Bytes,
    /// The ABI, which supplies the names of functions and custom errors.
    pub abi: Option<JsonAbi>,
    /// The only function to run, as a name or a selector. By default, all registered functions run.
    pub selector: Option<String>,
    /// The gas limit of each function. A function that uses more fails.
    pub gas_limit: u64,
    /// The prefix of function names in results, which tells several assertions apart.
    pub label: Option<String>,
    /// The assertion's name in reports, if it has no label.
    pub name: Option<String>,
    /// All adopters in the assertion's project. It can see the calldata of calls to any of them.
    pub adopters: Vec<Address>,
}

impl AssertionConfig {
    /// Creates a configuration that runs all functions of `artifact`, with these constructor
    /// arguments.
    pub fn new(artifact: &Artifact, arguments: &[String]) -> Result<Self, ArtifactError> {
        let creation_code = artifact.creation_code(arguments)?;
        Ok(Self {
            creation_code,
            abi: artifact.abi.clone(),
            selector: None,
            gas_limit: DEFAULT_GAS_LIMIT,
            label: None,
            name: None,
            adopters: Vec::new(),
        })
    }

    /// Adds to a decoder the ABIs and labels that this assertion's traces need.
    pub fn add_abi_to(&self, decoder: &mut Decoder) {
        let functions: Vec<_> = PhEvmCalls::SIGNATURES
            .iter()
            .map(|signature| format!("function {signature}"))
            .collect();
        decoder.add(
            Some(PH_EVM),
            &JsonAbi::parse(functions.iter().map(String::as_str)).unwrap_or_default(),
        );
        self.abi
            .iter()
            .for_each(|abi| decoder.add(Some(ASSERTION), abi));
        for (address, name) in [
            (PH_EVM, "ph"),
            (ASSERTION, "assertion"),
            (CALLER, "runner"),
            (DEV_CONSOLE, "console"),
        ] {
            decoder.label(address, name);
        }
    }
}

/// An assertion contract that has been deployed and has registered its triggers.
#[derive(Debug, Clone)]
pub struct Assertion {
    code: Bytecode,
    storage: BTreeMap<U256, U256>,
    /// The contracts that the constructor deployed. They do not exist when a function runs.
    children: Vec<Address>,
    adopters: Vec<Address>,
    spec: Spec,
    triggers: Vec<(Selector, Trigger)>,
    abi: Option<JsonAbi>,
    gas_limit: u64,
    label: Option<String>,
    name: Option<String>,
}

/// The call trace of one run of an assertion function.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct AssertionTrace {
    /// The function's name.
    pub function: String,
    /// The calls that the function made.
    pub calls: CallTree,
}

impl Assertion {
    /// Runs each function that the transaction triggers, with `adopter` as the protected contract.
    ///
    /// The execution must have its journal, and the context must hold the adopter's transfers of
    /// the [`tokens`](Self::tokens).
    pub fn judge(
        &self,
        adopter: Address,
        tx: &Executed<'_>,
        context: &mut CheckContext<'_>,
    ) -> Verdict {
        let Some(journal) = &tx.execution.journal else {
            return Verdict::Error("the transaction's journal was not kept".into());
        };
        let mut whole = Verdict::NotTriggered;
        for triggers in self.triggers.chunk_by(|a, b| a.0 == b.0) {
            let mut verdict = Verdict::NotTriggered;
            let mut ran_on_the_whole = false;
            for &(selector, trigger) in triggers {
                let causes = trigger
                    .causes(adopter, tx, journal, context.flows)
                    .unwrap_or_else(|reason| {
                        verdict = verdict.clone().and(Verdict::Error(reason));
                        Vec::new()
                    });
                let absent = trigger
                    .selector()
                    .filter(|&called| causes.is_empty() && dispatch::lacks(tx, adopter, called));
                context.run.refusals.extend(absent.map(|called| {
                    let function = self.name_of(selector);
                    format!(
                        "the trigger of {function} waits for the selector {called}, which \
                         {adopter:#x} does not have"
                    )
                }));
                for cause in causes {
                    // A function runs once on the whole transaction, however many of its triggers
                    // fire.
                    if !matches!(cause, Cause::Transaction)
                        || !std::mem::replace(&mut ran_on_the_whole, true)
                    {
                        let run = Run {
                            assertion: self,
                            selector,
                            adopter,
                            cause,
                        };
                        verdict = verdict.and(run.on(tx, journal, context.traces.as_deref_mut()));
                    }
                }
            }
            context.run.functions.push(verdict.has_failed());
            whole = whole.and(verdict);
        }
        context.run.has_failed = whole.has_failed();
        whole
    }

    /// The assertion's name in reports.
    pub fn name(&self) -> &str {
        self.label
            .as_deref()
            .or(self.name.as_deref())
            .unwrap_or("bytecode")
    }

    pub(crate) fn name_on(&self, adopter: Address) -> String {
        format!("{} on {adopter:#x}", self.name())
    }

    /// The tokens that the triggers watch, each with the seconds of earlier transfers that are
    /// needed.
    pub fn tokens(&self) -> impl Iterator<Item = (Address, u64)> {
        self.triggers
            .iter()
            .filter_map(|(_, trigger)| trigger.token())
    }

    /// The names of the registered functions.
    pub fn functions(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .triggers
            .iter()
            .map(|(function, _)| self.name_of(*function))
            .collect();
        names.dedup();
        names
    }

    fn name_of(&self, selector: Selector) -> String {
        let function = self
            .abi
            .iter()
            .flat_map(JsonAbi::functions)
            .find(|function| function.selector() == selector);
        function.map_or_else(|| selector.to_string(), |function| function.signature())
    }
}
