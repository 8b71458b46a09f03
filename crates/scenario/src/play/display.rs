//! Steps, values and events as people read them, with names in place of addresses.

use std::fmt::Write;

use alloy_primitives::Log;
use chaintape_checks::{EvalContext, Value, trace_lines};
use chaintape_contracts::{Decoder, format_value};
use chaintape_core::text::shorten;
use chaintape_document::Node;

use super::World;
use crate::{
    Failure, Mismatch, Stop,
    model::{Step, Unit},
    stop::Cause,
};

const MAX_TRACE_LINES: usize = 200;

/// Formats a value. A number is shown exactly, in its unit if it has one.
pub(super) fn amount(value: &Value, unit: Option<&Unit>) -> String {
    let (Value::Int(number), Some(Unit { name, decimals })) = (value, unit) else {
        return value.to_string();
    };
    let digits = format!(
        "{:0>width$}",
        number.magnitude().to_string(),
        width = usize::from(*decimals) + 1
    );
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(*decimals));
    let sign = if number.sign() == num_bigint::Sign::Minus {
        "-"
    } else {
        ""
    };
    format!(
        "{sign}{} {name}",
        format!("{whole}.{fraction}")
            .trim_end_matches('0')
            .trim_end_matches('.')
    )
}

/// Describes a step in one line, such as `alice does deposit(amount: 5 ether)`.
fn title(step: &Node) -> String {
    let plain = |node: &Node| {
        node.text()
            .map_or_else(|_| node.to_string().replace('"', ""), String::from)
    };
    let of = |key| step.get(key).map(plain);
    let parameters: Vec<_> = step
        .entries_of("params")
        .unwrap_or_default()
        .iter()
        .map(|(name, value)| format!("{}: {}", plain(name), plain(value)))
        .collect();
    let operation = of("action")
        .map(|action| format!("{action}({})", parameters.join(", ")))
        .or(of("call"));
    let operation = operation.map(|operation| {
        of("caller").map_or(operation.clone(), |caller| {
            format!("{caller} does {operation}")
        })
    });
    let others = ["time", "wait", "mine", "give", "send", "original"]
        .into_iter()
        .filter_map(|key| Some(format!("{key} {}", of(key)?)));
    let title = others.chain(operation).collect::<Vec<_>>().join(", ");
    shorten(
        &of("description")
            .into_iter()
            .chain(Some(title).filter(|title| !title.is_empty()))
            .collect::<Vec<_>>()
            .join(": "),
        500,
    )
    .into_owned()
}

impl World {
    /// Returns a decoder that knows every actor and contract so far, by name and by ABI.
    pub(super) fn decoder(&self) -> Decoder {
        let mut decoder = self.bindings.decoder.clone();
        for ((name, abi), &address) in self.bindings.scope.addresses.iter().zip(&self.addresses) {
            decoder.label(address, name);
            abi.iter()
                .for_each(|own| decoder.add(Some(address), &own.abi));
        }
        self.deployed
            .iter()
            .rev()
            .zip(self.addresses.iter().rev())
            .for_each(|(name, &address)| decoder.label(address, name));
        self.new_abis
            .iter()
            .for_each(|(address, abi)| decoder.add(Some(*address), abi));
        self.bindings
            .scope
            .all_abis()
            .for_each(|abi| decoder.fill_in(abi));
        decoder
    }

    pub(super) fn event(&self, log: &Log, decoder: &Decoder) -> String {
        let text = decoder.event(log.address, log, &format_value);
        decoder.with_labels(&format!("{:#x}.{text}", log.address))
    }

    /// Turns the reason that a top-level step stopped into a [`Failure`], with names and a call
    /// trace.
    pub(super) fn explain(&self, stop: Stop, step: &Step, position: &str) -> Stop {
        let mut mismatches = match stop.0 {
            Cause::Mismatches(mismatches) => mismatches,
            Cause::Reverted(reason, _) => {
                let details =
                    vec!["if that is what should happen, add `expectRevert` to the step".into()];
                vec![Mismatch {
                    message: format!("it reverted: {reason}"),
                    details,
                    ..Mismatch::default()
                }]
            }
            Cause::Unaffordable(message) => vec![Mismatch {
                message,
                ..Mismatch::default()
            }],
            cause => return Stop(cause),
        };
        mismatches.splice(..0, self.check_failures.iter().cloned());
        let decoder = self.decoder();
        for Mismatch {
            message,
            expected,
            actual,
            details,
            ..
        } in &mut mismatches
        {
            [message]
                .into_iter()
                .chain(expected)
                .chain(actual)
                .chain(details)
                .for_each(|text| *text = decoder.with_labels(text));
        }
        let mut trace: Vec<_> = self
            .sent
            .iter()
            .flat_map(|sent| trace_lines(&sent.1.calls, &decoder, false))
            .collect();
        if trace.len() > MAX_TRACE_LINES {
            trace.splice(
                MAX_TRACE_LINES / 2..trace.len() - MAX_TRACE_LINES / 2,
                ["...".into()],
            );
        }
        let step_words = format!("{position}: {}", title(&step.node))
            .trim_end_matches(": ")
            .into();
        Stop(Cause::Failed(Box::new(Failure {
            step: step_words,
            place: step.node.place(),
            mismatches,
            trace,
        })))
    }

    /// Returns the transcript of the step that has just run: its title, and each transaction's
    /// events or revert.
    pub(super) fn transcribe(&self, number: usize, step: &Step) -> String {
        let decoder = self.decoder();
        let mut text = format!(
            "{}\n",
            format!("{number}. {}", title(&step.node)).trim_end()
        );
        for (_, execution) in self.sent.iter().map(|sent| &**sent) {
            let reverted = execution
                .failure(|data| decoder.revert(data))
                .map(|reason| format!("reverted: {}", decoder.with_labels(&reason)));
            for line in execution
                .logs()
                .iter()
                .map(|log| self.event(log, &decoder))
                .chain(reverted)
            {
                let _ = writeln!(text, "   {}", chaintape_core::text::printable(&line));
            }
        }
        text
    }

    /// Returns a line for each state key, and for each actor's state keys.
    pub(super) fn all_state(&self) -> Result<String, Stop> {
        let bindings = &self.bindings;
        let decoder = self.decoder();
        let actors = bindings
            .scope
            .addresses
            .iter()
            .zip(&bindings.actors)
            .skip(1);
        self.with_context(None, &[], |context| {
            let global = bindings
                .scope
                .definitions
                .iter()
                .map(|key| (String::new(), Vec::new(), key));
            let own = actors.clone().flat_map(|((actor, _), &address)| {
                bindings
                    .scope
                    .properties
                    .iter()
                    .map(move |key| (format!("{actor}."), vec![Value::Address(address)], key))
            });
            global.chain(own).fold(
                String::new(),
                |mut text, (owner, variables, (name, expression))| {
                    let unit = bindings
                        .styles
                        .get(name)
                        .and_then(|style| style.unit.as_ref());
                    let value = expression.evaluate(&EvalContext {
                        variables: &variables,
                        ..*context
                    });
                    let value = value
                        .map_or_else(|cause| format!("({cause})"), |value| amount(&value, unit));
                    let _ = writeln!(
                        text,
                        "{owner}{name} = {}",
                        chaintape_core::text::printable(&decoder.with_labels(&value))
                    );
                    text
                },
            )
        })
    }
}
