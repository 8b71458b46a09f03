//! Validates proposed rules on the samples, and ranks those that pass.

use alloy_primitives::U256;

use super::{Sample, Suggestion};

/// The most checks that are suggested, so that they fit on a page.
const MAX_CHECKS: usize = 18;
/// Each further rule of one kind is ranked this many kinds lower, so that the suggestions vary.
const STEP_WITHIN_A_KIND: usize = 6;

/// The kinds of rule, with the most useful against exploits first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Cap,
    Share,
    Callers,
    Reentry,
    Combination,
    RoundTrip,
    NeverCalled,
    Constant,
    Conserved,
    Ratio,
    Payers,
    FunctionCap,
    CallCount,
    Donation,
    BlockPlan,
    Monotonic,
    Writers,
    Direct,
}

/// A rule in plain words, and in the check language.
pub(super) type RuleText = (String, String);

/// Holds the samples, and the rules that have been tried on them.
pub(super) struct Validator<'a> {
    /// The samples to learn from.
    pub(super) training: &'a [Sample],
    held_out: &'a [Sample],
    /// Whether the rules that are being proposed apply only to transactions that call the contract.
    pub(super) needs_a_call: bool,
    /// The rules that have passed, each with its rank.
    kept: Vec<(usize, Kind, Suggestion)>,
    left_out: Vec<Suggestion>,
}

impl<'a> Validator<'a> {
    pub(super) fn new(samples: &'a [Sample], held_out: usize) -> Self {
        let (training, held_out) = samples.split_at(samples.len() - held_out);
        Self {
            training,
            held_out,
            needs_a_call: false,
            kept: Vec::new(),
            left_out: Vec::new(),
        }
    }

    /// Whether a quantity can be read whenever a check of it would run.
    pub(super) fn is_always_there(&self, quantity: usize) -> bool {
        let mut all = self.training.iter().chain(self.held_out);
        all.all(|sample| {
            sample.after[quantity].is_some()
                && (sample.is_creation || sample.before[quantity].is_some())
        })
    }

    /// Returns the rule if it applies to at least `least` training samples, and no sample
    /// contradicts it. `test` gives `None` for a sample that the rule does not apply to. A rule
    /// that fails only on held-out samples is recorded as left out.
    pub(super) fn passes(
        &mut self,
        least: usize,
        test: impl Fn(&Sample) -> Option<bool>,
        rule_text: impl FnOnce() -> RuleText,
    ) -> Option<Suggestion> {
        let test = |sample: &Sample| {
            test(sample).filter(|_| !self.needs_a_call || sample.actions().next().is_some())
        };
        let samples = self
            .training
            .iter()
            .filter_map(&test)
            .try_fold(0, |samples, holds| holds.then_some(samples + 1));
        let samples = samples.filter(|&samples| samples >= least)?;
        let (name, expression) = rule_text();
        let (name, expression) = match self.needs_a_call && !expression.starts_with("on ") {
            true => (
                format!("when it is called, {name}"),
                format!("count(calls) == 0 || {expression}"),
            ),
            false => (name, expression),
        };
        let held_out_failures = self
            .held_out
            .iter()
            .filter(|sample| test(sample) == Some(false))
            .count();
        let rule = Suggestion {
            name,
            expression,
            samples,
            held_out_failures,
        };
        if held_out_failures > 0 {
            self.left_out.push(rule);
            return None;
        }
        Some(rule)
    }

    /// Keeps the rule if it [`passes`](Self::passes), and returns whether it did.
    pub(super) fn propose(
        &mut self,
        (kind, least): (Kind, usize),
        test: impl Fn(&Sample) -> Option<bool>,
        rule_text: impl FnOnce() -> RuleText,
    ) -> bool {
        let Some(rule) = self.passes(least, test, rule_text) else {
            return false;
        };
        let earlier = self.kept.iter().filter(|(_, own, _)| *own == kind).count();
        self.kept
            .push((kind as usize + earlier * STEP_WITHIN_A_KIND, kind, rule));
        true
    }

    /// Returns the best rules, and those that failed on the held-out samples.
    pub(super) fn finish(mut self) -> (Vec<Suggestion>, Vec<Suggestion>) {
        self.kept.sort_by_key(|(rank, ..)| *rank);
        let mut checks = Vec::<Suggestion>::new();
        for (_, _, mut rule) in self.kept.into_iter().take(MAX_CHECKS) {
            // Two tokens may share a symbol, but the names of checks must differ.
            if checks.iter().any(|other| other.name == rule.name) {
                rule.name = format!("{} ({})", rule.name, checks.len() + 1);
            }
            checks.push(rule);
        }
        (checks, self.left_out)
    }
}

/// Rounds up to two significant digits. Returns the number, and its literal in the check language.
pub(super) fn rounded_up(least: f64) -> (U256, String) {
    let zeros = (least.max(1.0).log10() as usize).saturating_sub(1);
    let digits = (least / 10_f64.powi(zeros as i32)).ceil() as u64;
    let number =
        U256::from(digits).saturating_mul(U256::from(10).saturating_pow(U256::from(zeros)));
    let text = number.to_string();
    let start = text.trim_end_matches('0');
    (
        number,
        if text.len() - start.len() > 4 {
            format!("{start}e{}", text.len() - start.len())
        } else {
            text
        },
    )
}

/// Joins words as in `a, b or c`, and shortens a long list.
pub(super) fn listed(words: impl IntoIterator<Item = String>, conjunction: &str) -> String {
    let mut words = Vec::from_iter(words);
    if words.len() > 5 {
        let more = format!("{} more", words.len() - 4);
        words.splice(4.., [more]);
    }
    let last = words.pop().unwrap_or_default();
    if words.is_empty() {
        last
    } else {
        format!("{} {conjunction} {last}", words.join(", "))
    }
}
