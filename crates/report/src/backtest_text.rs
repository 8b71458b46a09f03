//! The text of a backtest's report, which the terminal, the HTML page and the Markdown summary
//! share.

use std::{collections::HashMap, fmt};

use chaintape_backtest::{
    BacktestReport, Conclusion, Coverage, Difference, Outcome, Recognised, Row, Suspicion,
};
use chaintape_checks::{CheckKind, Count, Failure, Runs, Standard, TraceText};
use chaintape_core::text::{count, printable};
use serde::Serialize;

/// The commands that a reader can run next on a failed transaction.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Commands {
    /// The command that checks the transaction again, and shows its trace.
    pub rerun: String,
    /// The command that keeps the transaction as a Foundry test.
    pub repro: String,
}

/// A finished backtest, ready to be rendered. The text that its methods return is untrusted, so
/// escape it for its destination.
#[derive(Clone, Copy)]
pub struct Backtest<'a> {
    /// The backtest's result.
    pub report: &'a BacktestReport,
    /// Gives the decoded calls and state changes of one transaction, if they were kept.
    pub evidence: &'a dyn Fn(&Row) -> Option<TraceText>,
    /// Gives the commands for one transaction.
    pub commands: &'a dyn Fn(&Row) -> Commands,
}

impl fmt::Debug for Backtest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title())
    }
}

/// Describes the blocks of a run, as in `blocks 5 to 9 of chain 1 (Cancun)`.
pub fn describe_coverage(coverage: &Coverage) -> String {
    let mut text = match coverage.from_block.zip(coverage.to_block) {
        Some((first, last)) if first == last => format!("block {first}"),
        Some((first, last)) => format!("blocks {first} to {last}"),
        None => "no block".into(),
    };
    if let Some(chain_id) = coverage.chain_id {
        text += &format!(" of chain {chain_id}");
    }
    let forks: Vec<_> = coverage
        .hardforks
        .iter()
        .map(|fork| fork.name.as_str())
        .collect();
    if forks.is_empty() {
        text
    } else {
        format!("{text} ({})", forks.join(", "))
    }
}

