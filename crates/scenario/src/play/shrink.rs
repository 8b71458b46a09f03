//! Making a failing sequence short and its numbers round, and writing it down.

use std::fmt::Write;

use alloy_primitives::keccak256;
use chaintape_checks::Value;
use chaintape_document::{Content, Node};
use num_bigint::BigInt;

use super::{
    World,
    moves::{Effect, Move},
};
use crate::{Counterexample, Scenario, Stop, stop::Cause};

/// Shrinking stops after it has taken this many steps.
const MAX_STEPS: usize = 200_000;

struct Shrinker<'a> {
    start: &'a World,
    at: &'a Node,
    moves: Vec<Move>,
    stop: Stop,
    steps_left: usize,
}

/// What must stay the same, or shrinking would find another fault.
fn symptom(stop: &Stop) -> Option<&String> {
    if let Cause::Failed(failure) = &stop.0 {
        failure.mismatches.first().map(|mismatch| &mismatch.message)
    } else {
        None
    }
}

impl Shrinker<'_> {
    /// Keeps those of `candidate` that have an effect, if they fail in the same way.
    fn attempt(&mut self, candidate: Vec<Move>) -> Result<bool, Stop> {
        let mut world = self.start.clone();
        let mut kept = Vec::new();
        for chosen in candidate.into_iter().take(self.steps_left) {
            self.steps_left -= 1;
            let Some(chosen) = world.fit(chosen)? else {
                continue;
            };
            match world.make(&chosen, self.at)? {
                Effect::Dropped => {}
                Effect::Held => kept.push(chosen),
                Effect::Broke(stop) if symptom(&stop) == symptom(&self.stop) => {
                    kept.push(chosen);
                    (self.moves, self.stop) = (kept, stop);
                    return Ok(true);
                }
                Effect::Broke(_) => break,
            }
        }
        Ok(false)
    }

    fn remove_steps(&mut self) -> Result<(), Stop> {
        let halves = std::iter::successors(Some(self.moves.len()), |length| {
            (*length > 1).then(|| length.div_ceil(2))
        });
        for length in halves {
            let mut from = 0;
            while from + length < self.moves.len() {
                let rest = [&self.moves[..from], &self.moves[from + length..]].concat();
                from += if self.attempt(rest)? {
                    0
                } else {
                    length.div_ceil(2)
                };
            }
        }
        Ok(())
    }

    /// Each number becomes the first that still fails of some simpler ones, or of `others`.
    fn replace_numbers(&mut self, others: impl Fn(&BigInt) -> Vec<BigInt>) -> Result<(), Stop> {
        let mut step = 0;
        while let Some(chosen) = self.moves.get(step).cloned() {
            for (place, parameter) in chosen.action.parameters.iter().enumerate() {
                let (Value::Int(number), true) = (&chosen.arguments[place], parameter.is_ranged())
                else {
                    continue;
                };
                for other in others(number)
                    .into_iter()
                    .take_while(|other| other != number)
                {
                    let mut candidate = self.moves.clone();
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

/// The number with ever more of its digits, rounded down and up.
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
    moves: Vec<Move>,
    stop: Stop,
    at: &Node,
) -> Result<(Vec<Move>, Stop), Stop> {
    let mut shrinker = Shrinker {
        start,
        at,
        moves,
        stop,
        steps_left: MAX_STEPS,
    };
    loop {
        let length = shrinker.moves.len();
        shrinker.remove_steps()?;
        // A smaller amount often needs fewer steps to prepare it.
        shrinker
            .replace_numbers(|number| [0, 1, 2, 3].map(|quarters| number * quarters / 4).into())?;
        shrinker.remove_steps()?;
        if shrinker.moves.len() == length {
            shrinker.replace_numbers(rounded)?;
            return Ok((shrinker.moves, shrinker.stop));
        }
    }
}

/// A round number as `25e18`, and anything else as it is.
pub(super) fn shortest(value: &Value) -> String {
    let text = value.to_string();
    let digits = text.trim_end_matches('0');
    match text.len() - digits.len() {
        zeros @ 6.. if matches!(value, Value::Int(_)) => format!("{digits}e{zeros}"),
        _ => text,
    }
}

/// The scenario's own steps, and then the moves.
pub(super) fn write_out(
    world: &World,
    scenario: &Scenario,
    moves: &[Move],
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
            moves
                .iter()
                .map(|chosen| world.written(chosen, at).to_string()),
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
        steps: moves.len(),
        path: root
            .source
            .path
            .with_file_name(format!("{stem}.found-{mark}.yaml")),
        text,
    }
}
