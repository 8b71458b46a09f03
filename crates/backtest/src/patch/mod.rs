//! History as it would have gone with a patch.
//!
//! Each transaction is first verified as it happened. Beside that real history runs a patched one, of which only the
//! [`Divergence`] from the real one is kept. A transaction runs again if it has loaded anything that differs, and what it
//! then leaves otherwise than it really did is the next divergence. Fees are taken to be the real ones.
//!
//! A value is *tainted* if it differs because a transaction has broken. A transaction that goes as it really did once
//! those values are left out is a knock-on effect, and not the patch's own.

mod differences;
mod divergence;
mod summary;
mod variables;

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use chaintape_checks::{EvalContext, Invocation, activity::entries};
use chaintape_contracts::{Decoder, describe_revert};
use chaintape_core::text::shorten;
use chaintape_evm::{
    ExecError, Executed, Execution, Frame, LocalTransaction, OUT_OF_GAS, Rules, State, StateError,
    view,
};
use chaintape_evm::{StorageChange, revm::context::Cfg};
use chaintape_history::Transaction;
use serde::{Deserialize, Serialize};

pub(crate) use self::divergence::{Changes, Divergence};
pub use self::{
    differences::{Difference, Suspicion},
    summary::{BrokenGroup, MustStop},
};
use self::{
    differences::{differences, suspicion},
    divergence::World,
    variables::{OldVariables, Writes},
};
use crate::proxies::proxy_of;
pub use chaintape_checks::{NewCode, UpgradeError};

/// New runtime code for some contracts, and how it comes in. Their storage, balance and nonce stay.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    codes: BTreeMap<Address, NewCode>,
    /// Whether each transaction starts from the real state, in place of what the patched ones before it have left.
    pub is_isolated: bool,
    /// The call that migrates the state once the code is in place.
    pub initializer: Option<Invocation>,
    /// Its sender. With none, the `owner()` of the contract that it calls, or else the zero address.
    pub initializer_from: Option<Address>,
    /// The transactions that must revert with it.
    pub must_stop: Vec<B256>,
    /// Each way in which its storage layout does not fit the old one, in a sentence.
    pub collisions: Vec<String>,
    old_variables: OldVariables,
}

/// Why a transaction that has succeeded on chain does not with the patch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakage {
    /// The function of the patched contract in which it fails, or else its own.
    pub function: String,
    /// The decoded reason. It may hold anything.
    pub reason: String,
}

/// What a transaction does with the patch.
#[derive(Default)]
pub(crate) struct Effect {
    /// The contracts whose new code it has run, each with the hash of that code.
    pub(crate) tried: Vec<(Address, B256)>,
    pub(crate) differences: Vec<Difference>,
    pub(crate) breakage: Option<Breakage>,
    pub(crate) is_knock_on: bool,
    pub(crate) suspicion: Option<Suspicion>,
    /// What it leaves for the later ones.
    pub(crate) changes: Changes,
}

/// Its run, or why the chain would not even admit it.
fn run(tx: &Executed<'_>, state: &dyn State) -> Result<Result<Execution, String>, ExecError> {
    match Execution::of(tx.profile, tx.rules, state, tx.transaction, &|_| true) {
        Err(ExecError::Invalid(reason)) => Ok(Err(reason)),
        other => other.map(Ok),
    }
}

/// Each account on whose storage new code has run, with the contract that has that code.
fn new_code_on(run: &Execution, world: &World<'_>) -> impl Iterator<Item = (Address, Address)> {
    let all = run
        .calls
        .frames()
        .iter()
        .map(|frame| (frame.storage_address, frame.delegate.unwrap_or(frame.to)));
    all.filter(|(_, contract)| world.is_installed(*contract))
}

/// Whether it goes through with all the gas that a transaction can have.
fn needs_only_gas(tx: &Executed<'_>, world: &World<'_>) -> Result<bool, ExecError> {
    let most = tx
        .rules
        .block
        .gas_limit
        .min(tx.rules.cfg.tx_gas_limit_cap());
    // It is free, as its sender may have had ether for no more.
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
        world,
    )?
    .is_ok_and(|own| own.result.is_success()))
}

impl Overrides {
    /// Replaces the code at `address`. Returns whether it was replaced already.
    pub fn insert(&mut self, address: Address, code: NewCode) -> bool {
        self.codes.insert(address, code).is_some()
    }

