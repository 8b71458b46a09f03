//! Re-executes a transaction to capture the details that are too slow to collect in every replay.

use std::collections::{BTreeSet, VecDeque};

use alloy_primitives::{Address, U256};
use chaintape_evm::{Context, Executed, Execution, FrameKind, Observer};
use chaintape_history::Transfer;
use revm::interpreter::{CallInputs, CallOutcome, CreateInputs, CreateOutcome};

use super::{Details, Token, Trace, text::is_about_amounts};
use crate::{
    Check, Failure,
    activity::{entries, gains, subtree},
};

/// The number of recent branches kept for each frame. Many are needed, because the last ones may
/// all be in compiler-generated code, such as a loop that copies the revert message.
const BRANCHES_KEPT: usize = 64;
const MAX_TOKENS: usize = 64;

#[derive(Default)]
struct Capture {
    details: Details,
    frames: usize,
    /// The index of each open frame, with its most recent branches.
    open: Vec<(usize, VecDeque<usize>)>,
}

impl Capture {
    fn begin(&mut self) {
        self.open.push((self.frames, VecDeque::new()));
        self.frames += 1;
    }

    fn end(&mut self, has_succeeded: bool) {
        self.details.branches.extend(
            self.open
                .pop()
                .filter(|_| !has_succeeded)
                .map(|(place, branches)| (place, branches.into())),
        );
    }
}

impl Observer for Capture {
    fn call(&mut self, _: &mut Context<'_>, _: &mut CallInputs) -> Option<CallOutcome> {
        self.begin();
        None
    }

    fn call_end(&mut self, _: &mut Context<'_>, outcome: &CallOutcome) {
        self.end(outcome.result.is_ok());
    }

    fn create(&mut self, _: &mut Context<'_>, _: &CreateInputs) {
        self.begin();
    }

    fn create_end(&mut self, _: &mut Context<'_>, _: &CreateOutcome) {
        self.end(true);
    }

    fn selfdestruct(&mut self, _: Address, _: Address, _: U256) {
        self.frames += 1;
    }

    fn logged(&mut self, context: &Context<'_>) {
        let log = self.open.last().zip(context.journaled_state.logs.last());
        self.details
            .logs
            .extend(log.map(|((place, _), log)| (*place, self.frames, log.clone())));
    }

    fn sees_opcodes(&self) -> bool {
        true
    }

    fn hashed(&mut self, input: &[u8]) {
        self.details.preimages.note(input);
    }

    fn branched(&mut self, offset: usize) {
        if let Some((_, branches)) = self.open.last_mut() {
            branches.drain(..branches.len().saturating_sub(BRANCHES_KEPT - 1));
            branches.push_back(offset);
        }
    }
}

/// Picks the call to mark for a check that failed on the whole transaction: the call where its
/// expression turns false, or else the only call that could change its contract, or else the
/// outermost.
fn failing_call(check: &dyn Check, tx: &Executed<'_>) -> Option<usize> {
    let frames = tx.execution.calls.frames();
    let mut own = entries(frames, check.contract())
        .into_iter()
        .filter(|&place| frames[place].survived && frames[place].kind != FrameKind::StaticCall);
    let journaled =
        || Execution::of(tx.profile, tx.rules, tx.before, tx.transaction, &|_| true).ok();
    let turning = check.expression().and_then(|expression| {
        expression.breaking_call(&Executed {
            execution: &journaled()?,
            ..*tx
        })
    });
    match turning {
        Some(inner) => own
            .rfind(|&place| (place..place + subtree(frames, place).len()).contains(&inner))
            .or(Some(inner)),
        None => own.next().filter(|_| own.next().is_none()).or(Some(0)),
    }
}

impl Trace {
    /// Captures the trace of a transaction, and marks the calls where the `failing` checks had
    /// these `failures`.
    pub fn of(tx: &Executed<'_>, failing: &[&dyn Check], failures: &[Failure]) -> Self {
        let mut capture = Capture::default();
        let frames = tx.execution.calls.frames();
        let logs = tx.execution.logs();
        drop(
            tx.profile
                .execute(tx.rules, tx.before, tx.transaction, &mut capture),
        );
        let called = frames
            .iter()
            .filter(|frame| is_about_amounts(&frame.input))
            .map(|frame| frame.storage_address);
        let logging = capture
            .details
            .logs
            .iter()
            .map(|(.., log)| log)
            .filter(|log| Transfer::of(log).is_some() || Transfer::is_wrapping(log));
        let tokens = BTreeSet::from_iter(logging.map(|log| log.address).chain(called))
            .into_iter()
            .take(MAX_TOKENS);
        let tokens = tx.after(|state| {
            tokens
                .filter_map(|token| Some((token, Token::at(tx.rules, state, token)?)))
                .collect()
        });
        let is_placed = |check: &&&dyn Check| {
            failures
                .iter()
                .any(|own| own.call.is_some() && check.runs().names().contains(&own.check))
        };
        let failing_calls = failing
            .iter()
            .filter(|check| !is_placed(check))
            .filter_map(|check| failing_call(*check, tx));
        let marks = failures
            .iter()
            .filter_map(|failure| failure.call)
            .chain(failing_calls)
            .collect();
        Self {
            calls: tx.execution.calls.clone(),
            storage: tx.execution.storage_changes(),
            assertions: Vec::new(),
            details: Details {
                tokens,
                gains: gains(logs, frames),
                marks,
                ..capture.details
            },
        }
    }
}
