//! Comparing what a step did with what it expects.

use std::{cmp::Ordering, mem};

use alloy_dyn_abi::ErrorExt;
use alloy_primitives::{Bytes, Log};
use chaintape_checks::{EvalContext, Part, Value};
use chaintape_evm::OUT_OF_GAS;
use num_bigint::BigInt;

use super::{World, display::amount, world::Checkpoint};
use crate::{
    Mismatch, Stop,
    model::{
        Comparison, Expectation, ExpectedEvent, ExpectedRevert, Field, Operand, Step, Tolerance,
    },
    stop::Cause,
};

/// The result of one comparison, whose error is the mismatch.
type Checked<T = ()> = Result<T, Box<Mismatch>>;

fn mismatch(message: String, node: &chaintape_document::Node) -> Box<Mismatch> {
    Box::new(Mismatch {
        message,
        place: Some(node.place()),
        ..Mismatch::default()
    })
}

fn evaluate(operand: &Operand, context: &EvalContext<'_>) -> Checked<Value> {
    operand
        .expression
        .evaluate(context)
        .map_err(|cause| mismatch(format!("there is no value for {cause}"), &operand.node))
}

impl Comparison {
    fn check(&self, subject: &str, actual: &Value, context: &EvalContext<'_>) -> Checked {
        let expected = evaluate(&self.expected, context)?;
        let show = |value: &Value| amount(value, self.style.unit.as_ref());
        let gap = matches!(actual, Value::Int(_)).then(|| actual.number() - expected.number());
        let size = |number: &BigInt| BigInt::from(number.magnitude().clone());
        let (holds, leeway) = match (&gap, &self.style.tolerance) {
            (None, _) => (
                (self.relation.holds)(if *actual == expected {
                    Ordering::Equal
                } else {
                    Ordering::Less
                }),
                None,
            ),
            (Some(gap), None) => ((self.relation.holds)(gap.cmp(&BigInt::ZERO)), None),
            (Some(gap), Some(Tolerance::Absolute(most))) => {
                let most = evaluate(most, context)?;
                (size(gap) <= most.number(), Some(show(&most)))
            }
            (Some(gap), Some(Tolerance::Relative(fraction, text))) => (
                size(gap) * 10u64.pow(18) <= fraction * size(&expected.number()),
                Some(text.clone()),
            ),
        };
        if holds {
            return Ok(());
        }
        let leeway = leeway
            .map(|leeway| format!(", give or take {leeway}"))
            .unwrap_or_default();
        let difference = gap.filter(|gap| *gap != BigInt::ZERO).map(|gap| {
            format!(
                "{} too {}",
                show(&Value::Int(size(&gap))),
                if gap > BigInt::ZERO { "high" } else { "low" }
            )
        });
        Err(Box::new(Mismatch {
            expected: Some(format!(
                "{}{}{leeway}",
                self.relation.words,
                show(&expected)
            )),
            actual: Some(show(actual)),
            difference,
            ..*mismatch(format!("{subject} is not as expected"), &self.expected.node)
        }))
    }
}

impl Expectation {
    fn check(&self, context: &EvalContext<'_>) -> Checked {
        let text = self.subject.expression.text();
        let now = evaluate(&self.subject, context)?;
        if !self.is_change {
            return self.comparison.check(text, &now, context);
        }
        let before = evaluate(&self.subject, &context.rewound())?;
        self.comparison.check(
            &format!("the change of {text}"),
            &Value::Int(now.number() - before.number()),
            context,
        )
    }
}

impl Field {
    /// Compares this field of `values`. `whole` names their event or error in the message.
    fn check(&self, whole: &str, values: &[Value], context: &EvalContext<'_>) -> Checked {
        let all = Value::Items(values.into());
        let actual = self.path.iter().try_fold(&all, |value, place| {
            if let Value::Items(items) = value {
                items.get(*place)
            } else {
                None
            }
        });
        let subject = format!("`{}` of {whole}", self.name);
        self.comparison.check(
            &subject,
            actual.ok_or_else(|| {
                mismatch(
                    format!("there is no {subject}"),
                    &self.comparison.expected.node,
                )
            })?,
            context,
        )
    }
}

impl ExpectedEvent {
    /// Consumes logs up to the first that matches. If none does, the error has the mismatches of
    /// the nearest one.
    fn check<'a>(
        &self,
        logs: &mut impl Iterator<Item = &'a Log>,
        context: &EvalContext<'_>,
    ) -> Result<(), Vec<Mismatch>> {
        let emitter = self
            .emitter
            .as_ref()
            .map(|emitter| evaluate(emitter, context))
            .transpose()
            .map_err(|mismatch| vec![*mismatch])?;
        let name = self.node.text().unwrap_or_default();
        let mut nearest = None::<Vec<Mismatch>>;
        for log in logs.filter(|log| {
            emitter
                .as_ref()
                .is_none_or(|emitter| *emitter == Value::Address(log.address))
        }) {
            let mut readings = self
                .shapes
                .iter()
                .filter_map(|shape| Some((shape, shape.event.decode_log_data(&log.data).ok()?)));
            let Some((shape, decoded)) = readings.next() else {
                continue;
            };
            let values: Vec<Value> = decoded
                .indexed
                .iter()
                .chain(&decoded.body)
                .map(Value::from)
                .collect();
            let checks = shape
                .fields
                .iter()
                .map(|field| field.check(name, &values, context));
            match checks
                .filter_map(|checked| Some(*checked.err()?))
                .collect::<Vec<_>>()
            {
                wrong if wrong.is_empty() => return Ok(()),
                wrong => {
                    nearest = nearest
                        .filter(|nearest| nearest.len() <= wrong.len())
                        .or(Some(wrong))
                }
            }
        }
        Err(nearest.unwrap_or_else(|| {
            vec![*mismatch(
                format!("the event {name} is missing, or out of order"),
                &self.node,
            )]
        }))
    }
}

