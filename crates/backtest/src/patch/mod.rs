//! Runs history as it would have gone with a patch.
//!
//! # Carried patches
//!
//! Each transaction is first verified as it happened. A patched history runs beside the real one,
//! and only its differences from the real state are kept, in a [`StateDiff`]. For each transaction,
//! in chain order:
//!
//! 1. The new code is installed for each contract that exists by then, and the initialiser runs
//!    after the last.
//! 2. If the real run loaded nothing that differs, the patched run would be the same, and is
//!    skipped.
//! 3. Otherwise the transaction runs again on the patched state, and the two runs are compared (see
//!    `differences`).
//! 4. Whatever the two runs leave differently goes into the diff for later transactions. An
//!    isolated patch leaves out this step.
//!
//! Fees are taken to be the real ones.
//!
//! # Knock-on effects
//!
//! A transaction is *broken* if it succeeded on chain and reverts with the patch. Later ones then
//! see other balances, and may change through no fault of the patch. To tell these apart, a value
//! is *tainted* if it differs because a transaction broke, and the taint spreads through the
//! transactions that read it. A changed transaction that has read a tainted value runs a third
//! time, with the tainted differences removed. If the change is then gone, it is a *knock-on
//! effect*. `summary` decides which of those still count against the patch.

mod differences;
mod state_diff;
mod summary;
mod variables;

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, keccak256};
use chaintape_checks::{EvalContext, Invocation, activity::entries};
pub use chaintape_checks::{NewCode, UpgradeError};
use chaintape_contracts::{Decoder, Layout, describe_revert, well_known};
use chaintape_core::text::shorten;
use chaintape_evm::{
    ExecError, Executed, Execution, Frame, LocalTransaction, OUT_OF_GAS, Rules, State, StateError,
    StorageChange, revm::context::Cfg, view,
};
use chaintape_history::Transaction;
use serde::{Deserialize, Serialize};

pub(crate) use self::state_diff::{Changes, StateDiff};
pub use self::{
    differences::{Difference, Suspicion},
    summary::{BrokenGroup, MustStop},
};
use self::{
    differences::{differences, suspicion},
    state_diff::PatchedState,
    variables::{OldVariables, Writes},
};
use crate::proxies::proxy_of;

/// A patch: new runtime code for some contracts, and how it is installed. Their storage, balances
/// and nonces stay as they are.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    codes: BTreeMap<Address, NewCode>,
    /// Whether each transaction starts from the real state, instead of the state that earlier
    /// patched transactions have left.
    pub is_isolated: bool,
    /// The call that migrates the state once the code is in place.
    pub initializer: Option<Invocation>,
    /// The initialiser's sender. The default is the `owner()` of the contract that it calls, or
    /// else the zero address.
    pub initializer_from: Option<Address>,
    /// The transactions that must revert with the patch.
    pub must_stop: Vec<B256>,
    /// A sentence for each way in which the new storage layout does not fit the old one.
    pub collisions: Vec<String>,
    old_variables: OldVariables,
}

/// The revert, with the patch, of a transaction that succeeded on chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakage {
    /// The function of the patched contract in which the transaction fails, or else its top-level
    /// function.
    pub function: String,
    /// The decoded revert reason. This is untrusted text.
    pub reason: String,
}

/// The effect of the patch on one transaction.
#[derive(Default)]
pub(crate) struct Effect {
    /// The contracts whose new code ran, each with the hash of that code.
    pub(crate) tried: Vec<(Address, B256)>,
    pub(crate) differences: Vec<Difference>,
    pub(crate) breakage: Option<Breakage>,
    pub(crate) is_knock_on: bool,
    pub(crate) suspicion: Option<Suspicion>,
    /// The changes to the state diff, for later transactions.
    pub(crate) changes: Changes,
}

