//! Invariant fuzzing: seeded random sequences of the bindings' actions.
//!
//! Each run starts from the state after the scenario's own steps. A step draws an action, a caller
//! and arguments, whose bounds are evaluated on the current state. A step that reverts is
//! discarded. The first that breaks an expectation, an invariant or a check ends the search, and
//! its sequence is shrunk.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use alloy_dyn_abi::DynSolType;
use chaintape_checks::{Expression, Runs, Type, Value};
use chaintape_core::text::count;
use chaintape_document::{Content, Node};
use fastrand::Rng;
use num_bigint::{BigInt, Sign};

use super::{
    World,
    random_step::{Effect, RandomStep},
    shrink,
};
use crate::{
    Outcome, Report, RunOptions, Scenario, Stop,
    model::{Operand, Operation, Parameter, Random, Step},
    stop::Cause,
};

/// A million tokens of 18 decimals: the largest number drawn for a parameter with no `max`.
const DEFAULT_MAX: u128 = 10u128.pow(24);

impl World {
    /// Returns the range that a parameter is drawn from. `locals` has the caller and the earlier
    /// arguments.
    fn range(
        &self,
        parameter: &Parameter,
        locals: &[Value],
    ) -> Result<RangeInclusive<BigInt>, Stop> {
        let usual = |bits: usize| ((BigInt::from(1) << bits) - 1u8).min(DEFAULT_MAX.into());
        let (least, most) = match parameter.kind {
            DynSolType::Int(bits) => (-usual(bits - 1), usual(bits - 1)),
            DynSolType::Uint(bits) => (BigInt::ZERO, usual(bits)),
            _ => (BigInt::ZERO, BigInt::ZERO),
        };
        let bound = |operand: &Option<Operand>, usual| {
            operand.as_ref().map_or(Ok(usual), |bound| {
                self.value(bound, locals).map(|value| value.number())
            })
        };
        Ok(bound(&parameter.min, least)?..=bound(&parameter.max, most)?)
    }

    /// Draws the next step, or returns `None` if a parameter's range is empty on the current state.
    fn draw(&self, random: &Random, rng: &mut Rng) -> Result<Option<RandomStep>, Stop> {
        let actor =
            |rng: &mut Rng| self.addresses[random.callers[rng.usize(..random.callers.len())]];
        let action = random.actions[rng.usize(..random.actions.len())].clone();
        let caller = action
            .caller
            .as_ref()
            .map_or_else(|| Ok(actor(rng)), |usual| self.address(usual, &[]))?;
        let mut locals = vec![Value::Address(caller)];
        for parameter in &action.parameters {
            let value = match (
                rng.choice(&parameter.choices).or(parameter.fixed()),
                &parameter.kind,
            ) {
                (Some(operand), _) => self.value(operand, &locals)?,
                (None, DynSolType::Address) => Value::Address(actor(rng)),
                (None, DynSolType::Bool) => Value::Bool(rng.bool()),
                (None, _) => match self.range(parameter, &locals)? {
                    range if range.is_empty() => return Ok(None),
                    range => Value::Int(number_in(&range, rng)),
                },
            };
            locals.push(value);
        }
        self.clamp_arguments(RandomStep {
            action,
            caller,
            arguments: locals.split_off(1),
            maximal: Vec::new(),
        })
    }

    /// Clamps a step's numbers into their ranges on the current state. Returns `None` if a range is
    /// empty.
    pub(super) fn clamp_arguments(&self, chosen: RandomStep) -> Result<Option<RandomStep>, Stop> {
        let mut locals = vec![Value::Address(chosen.caller)];
        let mut maximal = Vec::new();
        for (place, (parameter, mut value)) in chosen
            .action
            .parameters
            .iter()
            .zip(chosen.arguments)
            .enumerate()
        {
            if let (Value::Int(number), true) = (&mut value, parameter.is_ranged()) {
                let (least, most) = self.range(parameter, &locals)?.into_inner();
                if least > most {
                    return Ok(None);
                }
                let is_maximal = *number >= most || chosen.maximal.contains(&place);
                maximal.extend(is_maximal.then_some(place));
                *number = if is_maximal {
                    most
                } else {
                    least.max(number.clone())
                };
            }
            locals.push(value);
        }
        Ok(Some(RandomStep {
            arguments: locals.split_off(1),
            maximal,
            ..chosen
        }))
    }

    /// Runs a random step, and undoes it if it reverts.
    pub(super) fn run_random_step(
        &mut self,
        chosen: &RandomStep,
        at: &Node,
    ) -> Result<Effect, Stop> {
        let operand = |value: &Value, of| Operand {
            node: at.clone(),
            expression: Expression::constant(value.clone(), of),
        };
        let arguments = chosen
            .arguments
            .iter()
            .zip(&chosen.action.parameters)
            .map(|(value, parameter)| Some(operand(value, Type::of(&parameter.kind, &[]))));
        let caller = Some(operand(&Value::Address(chosen.caller), Type::Address));
        let mut step = Step::new(
            at.clone(),
            caller,
            Operation::Action(chosen.action.clone(), arguments.collect()),
        );
        let before = self.clone();
        match self.run_step(&step, &mut Vec::new(), true) {
            Ok(()) => Ok(Effect::Passed),
            // A revert does not excuse an assertion that failed on an earlier call of the same
            // action.
            Err(Stop(Cause::Reverted(..) | Cause::Unaffordable(_)))
                if self.check_failures.is_empty() =>
            {
                *self = before;
                Ok(Effect::Discarded)
            }
            Err(
                stop @ Stop(Cause::Mismatches(_) | Cause::Reverted(..) | Cause::Unaffordable(_)),
            ) => {
                step.node = self.to_step_node(chosen, at);
                Ok(Effect::Failed(self.explain(
                    stop,
                    &step,
                    "The last random step",
                )))
            }
            Err(stop) => Err(stop),
        }
    }

