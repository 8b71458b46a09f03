//! Holding what happened against what a step expects.

use std::{cmp::Ordering, mem};

use alloy_dyn_abi::ErrorExt;
use alloy_primitives::{Bytes, Log};
use chaintape_checks::{EvalContext, Part, Value};
use chaintape_evm::OUT_OF_GAS;
use num_bigint::BigInt;

use super::{World, words::amount, world::Checkpoint};
use crate::{
    Mismatch, Stop,
    model::{
        Comparison, Expectation, ExpectedEvent, ExpectedRevert, Field, Operand, Step, Tolerance,
    },
    stop::Cause,
};

/// What is wrong, if anything.
type Checked<T = ()> = Result<T, Box<Mismatch>>;

fn mismatch(message: String, node: &chaintape_document::Node) -> Box<Mismatch> {
    Box::new(Mismatch {
        message,
        place: Some(node.place()),
        ..Mismatch::default()
    })
}

fn evaluate(operand: &Operand, moment: &EvalContext<'_>) -> Checked<Value> {
    operand
        .expression
        .evaluate(moment)
        .map_err(|cause| mismatch(format!("there is no value for {cause}"), &operand.node))
}

impl Comparison {
    fn check(&self, subject: &str, actual: &Value, moment: &EvalContext<'_>) -> Checked {
        let expected = evaluate(&self.expected, moment)?;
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
                let most = evaluate(most, moment)?;
                (size(gap) <= most.number(), Some(show(&most)))
            }
            (Some(gap), Some(Tolerance::Share(share, text))) => (
                size(gap) * 10u64.pow(18) <= share * size(&expected.number()),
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
    fn check(&self, moment: &EvalContext<'_>) -> Checked {
        let text = self.subject.expression.text();
        let now = evaluate(&self.subject, moment)?;
        if !self.is_change {
            return self.comparison.check(text, &now, moment);
        }
        let before = evaluate(&self.subject, &moment.rewound())?;
        self.comparison.check(
            &format!("the change of {text}"),
            &Value::Int(now.number() - before.number()),
            moment,
        )
    }
}

impl Field {
    /// `whole` names the event or the error that has these values.
    fn check(&self, whole: &str, values: &[Value], moment: &EvalContext<'_>) -> Checked {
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
            moment,
        )
    }
}

impl ExpectedEvent {
    /// Takes logs up to the first that fits.
    fn check<'a>(
        &self,
        logs: &mut impl Iterator<Item = &'a Log>,
        moment: &EvalContext<'_>,
    ) -> Result<(), Vec<Mismatch>> {
        let emitter = self
            .emitter
            .as_ref()
            .map(|emitter| evaluate(emitter, moment))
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
                .map(|field| field.check(name, &values, moment));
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

fn check_truth(message: impl Fn() -> String, check: &Operand, moment: &EvalContext<'_>) -> Checked {
    if evaluate(check, moment)? == Value::Bool(true) {
        return Ok(());
    }
    let details = check.expression.parts(moment).into_iter().map(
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
    /// Finds all that does not hold after a step. Assertions and invariants come with the outermost.
    pub(super) fn verify(
        &mut self,
        step: &Step,
        mark: &Checkpoint,
        frame: &[Value],
        with_invariants: bool,
    ) -> Result<(), Stop> {
        let mut mismatches = self.look(Some(mark), frame, |moment| {
            let mut found = Vec::new();
            let mut logs = moment.logs.iter();
            for event in &step.events {
                let start = logs.clone();
                if let Err(mut wrong) = event.check(&mut logs, moment) {
                    let decoder = self.decoder();
                    wrong[0].details = moment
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
                .map(|expectation| expectation.check(moment));
            let checks = step.checks.iter().map(|check| {
                check_truth(
                    || format!("`{}` is false", check.expression.text()),
                    check,
                    moment,
                )
            });
            // The set-up's variables come first in the frame of a scenario, but not in that of a random step.
            let shared = EvalContext {
                variables: &self.shared,
                ..*moment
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
            mismatches.extend(mem::take(&mut self.objections));
        }
        if mismatches.is_empty() {
            Ok(())
        } else {
            Err(Stop(Cause::Mismatches(mismatches)))
        }
    }

    /// `actual` is the reason and the data of the revert, if there was one.
    pub(super) fn compare_revert(
        &self,
        expected: &ExpectedRevert,
        actual: Option<(String, Option<Bytes>)>,
        frame: &[Value],
    ) -> Result<(), Stop> {
        let wanted = expected.reason.as_ref();
        // A proxy passes it on as a revert with no data.
        let frames = self
            .sent
            .last()
            .map_or(&[][..], |sent| sent.1.calls.frames());
        // Too little gas says nothing of what a contract refuses, so it is expected only by name.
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
                let wrong = self.look(None, frame, |moment| {
                    Vec::from_iter(
                        fields
                            .iter()
                            .filter_map(|field| field.check(&error.name, &values, moment).err()),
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