    /// The contracts whose code is replaced.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.codes.keys().copied()
    }

    /// Each with its new code.
    pub fn codes(&self) -> impl Iterator<Item = (Address, &NewCode)> {
        self.codes.iter().map(|(address, code)| (*address, code))
    }

    /// Whether there is no patch.
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    /// Whether what a transaction does with it is carried into the next.
    pub fn is_carried(&self) -> bool {
        !self.is_empty() && !self.is_isolated
    }

    /// Puts in the code of each contract that is deployed by now, and runs the initialiser after the last.
    fn install(&self, world: &mut World<'_>, rules: &Rules) -> Result<(), UpgradeError> {
        let mut has_installed = false;
        for (address, new) in self.codes() {
            // Code would make its deployment fail.
            if !world.is_installed(address)
                && world
                    .account(address)?
                    .is_some_and(|old| !old.is_empty_code_hash())
            {
                world.install(address, new.at(address, rules, world)?);
                has_installed = true;
            }
        }
        let is_due = has_installed && self.addresses().all(|address| world.is_installed(address));
        let Some(initializer) = self.initializer.as_ref().filter(|_| is_due) else {
            return Ok(());
        };
        let (to, data) = initializer
            .encode(&EvalContext::still(rules, world))
            .map_err(|cause| UpgradeError::Initializer(Address::ZERO, cause.into()))?;
        let from = match self.initializer_from {
            Some(from) => from,
            None => {
                let owner = view(
                    rules,
                    world,
                    to,
                    alloy_primitives::keccak256("owner()")[..4].to_vec().into(),
                )?
                .result;
                let word = owner
                    .output()
                    .filter(|_| owner.is_success())
                    .and_then(|output| B256::try_from(&output[..]).ok());
                word.map(Address::from_word).unwrap_or_default()
            }
        };
        let call = LocalTransaction::call(from, to, data).run(rules, world, true)?;
        let has_no_code = world
            .account(to)?
            .is_none_or(|account| account.is_empty_code_hash());
        match call
            .failure(|data| self.decoder().revert(data))
            .or(has_no_code.then(|| format!("{to:#x} has no code")))
        {
            Some(reason) => Err(UpgradeError::Initializer(from, reason)),
            None => Ok(world.add_call(&call, from)?),
        }
    }

    fn decoder(&self) -> Decoder {
        let mut decoder = Decoder::default();
        self.codes()
            .for_each(|(address, new)| decoder.add(Some(address), &new.interface.abi));
        decoder.fill_in(chaintape_contracts::well_known());
        decoder
    }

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

    fn new_code_in(
        &self,
        execution: &Execution,
        world: &World<'_>,
    ) -> Result<Vec<(Address, B256)>, StateError> {
        let run = self
            .addresses()
            .filter(|&address| execution.calls.runs(address) && world.is_installed(address));
        run.map(|address| {
            Ok((
                address,
                world.account(address)?.unwrap_or_default().code_hash,
            ))
        })
        .collect()
    }

    /// Shows `examine` a verified transaction as it goes after those that have left `divergence`, with whether it differs.
    /// One that the chain would not admit is not shown.
    ///
    /// The original must have its journal.
    pub(crate) fn apply<T>(
        &self,
        divergence: &Divergence,
        tx: &Executed<'_>,
        examine: impl FnOnce(&Executed<'_>, &Effect) -> T,
    ) -> Result<(Effect, Option<T>), UpgradeError> {
        let mut world = World::new(divergence, tx.position(), tx.before);
        for (code, proxy) in self
            .addresses()
            .filter_map(|code| Some((code, proxy_of(&tx.execution.calls, code)?)))
        {
            if self.initializer.as_ref().is_some_and(|call| {
                call.encode(&EvalContext::still(tx.rules, &world))
                    .is_ok_and(|(to, _)| to == code)
            }) {
                return Err(UpgradeError::InitializerOfImplementation(code, proxy));
            }
        }
        // Until a transaction loads one of the contracts, only a migration can make a difference.
        let matters =
            |address| world.is_installed(address) || tx.execution.changes.contains_key(&address);
        if (self.initializer.is_some() && !self.is_isolated) || self.addresses().any(matters) {
            self.install(&mut world, tx.rules)?;
        }
        if !world.differs_in(tx.execution) {
            let seen = examine(
                &Executed {
                    before: &world,
                    ..*tx
                },
                &Effect::default(),
            );
            return Ok((
                Effect {
                    changes: world.into_changes(),
                    ..Effect::default()
                },
                Some(seen),
            ));
        }
        let patched = run(tx, &world)?;
        let is_broken = |patched: &Result<Execution, String>| {
            tx.execution.result.is_success()
                && !patched.as_ref().is_ok_and(|own| own.result.is_success())
        };
        let compare = |patched: &Result<Execution, String>, world: &World<'_>| {
            let writes = Writes::new(&self.old_variables, tx, world);
            let patched = patched.as_ref().map_err(String::as_str);
            let is_new = |change: &StorageChange| {
                let code = patched.ok().and_then(|run| {
                    new_code_on(run, world).find(|(account, _)| *account == change.address)
                });
                code.map_or(Ok(false), |(_, contract)| writes.is_new(contract, change))
            };
            differences(tx, patched, &is_new, &|data| self.decoder().revert(data))
        };
        let mut effect = Effect {
            tried: patched
                .as_ref()
                .map_or(Ok(Vec::new()), |own| self.new_code_in(own, &world))?,
            differences: compare(&patched, &world)?,
            breakage: is_broken(&patched).then(|| self.breakage(&patched, tx)),
            ..Effect::default()
        };
        if let Some(breakage) = effect
            .breakage
            .as_mut()
            .filter(|_| self.must_stop.contains(&tx.transaction.hash))
            && patched.is_ok()
            && needs_only_gas(tx, &world)?
        {
            breakage.reason = OUT_OF_GAS.into();
        }
        let reads_taint = world.is_tainted_in(patched.as_ref().unwrap_or(tx.execution));
        if reads_taint && effect.differences.iter().any(Difference::is_behaviour) {
            let clean = world.without_taint();
            let alone = run(tx, &clean)?;
            effect.is_knock_on = match effect.breakage {
                Some(_) => !is_broken(&alone),
                None => !compare(&alone, &clean)?
                    .iter()
                    .any(Difference::is_behaviour),
            };
            let payers = |run| {
                new_code_on(run, &world)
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
            examine(
                &Executed {
                    execution,
                    before: &world,
                    ..*tx
                },
                &effect,
            )
        });
        if !self.is_isolated {
            world.add_transaction(
                tx,
                patched.as_ref().ok(),
                effect.breakage.is_some(),
                reads_taint,
            )?;
            effect.changes = world.into_changes();
        }
        Ok((effect, seen))
    }
}
