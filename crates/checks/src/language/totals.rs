//! Evaluates aggregates. Each event, call or holder adds a term to a total, from which `count`,
//! `sum`, `all` and `any` derive their results.

use std::sync::Arc;

use alloy_primitives::{Address, Selector, map::AddressSet};
use chaintape_evm::{Frame, Recorder, balance_of};
use chaintape_history::Transfer;
use num_bigint::BigInt;

use super::{
    EvalContext, Holders,
    evaluate::{Evaluator, Fault, PLACEHOLDER_ADDRESS, fault},
    tree::{Aggregate, Event, Fold, Node, Over},
    value::Value,
};
use crate::activity::{entries, is_action};

/// The sum of an aggregate's terms.
#[derive(Default)]
pub(super) struct Total {
    sum: BigInt,
    /// Whether there were no terms.
    pub(super) is_empty: bool,
    /// The bound values of one event or holder with a non-zero term, or the sender and selector of
    /// such a call.
    pub(super) example: Option<Vec<Value>>,
}

impl Total {
    fn add(&mut self, term: BigInt, values: &[Value]) {
        if term != BigInt::ZERO {
            self.example.get_or_insert_with(|| values.into());
        }
        self.sum += term;
    }

    pub(super) fn is_zero(&self) -> bool {
        self.sum == BigInt::ZERO
    }
}

impl Aggregate {
    /// Evaluates a holder's term as if nothing had happened. For an
    /// [incremental](super::holder_totals) term, that is its value in every transaction that
    /// neither mentions the holder nor changes what the term reads.
    pub(super) fn baseline_term(
        &self,
        holder: Address,
        at: &EvalContext<'_>,
        recorder: Option<&Recorder<'_>>,
    ) -> Result<BigInt, Fault> {
        let outer = vec![Value::Address(PLACEHOLDER_ADDRESS); self.outer];
        let evaluator = Evaluator {
            bound: &outer,
            is_anonymous: true,
            ..Evaluator::new(at)
        };
        recorder
            .map_or(evaluator, |recorder| evaluator.recording(recorder))
            .holder_term(self, holder)
    }
}

