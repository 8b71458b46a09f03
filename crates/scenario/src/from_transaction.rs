//! Writing a scenario that reproduces a mined transaction.
//!
//! The transaction is replayed and verified against its receipt, and what it did becomes the
//! scenario's expectations. Each scenario is run before it is returned, so the caller never gets
//! one that has another outcome than promised.

use std::{collections::BTreeSet, fmt::Write, path::Path, sync::Arc};

use alloy_dyn_abi::JsonAbiExt;
use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, B256};
use chaintape_checks::Value;
use chaintape_contracts::{Decoder, describe_revert};
use chaintape_core::Span;
use chaintape_document::Source;
use chaintape_evm::{
    Executed, Execution, Hardfork, LocalTransaction, Overlay, ReplayOptions, Replayer, TxInspector,
    token_balance,
};
use chaintape_history::{History, Transaction, Transfer};
use futures::StreamExt;
use serde_json::json;

use crate::{Library, Outcome, Report, RunOptions, run};

const MAX_BALANCES: usize = 20;

chaintape_core::message_error! {
    /// A transaction cannot be replayed, or no scenario does what it did.
    ReproduceError
}

/// A transaction with what it did, verified against its receipt.
struct Replayed {
    tx: Transaction,
    execution: Execution,
    /// Whether an ordinary step with the same sender, data and gas has the same effect, although a
    /// step pays no fee.
    is_plain: bool,
    /// The changes of token balances, each as token, holder and signed decimal amount.
    balances: Vec<(Address, Address, String)>,
}

/// Writes a YAML scenario that forks just before the transaction, sends it, and expects what it did
/// on chain.
///
/// The scenario has been run, and passes. If the function is in one of `abis`, the call is written
/// out by name. The error says why the transaction could not be reproduced.
pub async fn from_transaction(
    history: History,
    hash: B256,
    abis: &[JsonAbi],
    hardfork: Option<Hardfork>,
) -> Result<String, ReproduceError> {
    let replayed = Replayed::of(history.clone(), hash, hardfork).await?;
    let mut problem = String::new();
    for abis in [abis, &[]] {
        let text = replayed.scenario(abis, hardfork);
        problem = match report_on(Path::new("scenario.yaml"), &text, &history).await {
            Ok(report) if report.outcome == Outcome::Passed => return Ok(text),
            Ok(report) => report.to_string(),
            Err(error) => error,
        };
    }
    Err(format!("its scenario does not pass: {problem}").into())
}

/// The checks that a transaction has broken. Paths are written into the scenario unchanged.
#[derive(Debug, Clone, Default)]
pub struct BrokenChecks {
    /// The contract that the checks are about.
    pub target: Option<Address>,
    /// The paths of the target's ABIs or artifacts.
    pub abis: Vec<String>,
    /// The checks that are given as expressions.
    pub checks: Vec<String>,
    /// The paths of checks files.
    pub files: Vec<String>,
    /// The other contracts that the checks name, each as name, address and paths of ABIs.
    pub contracts: Vec<(String, String, Vec<String>)>,
    /// The artifacts of assertions, each with its constructor's arguments.
    pub assertions: Vec<(String, Vec<String>)>,
}

/// Writes a YAML scenario, to be saved at `path`, that sends the transaction and fails these checks
/// until a patch stops it.
///
/// Returns `None` if none of the checks fails on the transaction.
pub async fn from_failure(
    history: History,
    hash: B256,
    broken: &BrokenChecks,
    hardfork: Option<Hardfork>,
    path: &Path,
) -> Result<Option<String>, ReproduceError> {
    let text = Replayed::of(history.clone(), hash, hardfork)
        .await?
        .failing_scenario(broken, hardfork);
    match report_on(path, &text, &history).await? {
        report if report.outcome == Outcome::Failed => Ok(Some(text)),
        report if matches!(report.outcome, Outcome::Passed | Outcome::NothingChecked) => Ok(None),
        report => Err(report.to_string().into()),
    }
}