/// Runs a transaction on `state`. The inner error says why it is invalid there, as when its sender
/// cannot pay.
fn run(tx: &Executed<'_>, state: &dyn State) -> Result<Result<Execution, String>, ExecError> {
    match Execution::of(tx.profile, tx.rules, state, tx.transaction, &|_| true) {
        Err(ExecError::Invalid(reason)) => Ok(Err(reason)),
        other => other.map(Ok),
    }
}

/// Each account on whose storage new code has run, with the contract that has that code.
fn new_code_on(
    run: &Execution,
    patched_state: &PatchedState<'_>,
) -> impl Iterator<Item = (Address, Address)> {
    let all = run
        .calls
        .frames()
        .iter()
        .map(|frame| (frame.storage_address, frame.delegate.unwrap_or(frame.to)));
    all.filter(|(_, contract)| patched_state.is_installed(*contract))
}

/// Whether the transaction succeeds with the patch if it is given the highest possible gas limit.
fn needs_only_gas(tx: &Executed<'_>, patched_state: &PatchedState<'_>) -> Result<bool, ExecError> {
    let most = tx
        .rules
        .block
        .gas_limit
        .min(tx.rules.cfg.tx_gas_limit_cap());
    // The gas is free, as the sender may not have had the ether for more.
    let free = Some(Default::default());
    let transaction = &Transaction {
        gas: most,
        gas_price: free,
        max_fee_per_gas: free,
        max_priority_fee_per_gas: free,
        ..tx.transaction.clone()
    };
    let rules = &LocalTransaction::rules(tx.rules);
    Ok(run(
        &Executed {
            transaction,
            rules,
            ..*tx
        },
        patched_state,
    )?
    .is_ok_and(|own| own.result.is_success()))
}

impl Overrides {
    /// Replaces the code at `address`. Returns whether that address had an override already.
    pub fn insert(&mut self, address: Address, code: NewCode) -> bool {
        self.codes.insert(address, code).is_some()
    }