    /// Returns the step as it would be written in a scenario file.
    pub(super) fn to_step_node(&self, chosen: &RandomStep, at: &Node) -> Node {
        let decoder = self.decoder();
        let text = |text: &str| at.with(Content::Text(text.into()));
        let value = |value: &Value| match value {
            Value::Text(plain) => text(plain),
            _ => text(&decoder.with_labels(&shrink::shortest(value))),
        };
        let parameters = chosen
            .action
            .parameters
            .iter()
            .zip(&chosen.arguments)
            .map(|(parameter, given)| (text(&parameter.name), value(given)));
        at.with(Content::Map(Arc::new([
            (text("action"), text(&chosen.action.name)),
            (text("caller"), value(&Value::Address(chosen.caller))),
            (text("params"), at.with(Content::Map(parameters.collect()))),
        ])))
    }
}

impl Parameter {
    /// Returns the parameter's default, unless it has a range to be drawn from.
    fn fixed(&self) -> Option<&Operand> {
        self.default
            .as_ref()
            .filter(|_| self.min.is_none() && self.max.is_none())
    }

    pub(super) fn is_ranged(&self) -> bool {
        self.choices.is_empty() && self.fixed().is_none()
    }
}

/// Draws a number: often an end of the range, and otherwise uniform either in value or in bit
/// length.
fn number_in(range: &RangeInclusive<BigInt>, rng: &mut Rng) -> BigInt {
    let width: BigInt = range.end() - range.start() + 1;
    let bytes: Vec<_> = (0..width.bits() / 8 + 9).map(|_| rng.u8(..)).collect();
    let even = BigInt::from_bytes_be(Sign::Plus, &bytes) % &width;
    match rng.u8(..10) {
        0 => range.start().clone(),
        1 | 2 => range.end().clone(),
        3..7 => range.start() + even,
        _ => range.start() + (even >> rng.u64(..width.bits())),
    }
}

/// Plays each random sequence from `start`, and shrinks the first that fails.
pub(super) fn fuzz(
    start: &World,
    scenario: &Scenario,
    random: &Random,
    options: &RunOptions,
    report: &mut Report,
) -> Result<(), Stop> {
    let seed = options.seed.unwrap_or(random.seed);
    let mut rng = Rng::with_seed(seed);
    let mut start = start.clone();
    start.freeze();
    let mut successes: BTreeMap<_, u64> = random
        .actions
        .iter()
        .map(|action| (action.name.as_str(), 0))
        .collect();
    start.reset_runs();
    for run in 1..=random.runs {
        let mut world = start.clone();
        let mut sequence = Vec::new();
        for _ in 0..random.steps {
            let Some(chosen) = world.draw(random, &mut rng)? else {
                continue;
            };
            match world.run_random_step(&chosen, &random.node)? {
                Effect::Discarded => {}
                Effect::Passed => {
                    successes
                        .get_mut(&*chosen.action.name)
                        .into_iter()
                        .for_each(|times| *times += 1);
                    sequence.push(chosen);
                }
                Effect::Failed(stop) => {
                    sequence.push(chosen);
                    let length = sequence.len();
                    let (sequence, stop) = shrink::shrink(&start, sequence, stop, &random.node)?;
                    let shrunk = count(sequence.len(), "step");
                    report.reason = Some(format!(
                        "Random run {run} of seed {seed} failed after {}, which were shrunk to {shrunk}.",
                        count(length, "step")
                    ));
                    report.found =
                        Some(shrink::write_out(&start, scenario, &sequence, &random.node));
                    return Err(stop);
                }
            }
        }
        Runs::add_all(&mut report.checks, &world.runs);
        start.absent_selectors = world.absent_selectors;
    }
    let total: u64 = successes.values().sum();
    let idle: Vec<_> = successes
        .iter()
        .filter(|(_, times)| **times == 0)
        .map(|(name, _)| *name)
        .collect();
    let idle = if idle.is_empty() {
        String::new()
    } else {
        format!("; these never succeeded: {}", idle.join(", "))
    };
    let steps = count(random.runs * random.steps, "random step");
    let has_checked = !start.bindings.invariants.is_empty()
        || Runs::any_verdict(&report.checks)
        || random
            .actions
            .iter()
            .any(|action| action.expects() && successes[action.name.as_str()] > 0);
    let unchecked = if has_checked {
        ""
    } else {
        "; there is no invariant, and no assertion was triggered"
    };
    report.reason = Some(format!(
        "{total} of {steps} succeeded, with seed {seed}{idle}{unchecked}"
    ));
    report.outcome = if total > 0 && has_checked {
        Outcome::Passed
    } else {
        Outcome::NothingChecked
    };
    start.refuse_absent_selectors(options)
}