/// Reads and runs a scenario's text as if it were the file at `path`.
async fn report_on(path: &Path, text: &str, history: &History) -> Result<Report, String> {
    let scenarios = Library::default()
        .read(&Source::new(path, text.into()))
        .map_err(|error| error.to_string())?;
    let options = RunOptions {
        history: Some(history.clone()),
        ..RunOptions::default()
    };
    run(&scenarios, &options)
        .await
        .pop()
        .ok_or_else(|| "it was stopped".into())
}

/// The inspector that summarises the replayed transaction.
struct Reproducer;

impl TxInspector for Reproducer {
    type Finding = Replayed;

    fn inspect(&self, tx: &Executed<'_>) -> Replayed {
        summarise(tx)
    }
}

fn summarise(
    &Executed {
        rules,
        transaction: tx,
        execution,
        before,
        ..
    }: &Executed<'_>,
) -> Replayed {
    let local = LocalTransaction {
        from: tx.from,
        to: tx.to,
        data: tx.input.clone(),
        value: tx.value,
        gas: tx.gas,
    }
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
    let holdings: BTreeSet<_> = transfers
        .flat_map(|moved| [(moved.token, moved.from), (moved.token, moved.to)])
        .collect();
    let change = |(token, holder)| {
        let [old, new] = [before, &changes.over(before)].map(|state| {
            token_balance(rules, state, token, holder)
                .ok()
                .map(Value::from)
        });
        Some((token, holder, (new?.number() - old?.number()).to_string()))
    };
    let balances = holdings
        .into_iter()
        .filter(|(_, holder)| !holder.is_zero())
        .take(MAX_BALANCES)
        .filter_map(change)
        .collect();
    Replayed {
        tx: tx.clone(),
        execution: execution.clone(),
        is_plain,
        balances,
    }
}

impl Replayed {
    async fn of(history: History, hash: B256, hardfork: Option<Hardfork>) -> Result<Self, String> {
        let options = ReplayOptions {
            hardfork,
            ..ReplayOptions::default()
        };
        let replayer = Replayer::plan(history, &Span::Transaction(hash), &options).await;
        let replayer = replayer.map_err(|coverage| {
            coverage
                .gaps
                .iter()
                .map(ToString::to_string)
                .collect::<String>()
        })?;
        let mut blocks = replayer.stream(Arc::new(Reproducer));
        let mut replayed = None;
        while let Some(block) = blocks.next().await {
            replayed = block
                .map_err(|unverified| unverified.gap.to_string())?
                .into_findings()
                .1
                .pop();
        }
        replayed.ok_or_else(|| "it is not in its block".into())
    }

    fn failing_scenario(&self, broken: &BrokenChecks, hardfork: Option<Hardfork>) -> String {
        let tx = &self.tx;
        let mut text = format!(
            "description: Transaction {0} breaks no check\nbindings:\n  fork: {{ transaction: \"{0}\" }}\n",
            tx.hash
        );
        let mut line = |line: String| _ = writeln!(text, "{line}");
        hardfork
            .into_iter()
            .for_each(|fork| line(format!("  hardfork: {fork}")));
        line("  contracts:".into());
        let target = broken
            .target
            .map(|target| ("target".to_owned(), target.to_string(), broken.abis.clone()));
        for (name, address, abis) in target.iter().chain(&broken.contracts) {
            let abi = if abis.is_empty() {
                String::new()
            } else {
                format!(", abi: {}", json!(abis))
            };
            line(format!(
                "    {}: {{ address: {}{abi} }}",
                json!(name),
                json!(address)
            ));
        }
        let on_target = if broken.target.is_some() {
            ", target: target"
        } else {
            ""
        };
        let checks = broken
            .checks
            .iter()
            .map(|check| ("check", check))
            .chain(broken.files.iter().map(|file| ("file", file)));
        for (index, (key, value)) in checks.enumerate() {
            line(format!(
                "{}    - {{ {key}: {}{on_target} }}",
                if index == 0 { "  checks:\n" } else { "" },
                json!(value)
            ));
        }
        for (index, (artifact, arguments)) in broken.assertions.iter().enumerate() {
            let heading = if index == 0 { "  assertions:\n" } else { "" };
            line(format!(
                "{heading}    - {{ artifact: {}, args: {}, adopter: target }}",
                json!(artifact),
                json!(arguments)
            ));
        }
        line("actions:\n  # This fails until a patch, given with --override, stops the transaction or makes it harmless.".into());
        match tx.to.filter(|_| self.is_plain) {
            // The step sets no gas limit, since a patch may need more gas.
            Some(to) => line(format!(
                "  - caller: \"{}\"\n    send: {{ to: \"{to}\", data: \"{}\" }}\n    value: {}",
                tx.from, tx.input, tx.value
            )),
            None => line("  - original: true".into()),
        }
        line("    mayRevert: true".into());
        text
    }

