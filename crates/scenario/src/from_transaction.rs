//! The scenario that reproduces a transaction.

use std::{collections::BTreeSet, fmt::Write, sync::Arc};

use alloy_dyn_abi::JsonAbiExt;
use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, B256};
use chaintape_checks::Value;
use chaintape_contracts::{Decoder, describe_revert};
use chaintape_core::Span;
use chaintape_document::Source;
use chaintape_evm::{
    Examiner, Executed, Execution, Hardfork, LocalTransaction, Overlay, ReplayOptions, Replayer, token_balance,
};
use chaintape_history::{History, Transaction, Transfer};
use futures::StreamExt;
use serde_json::json;

use crate::{Library, Outcome, RunOptions, run};

const MOST_BALANCES: usize = 20;

/// What a transaction did, verified against its receipt.
struct Facts {
    tx: Transaction,
    execution: Execution,
    /// Whether a step with its sender, data and gas does the same, although it pays no fee.
    is_plain: bool,
    /// Token, holder and change.
    balances: Vec<(Address, Address, String)>,
}

/// A YAML scenario that forks just before the transaction, sends it, and expects what it did on chain.
///
/// It has been run, and passes. With the function's ABI among `abis`, the call is written out. The error says why the
/// transaction could not be reproduced.
pub async fn from_transaction(
    history: History,
    hash: B256,
    abis: &[JsonAbi],
    hardfork: Option<Hardfork>,
) -> Result<String, String> {
    let options = RunOptions { history: Some(history.clone()), ..RunOptions::default() };
    let replay_options = ReplayOptions { hardfork, ..ReplayOptions::default() };
    let replayer = Replayer::plan(history, &Span::Transaction(hash), &replay_options).await;
    let replayer = replayer.map_err(|coverage| coverage.gaps.iter().map(ToString::to_string).collect::<String>())?;
    let (mut blocks, mut facts) = (replayer.stream(Arc::new(Reproducer)), None);
    while let Some(block) = blocks.next().await {
        facts = block.map_err(|unverified| unverified.gap.to_string())?.into_findings().1.pop();
    }
    let (facts, mut problem) = (facts.ok_or("it is not in its block")?, String::new());
    for abis in [abis, &[]] {
        let text = facts.scenario(abis, hardfork);
        problem = match Library::default().read(&Source::new("scenario.yaml", text.clone())) {
            Ok(scenarios) => match run(&scenarios, &options).await.pop() {
                Some(report) if report.outcome == Outcome::Passed => return Ok(text),
                report => report.map(|report| report.to_string()).unwrap_or_default(),
            },
            Err(error) => error.to_string(),
        };
    }
    Err(format!("its scenario does not pass: {problem}"))
}

struct Reproducer;

impl Examiner for Reproducer {
    type Finding = Facts;

    fn examine(&self, tx: &Executed<'_>) -> Facts {
        facts_of(tx)
    }
}

fn facts_of(&Executed { rules, transaction: tx, execution, before, .. }: &Executed<'_>) -> Facts {
    let local = LocalTransaction { from: tx.from, to: tx.to, data: tx.input.clone(), value: tx.value, gas: tx.gas }
        .run(rules, before, false);
    let is_plain = local.is_ok_and(|local| {
        let outcome = |run: &Execution| (run.result.is_success(), run.gas_used());
        outcome(&local) == outcome(execution)
            && local.logs() == execution.logs()
            && local.storage_changes() == execution.storage_changes()
    });
    let mut changes = Overlay::default();
    changes.commit(&execution.changes, rules.spec());
    let transfers = execution.logs().iter().filter_map(Transfer::of);
    let holdings: BTreeSet<_> =
        transfers.flat_map(|moved| [(moved.token, moved.from), (moved.token, moved.to)]).collect();
    let change = |(token, holder)| {
        let [old, new] = [before, &changes.over(before)]
            .map(|state| token_balance(rules, state, token, holder).ok().map(Value::from));
        Some((token, holder, (new?.number() - old?.number()).to_string()))
    };
    let balances =
        holdings.into_iter().filter(|(_, holder)| !holder.is_zero()).take(MOST_BALANCES).filter_map(change).collect();
    Facts { tx: tx.clone(), execution: execution.clone(), is_plain, balances }
}