/// Says which hashes and roots of the replayed blocks were verified. `None` if no block was
/// replayed.
pub fn describe_proof(coverage: &Coverage) -> Option<String> {
    let proven = coverage.proven?;
    let parts = [
        (proven.header_hash, "header hashes"),
        (proven.parent_hash, "parent hashes"),
        (proven.transactions_root, "transactions roots"),
        (proven.receipts_root, "receipts roots"),
        (proven.state_by_hash, "state asked for by block hash"),
    ];
    let sentence = |(start, wanted): (&str, bool)| {
        let names: Vec<_> = parts
            .iter()
            .filter(|(is_proven, _)| *is_proven == wanted)
            .map(|(_, name)| *name)
            .collect();
        (!names.is_empty()).then(|| format!("{start}: {}.", names.join(", ")))
    };
    Some(
        [("Proven", true), ("Not shown", false)]
            .into_iter()
            .filter_map(sentence)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

/// The lines that explain a row: why it did not pass, the values behind that, and what a patch
/// changes in it.
pub fn explain_row(row: &Row) -> Vec<String> {
    let mut lines = Vec::from_iter(
        row.reason
            .clone()
            .filter(|_| row.failures.is_empty() && row.outcome != Outcome::Broken),
    );
    lines.extend(
        row.is_knock_on
            .then(|| "a knock-on effect of earlier transactions that the new code reverts".into()),
    );
    lines.extend(
        (row.is_indirect && row.outcome == Outcome::Failed)
            .then(|| "it does not call the target, but changes what a check reads".into()),
    );
    lines.extend(row.suspicion.map(|suspicion| match suspicion {
        Suspicion::PaysLess => "the patched contract pays out less than it did".into(),
        Suspicion::PaysUnrecorded => {
            "the patched contract now pays out, and changes none of its storage".into()
        }
    }));
    lines.extend(row.failures.iter().flat_map(Failure::lines));
    lines.extend(row.errors.iter().map(|error| format!("no result: {error}")));
    lines.extend(row.differences.iter().map(
        |Difference {
             field,
             original,
             changed,
         }| { format!("{field}: {original} on chain, {changed} with the new code") },
    ));
    lines
}

/// Describes a contract, as in `0x…, Wrapped Ether (WETH, 18 decimals): an ERC-20 token`.
fn describe_contract(contract: &Recognised) -> String {
    let details = contract
        .symbol
        .clone()
        .into_iter()
        .chain(contract.decimals.map(|own| count(own, "decimal")));
    let details = details
        .reduce(|symbol, decimals| format!("{symbol}, {decimals}"))
        .map(|text| format!(" ({text})"));
    let name = contract
        .name
        .as_ref()
        .map(|name| format!(", {name}"))
        .unwrap_or_default();
    let behind = match &contract.implementations[..] {
        several @ [_, _, _, ..] => count(several.len(), "contract"),
        few => few
            .iter()
            .map(|address| format!("{address:#x}"))
            .collect::<Vec<_>>()
            .join(" and "),
    };
    let fitting = Standard::ALL
        .iter()
        .filter(|standard| contract.standards.iter().any(|name| name == standard.name));
    let kinds = fitting
        .map(|standard| standard.title.to_owned())
        .chain(contract.proxy.map(|kind| format!("{kind} for {behind}")));
    let kinds = kinds.chain(
        contract
            .standards
            .is_empty()
            .then(|| "no standard check fits it".into()),
    );
    let kinds = Vec::from_iter(kinds).join("; ");
    format!(
        "{:#x}{name}{}: {kinds}",
        contract.address,
        details.unwrap_or_default()
    )
}

/// A line for each check and function, with how often it ran and failed. `quote` formats each name.
pub fn describe_runs(checks: &[Runs], quote: &dyn Fn(&str) -> String) -> Vec<String> {
    let times = |Count { ran, failed, .. }: &Count| match failed {
        0 => format!("ran on {ran}"),
        _ => format!("ran on {ran}, failed on {failed}"),
    };
    let lines = |runs: &Runs| {
        let functions = runs
            .functions
            .iter()
            .map(|function| format!("  {}: {}", quote(&function.name), times(function)));
        Vec::from_iter(
            [format!("{}: {}", runs.title(quote), times(&runs.count))]
                .into_iter()
                .chain(functions),
        )
    };
    checks.iter().flat_map(lines).collect()
}

impl Backtest<'_> {
    /// The report's title, which names the contracts and the blocks.
    pub fn title(&self) -> String {
        let others = match self.report.other_targets.len() {
            0 => String::new(),
            others => format!(" and {}", count(others, "other contract")),
        };
        format!(
            "Backtest of {:#x}{others} in {}",
            self.report.target,
            describe_coverage(&self.report.coverage)
        )
    }

    /// Each counter with its name.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let counters = self.report.counters;
        [
            ("transactions found", counters.total_transactions),
            ("processed", counters.processed_transactions),
            ("passed", counters.successful_validations),
            ("skipped", counters.skipped_transactions),
            ("assertion failures", counters.assertion_failures),
            ("replay failures", counters.replay_failures),
            ("unknown errors", counters.unknown_errors),
        ]
        .into_iter()
        .chain(
            self.report
                .broken_transactions
                .map(|broken| ("broken", broken)),
        )
        .chain(
            self.report
                .changed_transactions
                .map(|changed| ("changed", changed)),
        )
        .collect()
    }

    /// A label and a sentence for each caveat: recognised contracts, sampling, gaps, contracts that
    /// were never called, and upgrades that replaced the patch.
    pub fn caveats(&self) -> Vec<(&'static str, String)> {
        let report = self.report;
        let uncalled = report
            .never_called
            .iter()
            .filter(|_| !report.other_targets.is_empty() && report.is_complete());
        let uncalled = uncalled.map(|contract| {
            (
                "NEVER CALLED",
                format!("no transaction here calls {contract:#x}"),
            )
        });
        let upgrades = report
            .upgrades
            .iter()
            .map(|upgrade| ("UPGRADED", upgrade.to_string()));
        let recognised = report
            .recognised
            .iter()
            .map(|contract| ("RECOGNISED", describe_contract(contract)));
        let sampled = report.sampled_every.map(|blocks| {
            let unseen = "a call that leaves no log and no change, or a change that is undone between two samples";
            let method = format!("this chain's blocks are searched by logs, and by their state every {blocks} blocks");
            ("SAMPLED", format!("{method}. That may miss {unseen}; --exhaustive replays every block"))
        });
        recognised
            .chain(sampled)
            .chain(
                report
                    .coverage
                    .gaps
                    .iter()
                    .map(|gap| ("INCOMPLETE", gap.to_string())),
            )
            .chain(uncalled)
            .chain(upgrades)
            .collect()
    }

    /// A sentence for each check's first `most_of_a_check` episodes, and for its open one. `quote`
    /// formats the check's name.
    pub fn episodes(&self, most_of_a_check: usize, quote: &dyn Fn(&str) -> String) -> Vec<String> {
        let mut lines = Vec::new();
        let mut counts = HashMap::<&str, usize>::new();
        for episode in &self.report.episodes {
            let seen = counts.entry(&episode.check).or_default();
            *seen += usize::from(episode.restored.is_some() || *seen < most_of_a_check);
            let is_shown = *seen <= most_of_a_check || episode.restored.is_none();
            lines.extend(is_shown.then(|| format!("{} {episode}", quote(&episode.check))));
        }
        for episode in &self.report.episodes {
            let more = counts
                .remove(&*episode.check)
                .filter(|&seen| seen > most_of_a_check);
            lines.extend(more.map(|seen| {
                format!(
                    "{} broke {}",
                    quote(&episode.check),
                    count(seen - most_of_a_check, "more time")
                )
            }));
        }
        lines
    }

    /// The overall result, in a sentence or two.
    pub fn verdict(&self) -> String {
        self.verdict_with(&|name| format!("`{}`", printable(name)))
    }

    /// The verdict, with each check's name formatted by `quote`.
    pub(crate) fn verdict_with(&self, quote: &dyn Fn(&str) -> String) -> String {
        let report = self.report;
        let counters = self.report.counters;
        let transactions = |number| count(number, "transaction");
        let of_kind = |kind| {
            report
                .checks
                .iter()
                .filter(|runs| runs.kind == kind)
                .count()
        };
        let subject =
            match [CheckKind::Assertion, CheckKind::Check, CheckKind::Property].map(of_kind) {
                [0, 0, 0] => None,
                [1, 0, 0] => Some("The assertion"),
                [0, 1, 0] => Some("The check"),
                [0, 0, _] => Some("The properties"),
                _ => Some("The checks"),
            };
        let mut sentences = self.verdict_on_the_patch();
        let conclusion = report.conclusion();
        let passed = transactions(counters.successful_validations);
        sentences.extend(match (conclusion, subject) {
            (Conclusion::Incomplete, _) => {
                Some("The run is incomplete, so it does not show that anything holds.".into())
            }
            (Conclusion::NothingChecked, _) => Some(self.why_nothing_was_checked().into()),
            (_, Some(subject)) if counters.assertion_failures > 0 => Some(format!(
                "{subject} failed on {}.",
                transactions(counters.assertion_failures)
            )),
            (_, Some(subject)) => Some(format!("{subject} held on {passed}.")),
            (_, None) => (!report.watches.is_empty()).then(|| format!("Watched {passed}.")),
        });
        if conclusion == Conclusion::Failed && !report.is_complete() {
            sentences.push("The run is also incomplete.".into());
        }
        sentences.extend(Runs::never_ran(&report.checks, quote).filter(|_| report.is_complete()));
        sentences.join(" ")
    }

    /// The heading and its CSS class. A run with only watches has checked nothing, so it is not
    /// called passed.
    pub(crate) fn heading(&self) -> (&'static str, &'static str) {
        match self.report.conclusion() {
            Conclusion::Holds
                if self
                    .report
                    .checks
                    .iter()
                    .all(|runs| runs.kind == CheckKind::Watch) =>
            {
                ("Only watched", "skipped")
            }
            conclusion => crate::suite_text::heading(conclusion),
        }
    }

    fn why_nothing_was_checked(&self) -> &'static str {
        if !self.report.upgrades.is_empty() {
            "An upgrade replaces it within the range, so it was not tried after that; end the range there."
        } else if self.report.counters.successful_validations > 0 {
            "What did not run did not pass; check its address and the range, or give --allow-unexercised."
        } else if self.report.counters.total_transactions == 0 {
            "Nothing was checked: no transaction here calls the target. Check the address, the range and the chain."
        } else if self.report.patched_transactions == Some(0) {
            "Nothing was checked: no transaction here runs the new code. Check its address and the range."
        } else {
            "Nothing was checked: every transaction was skipped; -v says why."
        }
    }
}