    /// Returns the function's signature and the call as text, if that call encodes to exactly the
    /// transaction's input.
    fn decoded(&self, abis: &[JsonAbi]) -> Option<(String, String)> {
        let (selector, data) = self
            .tx
            .input
            .split_first_chunk::<4>()
            .filter(|_| self.is_plain && self.tx.to.is_some())?;
        let function = abis
            .iter()
            .flat_map(JsonAbi::functions)
            .find(|function| function.selector() == *selector)?;
        let values = function.abi_decode_input(data).ok().filter(|values| {
            function
                .abi_encode_input(values)
                .is_ok_and(|input| input == self.tx.input[..])
        })?;
        let arguments = values
            .iter()
            .map(|value| Value::from(value).to_string())
            .collect::<Vec<_>>()
            .join(", ");
        (!arguments.contains('\\')).then(|| {
            (
                function.full_signature(),
                format!("target.{}({arguments})", function.name),
            )
        })
    }

    fn scenario(&self, abis: &[JsonAbi], hardfork: Option<Hardfork>) -> String {
        let tx = &self.tx;
        let decoded = self.decoded(abis);
        let mut names = Decoder::default();
        let mut text = format!(
            "description: Transaction {0}\nbindings:\n  fork: {{ transaction: \"{0}\" }}\n",
            tx.hash
        );
        let mut line = |line: String| _ = writeln!(text, "{line}");
        hardfork
            .into_iter()
            .for_each(|fork| line(format!("  hardfork: {fork}")));
        line(format!(
            "  actors:\n    sender: {{ address: \"{}\" }}\n  contracts:",
            tx.from
        ));
        let tokens: BTreeSet<_> = self.balances.iter().map(|(token, ..)| *token).collect();
        for (index, token) in tokens.into_iter().enumerate() {
            line(format!(
                "    token{}: {{ address: \"{token}\" }}",
                index + 1
            ));
            names.label(token, format!("token{}", index + 1));
        }
        names.label(tx.from, "sender");
        if let Some(((signature, _), to)) = decoded.as_ref().zip(tx.to) {
            line(format!(
                "    target:\n      address: \"{to}\"\n      abi: [{}]",
                json!(signature)
            ));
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
            // `expectRevert` would read such a message as a keyword, so the revert data is written
            // instead.
            let is_taken = ["true", "false", "caller"]
                .iter()
                .any(|word| reason.eq_ignore_ascii_case(word));
            let is_data = is_taken || reason.starts_with("reverted with 0x");
            let reason = if is_data {
                self.execution
                    .result
                    .output()
                    .cloned()
                    .unwrap_or_default()
                    .to_string()
            } else {
                reason
            };
            line(format!("    expectRevert: {}", json!(reason)));
        }
        line(format!(
            "    expect:\n      tx.gasUsed: {}",
            self.execution.gas_used()
        ));
        self.balances
            .first()
            .into_iter()
            .for_each(|_| line("    expectChange:".into()));
        for (token, holder, change) in &self.balances {
            line(names.with_labels(&format!(
                "      {token:#x}.balanceOf({holder:#x}): {change}"
            )));
        }
        text
    }
}