fn check_truth(
    message: impl Fn() -> String,
    check: &Operand,
    context: &EvalContext<'_>,
) -> Checked {
    if evaluate(check, context)? == Value::Bool(true) {
        return Ok(());
    }
    let details = check.expression.parts(context).into_iter().map(
        |Part {
             expression,
             before,
             after,
         }| match before {
            Some(before) if before != after => {
                format!("{expression}: {before} before, {after} after")
            }
            _ => format!("{expression}: {after}"),
        },
    );
    Err(Box::new(Mismatch {
        details: details.collect(),
        ..*mismatch(message(), &check.node)
    }))
}

impl World {
    /// Checks every expectation of a step, and returns all mismatches together.
    ///
    /// `with_invariants` is set for a top-level step. It adds the invariants, and the failures of
    /// assertions and checks on the step's transactions.
    pub(super) fn verify(
        &mut self,
        step: &Step,
        checkpoint: &Checkpoint,
        locals: &[Value],
        with_invariants: bool,
    ) -> Result<(), Stop> {
        let mut mismatches = self.with_context(Some(checkpoint), locals, |context| {
            let mut found = Vec::new();
            let mut logs = context.logs.iter();
            for event in &step.events {
                let start = logs.clone();
                if let Err(mut wrong) = event.check(&mut logs, context) {
                    let decoder = self.decoder();
                    wrong[0].details = context
                        .logs
                        .iter()
                        .take(50)
                        .map(|log| format!("emitted: {}", self.event(log, &decoder)))
                        .collect();
                    found.extend(wrong);
                    logs = start;
                }
            }
            let expectations = step
                .expectations
                .iter()
                .map(|expectation| expectation.check(context));
            let checks = step.checks.iter().map(|check| {
                check_truth(
                    || format!("`{}` is false", check.expression.text()),
                    check,
                    context,
                )
            });
            // Invariants see only the set-up's variables, which the locals of a random step do not
            // begin with.
            let shared = EvalContext {
                variables: &self.setup_variables,
                ..*context
            };
            let invariants = self.bindings.invariants.iter().filter(|_| with_invariants);
            let invariants = invariants.map(|(name, check)| {
                check_truth(
                    || format!("the invariant \"{name}\" is broken"),
                    check,
                    &shared,
                )
            });
            found.extend(
                expectations
                    .chain(checks)
                    .chain(invariants)
                    .filter_map(|checked| Some(*checked.err()?)),
            );
            found
        })?;
        if with_invariants {
            mismatches.extend(mem::take(&mut self.check_failures));
        }
        if mismatches.is_empty() {
            Ok(())
        } else {
            Err(Stop(Cause::Mismatches(mismatches)))
        }
    }

    /// Compares a revert with the expected one. `actual` is its reason and data, or `None` if the
    /// step succeeded.
    pub(super) fn compare_revert(
        &self,
        expected: &ExpectedRevert,
        actual: Option<(String, Option<Bytes>)>,
        locals: &[Value],
    ) -> Result<(), Stop> {
        let wanted = expected.reason.as_ref();
        // Inner frames count too, because a proxy turns running out of gas into a revert with no
        // data.
        let frames = self
            .sent
            .last()
            .map_or(&[][..], |sent| sent.1.calls.frames());
        // Running out of gas does not show that a contract refuses the call, so it must be expected
        // by name.
        let is_out_of_gas = frames
            .iter()
            .any(|frame| frame.error.as_deref() == Some(OUT_OF_GAS))
            && actual
                .as_ref()
                .is_some_and(|(_, data)| data.as_ref().is_none_or(|data| data.is_empty()));
        let actual = actual.map(|(reason, data)| {
            (
                if is_out_of_gas {
                    OUT_OF_GAS.into()
                } else {
                    reason
                },
                data,
            )
        });
        let mut is_right = actual.as_ref().is_some_and(|(reason, data)| {
            wanted.map_or(!is_out_of_gas, |wanted| {
                wanted == reason
                    || data
                        .as_ref()
                        .is_some_and(|data| wanted.eq_ignore_ascii_case(&data.to_string()))
            })
        });
        let mut details = Vec::new();
        if let Some((_, Some(data))) = &actual {
            for (error, fields) in expected
                .errors
                .iter()
                .filter(|(error, _)| data.starts_with(&error.selector()[..]))
            {
                let values: Vec<_> = error
                    .decode_error(data)
                    .iter()
                    .flat_map(|own| &own.body)
                    .map(Value::from)
                    .collect();
                let wrong = self.with_context(None, locals, |context| {
                    Vec::from_iter(
                        fields
                            .iter()
                            .filter_map(|field| field.check(&error.name, &values, context).err()),
                    )
                })?;
                is_right |= wrong.is_empty();
                details = wrong
                    .into_iter()
                    .map(|own| {
                        [Some(own.message), own.difference]
                            .into_iter()
                            .flatten()
                            .collect::<Vec<_>>()
                            .join(": ")
                    })
                    .collect();
            }
        }
        let message = if actual.is_some() {
            "it reverted for another reason"
        } else {
            "it should have reverted"
        };
        let wrong = Mismatch {
            expected: Some(wanted.map_or("a revert".into(), String::clone)),
            actual: Some(actual.map_or("it succeeded".into(), |(reason, _)| reason)),
            details,
            ..*mismatch(message.into(), &expected.node)
        };
        if is_right {
            Ok(())
        } else {
            Err(Stop(Cause::Mismatches(vec![wrong])))
        }
    }
}
