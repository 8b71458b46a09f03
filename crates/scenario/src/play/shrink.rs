//! Shrinking a failing random sequence, and writing it out as a scenario.
//!
//! Shrinking repeats two passes until the sequence stops getting shorter. One removes runs of
//! steps, halving their length down to one, as delta debugging does. The other tries smaller
//! numbers. Finally the numbers are rounded. A candidate is kept only if it fails with the same
//! first message.

use std::fmt::Write;

use alloy_primitives::keccak256;
use chaintape_checks::Value;
use chaintape_document::{Content, Node};
use num_bigint::BigInt;

use super::{
    World,
    random_step::{Effect, RandomStep},
};
use crate::{Counterexample, Scenario, Stop, stop::Cause};

/// Shrinking stops after it has run this many steps.
const MAX_STEPS: usize = 200_000;

struct Shrinker<'a> {
    start: &'a World,
    at: &'a Node,
    sequence: Vec<RandomStep>,
    stop: Stop,
    steps_left: usize,
}

/// Returns the first message of a failure. It must stay the same, or shrinking could drift to
/// another bug.
fn failure_message(stop: &Stop) -> Option<&String> {
    if let Cause::Failed(failure) = &stop.0 {
        failure.mismatches.first().map(|mismatch| &mismatch.message)
    } else {
        None
    }
}

impl Shrinker<'_> {
    /// Plays `candidate`. If it fails in the same way, its steps that did not revert become the
    /// current sequence.
    fn attempt(&mut self, candidate: Vec<RandomStep>) -> Result<bool, Stop> {
        let mut world = self.start.clone();
        let mut kept = Vec::new();
        for chosen in candidate.into_iter().take(self.steps_left) {
            self.steps_left -= 1;
            let Some(chosen) = world.clamp_arguments(chosen)? else {
                continue;
            };
            match world.run_random_step(&chosen, self.at)? {
                Effect::Discarded => {}
                Effect::Passed => kept.push(chosen),
                Effect::Failed(stop) if failure_message(&stop) == failure_message(&self.stop) => {
                    kept.push(chosen);
                    self.sequence = kept;
                    self.stop = stop;
                    return Ok(true);
                }
                Effect::Failed(_) => break,
            }
        }
        Ok(false)
    }

    fn remove_steps(&mut self) -> Result<(), Stop> {
        let halves = std::iter::successors(Some(self.sequence.len()), |length| {
            (*length > 1).then(|| length.div_ceil(2))
        });
        for length in halves {
            let mut from = 0;
            while from + length < self.sequence.len() {
                let rest = [&self.sequence[..from], &self.sequence[from + length..]].concat();
                from += if self.attempt(rest)? {
                    0
                } else {
                    length.div_ceil(2)
                };
            }
        }
        Ok(())
    }

    /// Replaces each number with the first of `others(number)` that still fails.
    fn replace_numbers(&mut self, others: impl Fn(&BigInt) -> Vec<BigInt>) -> Result<(), Stop> {
        let mut step = 0;
        while let Some(chosen) = self.sequence.get(step).cloned() {
            for (place, parameter) in chosen.action.parameters.iter().enumerate() {
                let (Value::Int(number), true) = (&chosen.arguments[place], parameter.is_ranged())
                else {
                    continue;
                };
                for other in others(number)
                    .into_iter()
                    .take_while(|other| other != number)
                {
                    let mut candidate = self.sequence.clone();
                    let same = candidate
                        .get_mut(step)
                        .filter(|current| current.action.name == chosen.action.name);
                    let Some(current) = same else { break };
                    current.arguments[place] = Value::Int(other);
                    current.maximal.retain(|maximal| *maximal != place);
                    if self.attempt(candidate)? {
                        break;
                    }
                }
            }
            step += 1;
        }
        Ok(())
    }
}

/// Returns the number rounded down and up to zero, one, two and three significant digits.
fn rounded(number: &BigInt) -> Vec<BigInt> {
    let digits = number.magnitude().to_string().len() as u32;
    let at = |kept: u32| {
        let unit = BigInt::from(10).pow(digits - kept);
        [number / &unit * &unit, (number / &unit + 1) * &unit]
    };
    (0..digits.min(4)).flat_map(at).collect()
}

pub(super) fn shrink(
    start: &World,
    sequence: Vec<RandomStep>,
    stop: Stop,
    at: &Node,
) -> Result<(Vec<RandomStep>, Stop), Stop> {
    let mut shrinker = Shrinker {
        start,
        at,
        sequence,
        stop,
        steps_left: MAX_STEPS,
    };
    loop {
        let length = shrinker.sequence.len();
        shrinker.remove_steps()?;
        // A smaller amount often needs fewer steps to prepare it.
        shrinker
            .replace_numbers(|number| [0, 1, 2, 3].map(|quarters| number * quarters / 4).into())?;
        shrinker.remove_steps()?;
        if shrinker.sequence.len() == length {
            shrinker.replace_numbers(rounded)?;
            return Ok((shrinker.sequence, shrinker.stop));
        }
    }
}

/// Formats a round number as `25e18`, and any other value as usual.
pub(super) fn shortest(value: &Value) -> String {
    let text = value.to_string();
    let digits = text.trim_end_matches('0');
    match text.len() - digits.len() {
        zeros @ 6.. if matches!(value, Value::Int(_)) => format!("{digits}e{zeros}"),
        _ => text,
    }
}

/// Writes a scenario that has the original's own steps, followed by the shrunk sequence.
pub(super) fn write_out(
    world: &World,
    scenario: &Scenario,
    sequence: &[RandomStep],
    at: &Node,
) -> Counterexample {
    let root = &scenario.script.root;
    let mut text = format!(
        "description: {}\n",
        at.with(Content::Text(format!("Found by {}", scenario.name).into()))
    );
    for (key, value) in ["bindings", "fork"]
        .into_iter()
        .filter_map(|key| Some((key, root.get(key)?)))
    {
        let _ = writeln!(text, "{key}: {value}");
    }
    if !scenario.case.is_empty() {
        let row = scenario
            .case
            .iter()
            .map(|(name, value)| (name.clone(), value.node.clone()));
        let _ = writeln!(text, "matrix: [{}]", at.with(Content::Map(row.collect())));
    }
    let own = root.items_of("actions").iter().map(|step| {
        if step.text().is_ok() {
            format!("{{include: {step}}}")
        } else {
            step.to_string()
        }
    });
    let steps: Vec<_> = own
        .chain(
            sequence
                .iter()
                .map(|chosen| world.to_step_node(chosen, at).to_string()),
        )
        .collect();
    let _ = writeln!(text, "actions:\n  - {}", steps.join("\n  - "));
    let stem = root
        .source
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let mark = &format!("{:x}", keccak256(&text))[..8];
    // Each finding needs a name of its own, to stand beside the others in a suite.
    let text = text.replacen("Found by", &format!("Finding {mark} of"), 1);
    Counterexample {
        steps: sequence.len(),
        path: root
            .source
            .path
            .with_file_name(format!("{stem}.found-{mark}.yaml")),
        text,
    }
}
