//! Why a block was not searched to its end.

use chaintape_core::HistoryError;
use chaintape_evm::{BlockReplay, ExecError, ReplayError, Replayed, StateError};

use crate::GapCause;

pub(crate) struct Problem {
    pub(crate) cause: GapCause,
    pub(crate) reason: String,
    pub(crate) is_fatal: bool,
}

impl Problem {
    fn new(history_error: Option<&HistoryError>, reason: String) -> Self {
        let cause = history_error.map_or(GapCause::Unsupported, GapCause::from);
        Self { cause, reason, is_fatal: history_error.is_some_and(HistoryError::is_fatal) }
    }
}

fn history_error(error: &ExecError) -> Option<&HistoryError> {
    match error {
        ExecError::State(StateError::Unavailable { cause, .. }) => Some(cause),
        _ => None,
    }
}

pub(crate) fn problem_of<F>(result: &Result<BlockReplay<F>, ReplayError>) -> Option<Problem> {
    let replay = match result {
        Ok(replay) => replay,
        Err(error @ ReplayError::History(cause)) => return Some(Problem::new(Some(cause), error.to_string())),
        Err(error @ ReplayError::Prelude(cause)) => return Some(Problem::new(history_error(cause), error.to_string())),
        Err(error @ ReplayError::Rules(_)) => return Some(Problem::new(None, error.to_string())),
    };
    let mut transactions = replay.block.transactions.iter().zip(&replay.transactions).enumerate();
    let stop = transactions.find_map(|(index, ((tx, _), replayed))| match replayed {
        Replayed::Diverged { divergence, .. } => {
            let reason = format!("transaction {index} ({}) diverged. {divergence}{}", tx.hash, replay.rules.doubt());
            Some(Problem { cause: GapCause::Diverged, reason, is_fatal: false })
        }
        Replayed::Failed(error) => {
            Some(Problem::new(history_error(error), format!("transaction {index} ({}): {error}", tx.hash)))
        }
        Replayed::Verified(_) | Replayed::Unreached => None,
    });
    stop.or_else(|| {
        let (listed, stated) = (replay.stray_gas()?, replay.block.header.gas_used);
        let reason =
            format!("its transactions used {listed} gas, but its header says {stated}; the node left something out");
        Some(Problem { cause: GapCause::Unavailable, reason, is_fatal: false })
    })
}
