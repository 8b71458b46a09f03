//! The text of a backtest's report about its patch.

use std::{cmp::Reverse, collections::HashSet};

use chaintape_backtest::{BrokenGroup, MustStop, Outcome, Row};
use chaintape_core::text::count;

use crate::Backtest;

const MAX_GROUPS: usize = 20;
const MAX_SENDERS: usize = 3;

fn describe_group(group: &BrokenGroup) -> (&'static str, String) {
    let mut senders = Vec::from_iter(&group.senders);
    senders.sort_by_key(|(_, times)| Reverse(**times));
    let named = senders
        .iter()
        .take(MAX_SENDERS)
        .map(|(sender, times)| format!("{sender:#x} ({times})"));
    let others = Some(senders.len().saturating_sub(MAX_SENDERS))
        .filter(|&more| more > 0)
        .map(|more| format!("{more} more"));
    let text = format!(
        "{} in {}: {}; first in block {}; from {}",
        count(group.transactions, "transaction"),
        group.breakage.function,
        group.breakage.reason,
        group.first_block,
        Vec::from_iter(named.chain(others)).join(", ")
    );
    (
        if group.is_knock_on {
            "KNOCK-ON"
        } else {
            "BROKEN"
        },
        text,
    )
}

impl Backtest<'_> {
    /// A label and a sentence for each transaction that the patch must stop, each storage
    /// collision, and each group of broken transactions.
    pub fn effects_of_the_patch(&self) -> Vec<(&'static str, String)> {
        let report = self.report;
        let stops = report.must_stop.iter().map(
            |MustStop {
                 hash,
                 stopped,
                 reason,
                 ..
             }| {
                (
                    if *stopped { "STOPPED" } else { "NOT STOPPED" },
                    format!("{hash}: {reason}"),
                )
            },
        );
        let collisions = report
            .collisions
            .iter()
            .map(|sentence| ("COLLISION", sentence.clone()));
        let rest = report
            .broken
            .iter()
            .skip(MAX_GROUPS)
            .map(|group| group.transactions)
            .reduce(|sum, more| sum + more);
        let rest = rest.map(|rest| {
            (
                "BROKEN",
                format!(
                    "{} more, for other reasons; the JSON has them",
                    count(rest, "transaction")
                ),
            )
        });
        stops
            .chain(collisions)
            .chain(report.broken.iter().take(MAX_GROUPS).map(describe_group))
            .chain(rest)
            .collect()
    }

    /// The findings to list individually: the first of each episode, the first of each group of
    /// broken transactions, and all that a patch must stop or otherwise changes. With a patch, the
    /// most serious come first.
    pub fn rows_to_show(&self) -> Vec<&Row> {
        let report = self.report;
        // `starts_episode` is not serialised, so a report that was read from JSON has only its episodes.
        let firsts: HashSet<_> = report
            .episodes
            .iter()
            .map(|episode| episode.first_hash)
            .collect();
        let is_first = |row: &Row| row.starts_episode || firsts.contains(&row.hash);
        let is_news = |row: &&Row| match row.broken {
            _ if is_first(row) || report.must_stop.iter().any(|own| own.hash == row.hash) => {
                row.is_finding()
            }
            Some(_) => report
                .broken
                .iter()
                .take(MAX_GROUPS)
                .any(|group| group.first_hash == row.hash),
            None => row.is_changed(),
        };
        let mut rows = Vec::from_iter(report.transactions.iter().filter(is_news));
        let weight = |row: &Row| {
            row.differences.first().is_some_and(|first| {
                first.field.starts_with("balance") || first.field == "returnData"
            })
        };
        if report.changed_transactions.is_some() {
            rows.sort_by_key(|row| {
                (
                    row.broken.is_none(),
                    row.outcome != Outcome::Failed,
                    !report.is_harmed(row),
                    row.is_knock_on,
                    !weight(row),
                )
            });
        }
        rows
    }

    /// The label of a finding: `failed`, `stopped`, `broken`, `knock-on` or `changed`.
    pub fn label_of(&self, row: &Row) -> &'static str {
        match row.outcome {
            Outcome::Failed => "failed",
            _ if self
                .report
                .must_stop
                .iter()
                .any(|own| own.hash == row.hash && own.stopped) =>
            {
                "stopped"
            }
            _ if row.broken.is_some() => "broken",
            _ if !self.report.is_harmed(row) => "knock-on",
            _ => "changed",
        }
    }

    /// The sentences of the verdict that are about the patch.
    pub(crate) fn verdict_on_the_patch(&self) -> Vec<String> {
        let report = self.report;
        let mut sentences = Vec::new();
        if let Some(patched) = report.patched_transactions.filter(|&patched| patched > 0) {
            let harmed = || {
                report
                    .transactions
                    .iter()
                    .filter(|row| report.is_harmed(row))
            };
            let broken = harmed().filter(|row| row.broken.is_some()).count();
            let all = harmed().count();
            let stopped = report.must_stop.iter().filter(|own| own.stopped).count();
            let stops = match report.must_stop.len() {
                0 => String::new(),
                named => format!("stops {stopped} of the {named} that it must, "),
            };
            sentences.push(format!(
                "The new code ran in {}: it {stops}breaks {broken}, and changes {} in more than gas.",
                count(patched, "transaction"),
                count(all - broken, "other")
            ));
            let meant = report
                .transactions
                .iter()
                .filter(|row| row.is_changed() && row.broken.is_none() && !report.is_harmed(row))
                .count();
            sentences.extend((meant > 0).then(|| {
                format!(
                    "What it stops has a knock-on effect on {}.",
                    count(meant, "later transaction")
                )
            }));
        }
        sentences.extend(
            report
                .collisions
                .first()
                .map(|_| "Its storage layout collides with the old one.".into()),
        );
        sentences
    }
}
