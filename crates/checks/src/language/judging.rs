//! Runs an expression as a check on a transaction: once at its end, or at each call that its
//! trigger matches.
//!
//! State in the middle of a transaction is rebuilt from its journal. For `during`, the check sees
//! the state on entering the contract, and `old` is the state before the transaction. For `on`, it
//! sees the state when the call returns, and `old` is the state when that call began.

use std::sync::Arc;

use chaintape_core::text::{printable, shorten};
use chaintape_evm::{Executed, FrameKind, Recorder, Rules, State};
use chaintape_history::Transfer;

use super::{
    EvalContext, EvalError, Expression, Holders, Type, Value,
    evaluate::{Evaluator, Fault},
    tree::{Fold, Kind, Node, Over},
    trigger::Trigger,
};
use crate::{
    CheckContext, CheckKind, Failure, Flows, Part, Token, Verdict,
    activity::{entries, is_from_outside, subtree},
};

impl Expression {
    fn still<'a>(&'a self, rules: &'a Rules, state: &'a dyn State) -> EvalContext<'a> {
        EvalContext {
            addresses: &self.addresses,
            variables: &self.variables,
            ..EvalContext::still(rules, state)
        }
    }

    fn after<T>(
        &self,
        tx: &Executed<'_>,
        holders: Holders<'_>,
        work: impl FnOnce(&EvalContext<'_>) -> T,
    ) -> T {
        let logs = tx.execution.logs();
        let calls = &[tx.execution.calls.frames()];
        let transaction = Some((tx.transaction, tx.execution));
        tx.after(|state| {
            work(&EvalContext {
                state,
                whole: Some((tx, state)),
                logs,
                calls,
                transaction,
                holders,
                ..self.still(tx.rules, tx.before)
            })
        })
    }

    /// Evaluates the expression after the transaction, and formats the value. Returns `None` if
    /// `old` reads a contract that this transaction creates.
    pub fn value(&self, tx: &Executed<'_>) -> Result<Option<String>, EvalError> {
        Ok(self.value_with(tx, Holders::Unknown)?)
    }

    pub(crate) fn value_with(
        &self,
        tx: &Executed<'_>,
        holders: Holders<'_>,
    ) -> Result<Option<String>, String> {
        self.after(tx, holders, |at| {
            match Evaluator::new(at).value(&self.root) {
                Ok(Value::Text(text)) => Ok(Some(printable(&text).into_owned())),
                Ok(value) => Ok(Some(value.to_string())),
                Err(Fault::NotYetDeployed) => Ok(None),
                Err(fault) => Err(self.describe(&fault)),
            }
        })
    }

    /// Checks the expression against the transaction. A failure carries the value of each
    /// subexpression, before and after.
    pub fn judge(&self, tx: &Executed<'_>) -> Verdict {
        self.run(tx, &mut CheckContext::new(&Flows::default()))
    }

    pub(crate) fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        let holders = context.holders(tx);
        let (verdict, is_vacuous) = match self.trigger {
            Trigger::Transaction => self.after(tx, holders, |at| {
                self.decide(&self.root, Evaluator::new(at), &String::new)
            }),
            _ => tx.after(|end| self.within(tx, end, holders)),
        };
        context.run.has_failed = verdict.has_failed().filter(|_| !is_vacuous);
        match verdict {
            Verdict::Error(_)
                if self
                    .skip_when
                    .as_ref()
                    .is_some_and(|skip_when| skip_when.value(tx) == Ok(Some("true".into()))) =>
            {
                Verdict::NotTriggered
            }
            Verdict::Error(reason) if !self.looks_inside() => {
                self.without_value(reason, tx, context)
            }
            verdict => verdict,
        }
    }

    /// Evaluates the check once. Also returns whether a pass is vacuous, because `all` had nothing
    /// to iterate over.
    fn decide(
        &self,
        root: &Node,
        evaluator: Evaluator<'_>,
        occasion: &dyn Fn() -> String,
    ) -> (Verdict, bool) {
        let truth = match &root.kind {
            Kind::Aggregate(aggregate) if aggregate.fold == Fold::All => evaluator
                .total(root, aggregate)
                .map(|total| (total.is_zero(), total.is_empty)),
            _ => evaluator.holds(root).map(|holds| (holds, false)),
        };
        match truth {
            Ok((true, is_vacuous)) => (Verdict::Passed, is_vacuous),
            Ok((false, _)) => {
                let failure = Failure {
                    kind: CheckKind::Check,
                    check: self.name().into(),
                    description: self.description.clone(),
                    // A checks file may spread the expression over several lines.
                    function: self.name.as_ref().map_or(self.text.clone(), |_| {
                        Vec::from_iter(self.text.split_whitespace()).join(" ")
                    }),
                    reason: format!("is false{}", occasion()),
                    console: Vec::new(),
                    call: evaluator
                        .at
                        .frame
                        .zip(evaluator.at.transaction)
                        .and_then(|(frame, (_, run))| run.calls.frames().element_offset(frame)),
                    parts: self.parts_of(root, evaluator),
                };
                (failure.into(), false)
            }
            Err(Fault::NotYetDeployed) => (Verdict::NotTriggered, true),
            Err(fault) => (
                Verdict::Error(format!("{}{}", self.describe(&fault), occasion())),
                false,
            ),
        }
    }

    /// Evaluates the check at each call that its trigger matches, and stops at the first failure.
    /// Also returns whether every pass was vacuous.
    fn within(&self, tx: &Executed<'_>, end: &dyn State, holders: Holders<'_>) -> (Verdict, bool) {
        let frames = tx.execution.calls.frames();
        let logs = tx.execution.logs();
        let mut whole = Verdict::NotTriggered;
        let mut is_all_vacuous = true;
        let places = self
            .contract()
            .filter(|_| tx.execution.result.is_success())
            .map(|own| entries(frames, own));
        for place in places.unwrap_or_default() {
            let frame = &frames[place];
            let clause = match &self.trigger {
                Trigger::Calls(clauses) => match clauses.iter().find(|own| own.is_about(frame)) {
                    Some(clause) if frame.survived => Some(clause),
                    _ => continue,
                },
                _ if !is_from_outside(frame) => continue,
                _ => None,
            };
            let Some(journal) = tx
                .execution
                .journal
                .as_ref()
                .filter(|_| !tx.execution.calls.is_truncated())
            else {
                return (
                    Verdict::Error("the transaction's calls were not kept whole".into()),
                    false,
                );
            };
            let at_entry = journal.snapshot(frame.start.journal, tx.before);
            let entering = EvalContext {
                state: &at_entry,
                logs: logs.get(..frame.start.logs).unwrap_or_default(),
                calls: &[&frames[..place]],
                transaction: Some((tx.transaction, tx.execution)),
                frame: Some(frame),
                whole: Some((tx, end)),
                holders,
                ..self.still(tx.rules, tx.before)
            };
            let occasion = |words: &str| {
                format!(
                    " {words} call {place}, from {:#x} at depth {}",
                    frame.caller, frame.depth
                )
            };
            let (verdict, is_vacuous) = match clause.map(|clause| (clause, clause.bind(frame))) {
                None => self.decide(&self.root, Evaluator::new(&entering), &|| {
                    occasion("on entering")
                }),
                Some((_, Err(reason))) => (Verdict::Error(reason), false),
                Some((clause, Ok(bound))) => {
                    let returning = EvalContext {
                        state: &journal.snapshot(frame.end.journal, tx.before),
                        earlier: (tx.rules, &at_entry),
                        logs: logs
                            .get(frame.start.logs..frame.end.logs)
                            .unwrap_or_default(),
                        earlier_logs: entering.logs,
                        calls: &[subtree(frames, place)],
                        ..entering
                    };
                    self.decide(
                        &clause.root,
                        Evaluator::new(&returning).new_within(&bound),
                        &|| occasion("after"),
                    )
                }
            };
            whole = whole.and(verdict);
            is_all_vacuous &= is_vacuous;
            if matches!(whole, Verdict::Failed { .. }) {
                break;
            }
        }
        (whole, is_all_vacuous)
    }

    /// Finds the earliest call after which the check is false and stays false. The execution must
    /// have its journal.
    pub(crate) fn breaking_call(&self, tx: &Executed<'_>) -> Option<usize> {
        const MAX_CALLS_TRIED: usize = 100;
        let frames = tx.execution.calls.frames();
        let journal = tx.execution.journal.as_ref()?;
        let mut ends: Vec<_> = (0..frames.len())
            .filter(|&place| frames[place].survived && frames[place].kind != FrameKind::StaticCall)
            .collect();
        ends.sort_by_key(|&place| {
            (
                place + subtree(frames, place).len(),
                std::cmp::Reverse(place),
            )
        });
        let is_false_after = |place: &usize| {
            let end = frames[*place].end;
            let calls = &[&frames[..place + subtree(frames, *place).len()]];
            let state = &journal.snapshot(end.journal, tx.before);
            let logs = tx.execution.logs().get(..end.logs).unwrap_or_default();
            let transaction = Some((tx.transaction, tx.execution));
            let at = EvalContext {
                state,
                logs,
                calls,
                transaction,
                ..self.still(tx.rules, tx.before)
            };
            matches!(Evaluator::new(&at).holds(&self.root), Ok(false))
        };
        ends.into_iter()
            .rev()
            .take(MAX_CALLS_TRIED)
            .take_while(is_false_after)
            .last()
    }

    /// The token that the expression's value is an amount of, if it is an amount of ether or a
    /// token.
    pub fn unit(&self, tx: &Executed<'_>) -> Option<Token> {
        self.after(tx, Holders::Unknown, |at| match self.root.asset()? {
            None => Some(Token::ether()),
            Some(token) => Token::at(tx.rules, at.state, Evaluator::new(at).address(token).ok()?),
        })
    }

    /// Turns an evaluation error into a verdict, and notes in the context whether the error
    /// suggests that the check itself is wrong.
    pub(crate) fn without_value(
        &self,
        reason: String,
        tx: &Executed<'_>,
        context: &mut CheckContext<'_>,
    ) -> Verdict {
        let [before, after] = self.after(tx, context.holders(tx), |at| {
            [Evaluator::new(at).before(), Evaluator::new(at)]
                .map(|evaluator| evaluator.value(&self.root).err())
        });
        let is_absent = |fault: &Option<Fault>| {
            matches!(
                fault,
                Some(Fault::NoCode(..) | Fault::NotAContract(..) | Fault::NotYetDeployed)
            )
        };
        // An unrelated transaction may change what the check reads before its contracts are
        // deployed.
        if context.is_indirect && is_absent(&before) && is_absent(&after) {
            return Verdict::NotTriggered;
        } else if let Some(Fault::NotAContract(..)) = after {
            context.run.refusals.push(reason.clone());
        }
        Verdict::Error(reason)
    }

    fn is_own(&self, contract: &Node) -> bool {
        self.contract()
            .is_some_and(|own| contract.address(&self.addresses) == Some(own))
    }

    fn foreign_activity(&self) -> Vec<&Node> {
        self.untriggered_root()
            .map(|root| root.foreign_activity(&|emitter| self.is_own(emitter)))
            .unwrap_or_default()
    }

    /// Whether the expression reads any state whose value does not depend on which transaction ran.
    pub fn reads_state(&self) -> bool {
        self.untriggered_root()
            .is_some_and(|root| !root.state_reads().is_empty() || !root.over_holders().is_empty())
    }

    /// Whether the expression reads another contract's events, or the flows of another account.
    pub fn reads_foreign_events(&self) -> bool {
        self.foreign_activity().iter().any(|node| match &node.kind {
            Kind::Flow { balance, .. } => !balance
                .children()
                .into_iter()
                .any(|party| self.is_own(party)),
            _ => true,
        })
    }

    /// Whether the transaction has events or flows that the expression reads from outside its own
    /// contract. Also true if that cannot be determined.
    pub(crate) fn is_moved_by(&self, tx: &Executed<'_>) -> bool {
        let is_still = |node: &Node, evaluator: Evaluator<'_>| match &node.kind {
            // A nested aggregate's filter may use the enclosing holder, which is not bound here.
            Kind::Aggregate(aggregate) if aggregate.outer > 0 => evaluator
                .address(&aggregate.contract)
                .is_ok_and(|emitter| tx.execution.logs().iter().all(|log| log.address != emitter)),
            Kind::Aggregate(aggregate) => evaluator.total(node, aggregate).is_ok_and(|total| {
                if aggregate.fold == Fold::All {
                    total.is_empty
                } else {
                    total.is_zero()
                }
            }),
            _ => evaluator.value(node).ok() == Some(Value::Int(0.into())),
        };
        let may_move = |node: &&Node| {
            let topic = match &node.kind {
                Kind::Aggregate(aggregate) if let Over::Events(event) = &aggregate.over => {
                    event.shape.topic_0()
                }
                Kind::Aggregate(_) => return true,
                Kind::Flow { balance, .. } if matches!(balance.kind, Kind::Account(..)) => {
                    return tx
                        .execution
                        .calls
                        .frames()
                        .iter()
                        .any(|frame| !frame.value.is_zero());
                }
                _ => Some(Transfer::TOPIC),
            };
            tx.execution
                .logs()
                .iter()
                .any(|log| log.topics().first() == topic.as_ref())
        };
        let mut moving = self.foreign_activity().into_iter().filter(may_move);
        moving.any(|node| {
            !self.after(tx, Holders::Unknown, |at| {
                is_still(node, Evaluator::new(at))
            })
        })
    }

    /// Whether the expression may use a block field, so that its state reads can differ from block
    /// to block.
    pub(crate) fn names_the_block(&self) -> bool {
        self.root
            .has(&|kind| matches!(kind, Kind::BlockField(_) | Kind::Defined(..)))
    }

    /// Evaluates each of the expression's [state reads](Node::state_reads). One that fails gives
    /// `None`.
    pub(crate) fn state_read_values(
        &self,
        rules: &Rules,
        state: &Recorder<'_>,
    ) -> Vec<Option<Value>> {
        let mut readings = self
            .untriggered_root()
            .map(Node::state_reads)
            .unwrap_or_default();
        readings.sort_by_key(|node| &self.text[node.span.clone()]);
        readings.dedup_by_key(|node| &self.text[node.span.clone()]);
        let evaluator = Evaluator::new(&self.still(rules, state)).recording(state);
        readings
            .into_iter()
            .map(|node| evaluator.value(node).ok())
            .collect()
    }

    /// The subexpressions that explain the expression's value, each with its value before and
    /// after.
    pub fn parts(&self, at: &EvalContext<'_>) -> Vec<Part> {
        self.parts_of(&self.root, Evaluator::new(at))
    }

    /// Collects the parts of `root`. For `all` and `any`, they are the parts for one event, call or
    /// holder that decides the result.
    fn parts_of(&self, root: &Node, evaluator: Evaluator<'_>) -> Vec<Part> {
        let mut parts = Vec::<Part>::new();
        let mut pending = vec![(root, false, Arc::<[Value]>::from(evaluator.bound))];
        let show = |value: Result<Value, Fault>| match value {
            Ok(value) => shorten(&value.to_string(), 500).into_owned(),
            Err(fault) => format!("({fault})"),
        };
        while let Some((node, is_compared, bound)) = pending.pop() {
            let expression = &self.text[node.span.clone()];
            let after = evaluator.new_within(&bound);
            let is_shown = match node.kind {
                Kind::Constant(_) | Kind::Old(_) => false,
                Kind::Function(_, ref operands)
                    if operands
                        .iter()
                        .all(|own| matches!(own.kind, Kind::Constant(_))) =>
                {
                    false
                }
                Kind::Aggregate(_) if std::ptr::eq(node, root) && node.of == Type::Bool => false,
                _ => is_compared || node.is_reading(),
            };
            if is_shown && parts.iter().all(|part| part.expression != expression) {
                let before =
                    (!node.is_of_the_transaction()).then(|| show(after.before().value(node)));
                parts.push(Part {
                    expression: expression.into(),
                    before,
                    after: show(after.value(node)),
                });
            }
            let compares =
                node.is_comparison() || (is_compared && matches!(node.kind, Kind::Old(_)));
            if let Kind::Aggregate(aggregate) = &node.kind
                && let Some(condition) = aggregate
                    .condition
                    .as_ref()
                    .filter(|_| node.of == Type::Bool)
                && let Some(values) = after
                    .total(node, aggregate)
                    .ok()
                    .and_then(|total| total.example)
            {
                if matches!(aggregate.over, Over::Calls(_)) {
                    let named = ["msg.sender", "msg.sig"].into_iter().zip(values);
                    parts.extend(named.map(|(name, value)| Part {
                        expression: name.into(),
                        before: None,
                        after: show(Ok(value)),
                    }));
                    continue;
                }
                let named = aggregate
                    .names
                    .iter()
                    .zip(&values)
                    .filter(|(name, _)| !name.is_empty());
                parts.extend(named.map(|(name, value)| Part {
                    expression: name.clone(),
                    before: None,
                    after: show(Ok(value.clone())),
                }));
                pending.push((
                    condition,
                    false,
                    bound
                        .iter()
                        .take(aggregate.outer)
                        .chain(&values)
                        .cloned()
                        .collect(),
                ));
            } else if !node.is_reading() {
                pending.extend(
                    node.children()
                        .into_iter()
                        .rev()
                        .map(|child| (child, compares, bound.clone())),
                );
            }
        }
        parts
    }
}
