//! Trying proposed rules on the samples, and ranking those that pass.

use alloy_primitives::U256;

use super::{Sample, Suggestion};

/// What fits on a page.
const MAX_CHECKS: usize = 18;
/// How many kinds of rule come before the second rule of a kind.
const STEP_WITHIN_A_KIND: usize = 6;

/// The kinds of rule, in the order of what they are worth against exploits.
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
    Step,
    Monotonic,
    Writers,
    Direct,
}

/// A proposal in plain words, and in the check language.
pub(super) type Wording = (String, String);

pub(super) struct Trial<'a> {
    /// The samples to learn from.
    pub(super) learnt: &'a [Sample],
    held_out: &'a [Sample],
    /// Whether the rules that are proposed now are only about transactions that call the contract.
    pub(super) needs_a_call: bool,
    kept: Vec<(usize, Kind, Suggestion)>,
    left_out: Vec<Suggestion>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(samples: &'a [Sample], held_out: usize) -> Self {
        let (learnt, held_out) = samples.split_at(samples.len() - held_out);
        Self {
            learnt,
            held_out,
            needs_a_call: false,
            kept: Vec::new(),
            left_out: Vec::new(),
        }
    }

    /// Whether a quantity can be read whenever a check of it would run.
    pub(super) fn is_always_there(&self, quantity: usize) -> bool {
        let mut all = self.learnt.iter().chain(self.held_out);
        all.all(|sample| {
            sample.after[quantity].is_some()
                && (sample.is_creation || sample.before[quantity].is_some())
        })
    }

    /// The rule, if it has at `least` so many samples and is true of all. `test` gives `None` where it says nothing.
    pub(super) fn passes(
        &mut self,
        least: usize,
        test: impl Fn(&Sample) -> Option<bool>,
        wording: impl FnOnce() -> Wording,
    ) -> Option<Suggestion> {
        let test = |sample: &Sample| {
            test(sample).filter(|_| !self.needs_a_call || sample.actions().next().is_some())
        };
        let samples = self
            .learnt
            .iter()
            .filter_map(&test)
            .try_fold(0, |samples, holds| holds.then_some(samples + 1));
        let samples = samples.filter(|&samples| samples >= least)?;
        let (name, expression) = wording();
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

    /// Keeps the rule if it [`passes`](Self::passes), and returns whether it has.
    pub(super) fn propose(
        &mut self,
        (kind, least): (Kind, usize),
        test: impl Fn(&Sample) -> Option<bool>,
        wording: impl FnOnce() -> Wording,
    ) -> bool {
        let Some(rule) = self.passes(least, test, wording) else {
            return false;
        };
        let earlier = self.kept.iter().filter(|(_, own, _)| *own == kind).count();
        self.kept
            .push((kind as usize + earlier * STEP_WITHIN_A_KIND, kind, rule));
        true
    }

    /// The best of the rules, and those that have failed on the held-out part.
    pub(super) fn finish(mut self) -> (Vec<Suggestion>, Vec<Suggestion>) {
        self.kept.sort_by_key(|(rank, ..)| *rank);
        let mut checks = Vec::<Suggestion>::new();
        for (_, _, mut rule) in self.kept.into_iter().take(MAX_CHECKS) {
            // Two tokens may have one symbol.
            if checks.iter().any(|other| other.name == rule.name) {
                rule.name = format!("{} ({})", rule.name, checks.len() + 1);
            }
            checks.push(rule);
        }
        (checks, self.left_out)
    }
}

/// The next number of two digits and then zeros that is no less than this, and how a check writes it.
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

/// Such as `a, b or c`.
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