impl Facts {
    /// The function's signature and the call, if the input is exactly that.
    fn decoded(&self, abis: &[JsonAbi]) -> Option<(String, String)> {
        let (selector, data) =
            self.tx.input.split_first_chunk::<4>().filter(|_| self.is_plain && self.tx.to.is_some())?;
        let function = abis.iter().flat_map(JsonAbi::functions).find(|function| function.selector() == *selector)?;
        let values = function
            .abi_decode_input(data)
            .ok()
            .filter(|values| function.abi_encode_input(values).is_ok_and(|input| input == self.tx.input[..]))?;
        let arguments = values.iter().map(|value| Value::from(value).to_string()).collect::<Vec<_>>().join(", ");
        (!arguments.contains('\\'))
            .then(|| (function.full_signature(), format!("target.{}({arguments})", function.name)))
    }

    fn scenario(&self, abis: &[JsonAbi], hardfork: Option<Hardfork>) -> String {
        let (tx, decoded, mut names) = (&self.tx, self.decoded(abis), Decoder::default());
        let mut text =
            format!("description: Transaction {0}\nbindings:\n  fork: {{ transaction: \"{0}\" }}\n", tx.hash);
        let mut line = |line: String| _ = writeln!(text, "{line}");
        hardfork.into_iter().for_each(|fork| line(format!("  hardfork: {fork}")));
        line(format!("  actors:\n    sender: {{ address: \"{}\" }}\n  contracts:", tx.from));
        let tokens: BTreeSet<_> = self.balances.iter().map(|(token, ..)| *token).collect();
        for (index, token) in tokens.into_iter().enumerate() {
            line(format!("    token{}: {{ address: \"{token}\" }}", index + 1));
            names.label(token, format!("token{}", index + 1));
        }
        names.label(tx.from, "sender");
        if let Some(((signature, _), to)) = decoded.as_ref().zip(tx.to) {
            line(format!("    target:\n      address: \"{to}\"\n      abi: [{}]", json!(signature)));
        }
        line("actions:".into());
        match (decoded, tx.to) {
            _ if !self.is_plain => line("  # What it does depends on its fees or its type, so it is sent exactly as it was.\n  - original: true".into()),
            (Some((_, call)), _) if !call.contains('"') => line(format!("  - caller: sender\n    call: {}", json!(names.with_labels(&call)))),
            (Some((_, call)), _) => line(format!("  - caller: sender\n    call: {}", json!(call))),
            (None, to) => {
                let to = to.map(|to| format!("\n      to: \"{to}\"")).unwrap_or_default();
                line(format!("  - caller: sender\n    send:{to}\n      data: \"{}\"", tx.input));
            }
        }
        if self.is_plain {
            line(format!("    value: {}\n    gas: {}", tx.value, tx.gas));
        }
        line("    # What happened on chain. Change it to what should have happened.".into());
        if let Some(reason) = self.execution.failure(|data| describe_revert(data, None)) {
            // Such a message would be read as something else.
            let is_taken = ["true", "false", "caller"].iter().any(|word| reason.eq_ignore_ascii_case(word));
            let is_data = is_taken || reason.starts_with("reverted with 0x");
            let reason =
                if is_data { self.execution.result.output().cloned().unwrap_or_default().to_string() } else { reason };
            line(format!("    expectRevert: {}", json!(reason)));
        }
        line(format!("    expect:\n      tx.gasUsed: {}", self.execution.gas_used()));
        self.balances.first().into_iter().for_each(|_| line("    expectChange:".into()));
        for (token, holder, change) in &self.balances {
            line(names.with_labels(&format!("      {token:#x}.balanceOf({holder:#x}): {change}")));
        }
        text
    }
}