    /// Notes each way in which the new code at `address` would misread the state. For each of its layouts, `old` gives
    /// those of the code that it replaces.
    pub fn compare_layouts<'a>(
        &mut self,
        address: Address,
        old: impl Fn(&Layout) -> Vec<&'a Layout>,
    ) {
        let code = self.codes.get(&address);
        for new in code
            .into_iter()
            .flat_map(|code| code.interface.storage_layouts())
        {
            for collision in old(new)
                .into_iter()
                .flat_map(|old| old.collisions_with(new))
            {
                let sentence = format!("in the new code of {address:#x}, {collision}");
                if !self.collisions.contains(&sentence) {
                    self.collisions.push(sentence);
                }
            }
        }
    }

    /// The contracts whose code is replaced.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.codes.keys().copied()
    }

    /// Each overridden contract with its new code.
    pub fn codes(&self) -> impl Iterator<Item = (Address, &NewCode)> {
        self.codes.iter().map(|(address, code)| (*address, code))
    }

    /// Whether there is no patch.
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    /// Whether a transaction's patched state is carried into the next transaction.
    pub fn is_carried(&self) -> bool {
        !self.is_empty() && !self.is_isolated
    }

    /// Installs the new code of each contract that is deployed by now, and runs the initialiser
    /// after the last.
    fn install(
        &self,
        patched_state: &mut PatchedState<'_>,
        rules: &Rules,
    ) -> Result<(), UpgradeError> {
        let mut has_installed = false;
        for (address, new) in self.codes() {
            // Code at the address of a contract that is not deployed yet would make its deployment
            // fail.
            if !patched_state.is_installed(address)
                && patched_state
                    .account(address)?
                    .is_some_and(|old| !old.is_empty_code_hash())
            {
                patched_state.install(address, new.at(address, rules, patched_state)?);
                has_installed = true;
            }
        }
        let is_due = has_installed
            && self
                .addresses()
                .all(|address| patched_state.is_installed(address));
        let Some(initializer) = self.initializer.as_ref().filter(|_| is_due) else {
            return Ok(());
        };
        let (to, data) = initializer
            .encode(&EvalContext::still(rules, patched_state))
            .map_err(|cause| UpgradeError::Initializer(Address::ZERO, cause.into()))?;
        let from = match self.initializer_from {
            Some(from) => from,
            None => {
                let owner = view(
                    rules,
                    patched_state,
                    to,
                    keccak256("owner()")[..4].to_vec().into(),
                )?
                .result;
                let word = owner
                    .output()
                    .filter(|_| owner.is_success())
                    .and_then(|output| B256::try_from(&output[..]).ok());
                word.map(Address::from_word).unwrap_or_default()
            }
        };
        let call = LocalTransaction::call(from, to, data).run(rules, patched_state, true)?;
        let has_no_code = patched_state
            .account(to)?
            .is_none_or(|account| account.is_empty_code_hash());
        match call
            .failure(|data| self.decoder().revert(data))
            .or(has_no_code.then(|| format!("{to:#x} has no code")))
        {
            Some(reason) => Err(UpgradeError::Initializer(from, reason)),
            None => Ok(patched_state.add_call(&call, from)?),
        }
    }

    fn decoder(&self) -> Decoder {
        let mut decoder = Decoder::default();
        self.codes()
            .for_each(|(address, new)| decoder.add(Some(address), &new.interface.abi));
        decoder.fill_in(well_known());
        decoder
    }

    /// Finds the function in which a broken transaction fails, and decodes the reason.
    fn breakage(&self, patched: &Result<Execution, String>, tx: &Executed<'_>) -> Breakage {
        let decoder = self.decoder();
        let frames = patched
            .as_ref()
            .map_or(tx.execution.calls.frames(), |own| own.calls.frames());
        let is_new = |frame: &&Frame| {
            frame.error.is_some() && self.codes.contains_key(&frame.delegate.unwrap_or(frame.to))
        };
        let in_new_code = frames.iter().rfind(is_new);
        let entered = || {
            self.addresses()
                .find_map(|own| Some(&frames[*entries(frames, own).first()?]))
        };
        let function = in_new_code
            .or_else(entered)
            .or(frames.first())
            .map(|frame| decoder.function_name(frame.to, &frame.input));
        let starved = |frames: &[Frame]| {
            frames
                .iter()
                .filter(|frame| frame.error.as_deref() == Some(OUT_OF_GAS))
                .count()
        };
        let reason = match (
            patched,
            in_new_code.filter(|frame| !frame.output.is_empty()),
        ) {
            (Err(refusal), _) => refusal.clone(),
            _ if starved(frames) > starved(tx.execution.calls.frames()) => OUT_OF_GAS.into(),
            (_, Some(frame)) => decoder.revert(&frame.output),
            (Ok(run), None) => run
                .failure(|data| describe_revert(data, None))
                .unwrap_or_default(),
        };
        Breakage {
            function: function.unwrap_or_default(),
            reason: shorten(&reason, 200).into_owned(),
        }
    }

    /// The contracts whose new code an execution has run, each with the hash of that code.
    fn new_code_in(
        &self,
        execution: &Execution,
        patched_state: &PatchedState<'_>,
    ) -> Result<Vec<(Address, B256)>, StateError> {
        let run = self.addresses().filter(|&address| {
            execution.calls.runs(address) && patched_state.is_installed(address)
        });
        run.map(|address| {
            Ok((
                address,
                patched_state
                    .account(address)?
                    .unwrap_or_default()
                    .code_hash,
            ))
        })
        .collect()
    }

    /// Runs a verified transaction with the patch, on the state that `state_diff` describes, and
    /// gives that run and its effect to `inspect`. If the transaction is invalid there, `inspect`
    /// is not called.
    ///
    /// The real execution must have its journal.
    pub(crate) fn apply<T>(
        &self,
        state_diff: &StateDiff,
        tx: &Executed<'_>,
        inspect: impl FnOnce(&Executed<'_>, &Effect) -> T,
    ) -> Result<(Effect, Option<T>), UpgradeError> {
        let mut patched_state = PatchedState::new(state_diff, tx.position(), tx.before);
        for (code, proxy) in self
            .addresses()
            .filter_map(|code| Some((code, proxy_of(&tx.execution.calls, code)?)))
        {
            if self.initializer.as_ref().is_some_and(|call| {
                call.encode(&EvalContext::still(tx.rules, &patched_state))
                    .is_ok_and(|(to, _)| to == code)
            }) {
                return Err(UpgradeError::InitializerOfImplementation(code, proxy));
            }
        }
        // Until a transaction loads one of the contracts, only a migration can make a difference.
        let matters = |address| {
            patched_state.is_installed(address) || tx.execution.changes.contains_key(&address)
        };
        if (self.initializer.is_some() && !self.is_isolated) || self.addresses().any(matters) {
            self.install(&mut patched_state, tx.rules)?;
        }
        if !patched_state.differs_in(tx.execution) {
            let seen = inspect(
                &Executed {
                    before: &patched_state,
                    ..*tx
                },
                &Effect::default(),
            );
            return Ok((
                Effect {
                    changes: patched_state.into_changes(),
                    ..Effect::default()
                },
                Some(seen),
            ));
        }
        let patched = run(tx, &patched_state)?;
        let is_broken = |patched: &Result<Execution, String>| {
            tx.execution.result.is_success()
                && !patched.as_ref().is_ok_and(|own| own.result.is_success())
        };
        let compare = |patched: &Result<Execution, String>, patched_state: &PatchedState<'_>| {
            let writes = Writes::new(&self.old_variables, tx, patched_state);
            let patched = patched.as_ref().map_err(String::as_str);
            let is_new = |change: &StorageChange| {
                let code = patched.ok().and_then(|run| {
                    new_code_on(run, patched_state).find(|(account, _)| *account == change.address)
                });
                code.map_or(Ok(false), |(_, contract)| writes.is_new(contract, change))
            };
            differences(tx, patched, &is_new, &|data| self.decoder().revert(data))
        };
        let mut effect = Effect {
            tried: patched
                .as_ref()
                .map_or(Ok(Vec::new()), |own| self.new_code_in(own, &patched_state))?,
            differences: compare(&patched, &patched_state)?,
            breakage: is_broken(&patched).then(|| self.breakage(&patched, tx)),
            ..Effect::default()
        };
        if let Some(breakage) = effect
            .breakage
            .as_mut()
            .filter(|_| self.must_stop.contains(&tx.transaction.hash))
            && patched.is_ok()
            && needs_only_gas(tx, &patched_state)?
        {
            breakage.reason = OUT_OF_GAS.into();
        }
        let reads_taint = patched_state.is_tainted_in(patched.as_ref().unwrap_or(tx.execution));
        if reads_taint && effect.differences.iter().any(Difference::is_behaviour) {
            let clean = patched_state.without_taint();
            let alone = run(tx, &clean)?;
            effect.is_knock_on = match effect.breakage {
                Some(_) => !is_broken(&alone),
                None => !compare(&alone, &clean)?
                    .iter()
                    .any(Difference::is_behaviour),
            };
            let payers = |run| {
                new_code_on(run, &patched_state)
                    .map(|(account, _)| account)
                    .collect()
            };
            let goes_through = patched
                .as_ref()
                .ok()
                .filter(|_| effect.is_knock_on && effect.breakage.is_none());
            effect.suspicion =
                goes_through.and_then(|run| suspicion(tx.execution, run, &payers(run)));
        }
        let seen = patched.as_ref().ok().map(|execution| {
            inspect(
                &Executed {
                    execution,
                    before: &patched_state,
                    ..*tx
                },
                &effect,
            )
        });
        if !self.is_isolated {
            patched_state.add_transaction(
                tx,
                patched.as_ref().ok(),
                effect.breakage.is_some(),
                reads_taint,
            )?;
            effect.changes = patched_state.into_changes();
        }
        Ok((effect, seen))
    }
}