impl Evaluator<'_> {
    pub(super) fn new_within<'b>(self, bound: &'b [Value]) -> Evaluator<'b>
    where
        Self: 'b,
    {
        Evaluator { bound, ..self }
    }

    pub(super) fn aggregate(self, node: &Node, aggregate: &Arc<Aggregate>) -> Result<Value, Fault> {
        let total = self.total(node, aggregate)?;
        Ok(match aggregate.fold {
            Fold::Count | Fold::Sum => Value::Int(total.sum),
            Fold::All => Value::Bool(total.is_zero()),
            Fold::Any => Value::Bool(!total.is_zero()),
        })
    }

    pub(super) fn total(self, node: &Node, aggregate: &Arc<Aggregate>) -> Result<Total, Fault> {
        let contract = self.address(&aggregate.contract)?;
        if self.at.logs.iter().all(|log| log.address != contract) {
            self.require_contract(node, contract)?;
        }
        match &aggregate.over {
            Over::Events(event) => self.total_of_events(node, aggregate, event, contract),
            Over::Calls(selectors) => self.total_of_calls(aggregate, selectors, contract),
            Over::Holders => self.total_of_holders(node, aggregate, contract),
        }
    }

    fn total_of_calls(
        self,
        aggregate: &Aggregate,
        selectors: &[Selector],
        contract: Address,
    ) -> Result<Total, Fault> {
        let mut total = Total {
            is_empty: true,
            ..Total::default()
        };
        let calls = self.at.calls.iter().flat_map(|frames| {
            entries(frames, contract)
                .into_iter()
                .map(|place| &frames[place])
        });
        let is_meant = |frame: &&Frame| match selectors {
            [] => is_action(frame),
            _ => {
                frame.survived
                    && selectors
                        .iter()
                        .any(|selector| frame.input.starts_with(&selector[..]))
            }
        };
        for frame in calls.filter(is_meant) {
            let within = Evaluator {
                at: EvalContext {
                    frame: Some(frame),
                    ..self.at
                },
                ..self
            };
            total.add(
                within.term(aggregate, &[])?,
                &[
                    Value::Address(frame.caller),
                    Value::Bytes(frame.selector().into()),
                ],
            );
            total.is_empty = false;
        }
        Ok(total)
    }

    /// Evaluates one term. `all` counts the items for which its condition is false, and the other
    /// aggregates those for which it is true.
    fn term(self, aggregate: &Aggregate, values: &[Value]) -> Result<BigInt, Fault> {
        let bound = [
            self.bound
                .get(..aggregate.outer)
                .unwrap_or(&vec![Value::Bool(false); aggregate.outer]),
            values,
        ]
        .concat();
        let within = self.new_within(&bound);
        let holds = aggregate
            .condition
            .as_ref()
            .map_or(Ok(true), |condition| within.holds(condition))?;
        match &aggregate.summed {
            Some(summed) if holds => Ok(within.value(summed)?.number()),
            _ => Ok((holds != (aggregate.fold == Fold::All)).into()),
        }
    }

    fn holder_term(self, aggregate: &Aggregate, holder: Address) -> Result<BigInt, Fault> {
        // The zero address stands for mints and burns, unless it has a real balance, as in Uniswap
        // pairs.
        if holder.is_zero() {
            let balance = balance_of(
                self.at.rules,
                self.at.state,
                self.address(&aggregate.contract)?,
                holder,
            );
            if balance
                .map_err(fault(&aggregate.contract))?
                .is_none_or(|balance| balance.is_zero())
            {
                return Ok(BigInt::ZERO);
            }
        }
        self.term(aggregate, &[Value::Address(holder)])
            .map_err(|cause| match cause {
                Fault::Other(span, cause) => {
                    Fault::Other(span, format!("{cause}, for the holder {holder:#x}"))
                }
                Fault::CallFailed(span, cause) => {
                    Fault::CallFailed(span, format!("{cause}, for the holder {holder:#x}"))
                }
                other => other,
            })
    }

    fn total_of_events(
        self,
        node: &Node,
        aggregate: &Aggregate,
        event: &Event,
        emitter: Address,
    ) -> Result<Total, Fault> {
        let mut total = Total {
            is_empty: true,
            ..Total::default()
        };
        let logs = self.at.logs.iter().filter(|log| log.address == emitter);
        total.sum = logs
            .clone()
            .filter(|log| {
                log.topics()
                    .first()
                    .is_some_and(|topic| event.overloads.contains(topic))
            })
            .count()
            .into();
        for log in logs.filter(|log| log.topics().first().copied() == event.shape.topic_0()) {
            // Versions of a contract differ in which fields they index, and a plain count needs no
            // decoding.
            if aggregate.fold == Fold::Count && aggregate.condition.is_none() {
                total.add(1.into(), &[]);
                continue;
            }
            let decoded = event.shape.decode_log_data(&log.data);
            let decoded = decoded.map_err(|error| {
                fault(node)(format!("a log does not fit the event's ABI: {error}"))
            })?;
            let mut topics = decoded.indexed.iter();
            let mut body = decoded.body.iter();
            let fields = event
                .indexed
                .iter()
                .filter_map(|&is_topic| if is_topic { topics.next() } else { body.next() });
            let fields: Vec<Value> = fields.map(Value::from).collect();
            total.add(self.term(aggregate, &fields)?, &fields);
            total.is_empty = false;
        }
        Ok(total)
    }

    /// Fails if the stored terms of `faults` holders have no value. The term of the `example`
    /// holder is evaluated again for a more specific error.
    fn require_all_terms(
        self,
        node: &Node,
        aggregate: &Aggregate,
        faults: i64,
        example: Option<Address>,
    ) -> Result<(), Fault> {
        if faults == 0 {
            return Ok(());
        }
        if let Some(holder) = example {
            self.holder_term(aggregate, holder)?;
        }
        Err(fault(node)("it has no value for some of its holders"))
    }

    fn total_of_holders(
        self,
        node: &Node,
        aggregate: &Arc<Aggregate>,
        token: Address,
    ) -> Result<Total, Fault> {
        let logs = self
            .at
            .earlier_logs
            .iter()
            .chain(self.at.logs)
            .filter(|log| log.address == token);
        let mut total = Total::default();
        // The holders whose terms must be evaluated here, and added to any stored total.
        let mut due = match self.at.holders {
            Holders::Unknown => {
                return Err(fault(node)("its holders are not known here".to_owned()));
            }
            Holders::Listed(list) => list(token).map_err(fault(node))?,
            Holders::Counted(totals, tx) => {
                match totals.around(aggregate, tx).map_err(fault(node))? {
                    around if !around.is_usable() => around.holders().into(),
                    around if around.is_of_the_state_alone() && self.at.frame.is_none() => {
                        let checkpoint = around.checkpoint(!self.is_before);
                        self.require_all_terms(
                            node,
                            aggregate,
                            checkpoint.faults,
                            checkpoint.faulty,
                        )?;
                        let example = checkpoint
                            .example
                            .map(|holder| vec![Value::Address(holder)]);
                        return Ok(Total {
                            sum: checkpoint.sum.clone(),
                            is_empty: checkpoint.holders == 0,
                            example,
                        });
                    }
                    around => {
                        let checkpoint = around.checkpoint(false);
                        let affected = around.affected(tx);
                        let still = EvalContext::still(tx.rules, tx.before);
                        let mut faults = checkpoint.faults;
                        total.sum.clone_from(&checkpoint.sum);
                        for &holder in &affected {
                            match aggregate.baseline_term(holder, &still, None) {
                                Ok(term) => total.sum -= term,
                                Err(_) => faults -= 1,
                            }
                        }
                        self.require_all_terms(node, aggregate, faults, checkpoint.faulty)?;
                        let unaffected = checkpoint
                            .example
                            .filter(|holder| !affected.contains(holder));
                        total.example = unaffected.map(|holder| vec![Value::Address(holder)]);
                        affected
                    }
                }
            }
        };
        let mut seen = AddressSet::from_iter(due.iter().copied());
        due.extend(
            logs.filter_map(Transfer::parties)
                .flatten()
                .filter(|&holder| seen.insert(holder)),
        );
        let unaffected = total.example.take();
        for &holder in &due {
            total.add(
                self.holder_term(aggregate, holder)?,
                &[Value::Address(holder)],
            );
        }
        let has_others = match self.at.holders {
            Holders::Counted(totals, tx) => totals
                .around(aggregate, tx)
                .is_ok_and(|around| !around.holders().is_empty()),
            _ => false,
        };
        Ok(Total {
            is_empty: due.is_empty() && !has_others,
            example: total.example.or(unaffected),
            ..total
        })
    }
}
