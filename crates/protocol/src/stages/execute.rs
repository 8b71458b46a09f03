//! The execute stage: comparing each quote with the same swap on real state.

use alloy_primitives::U256;

use super::{
    Run,
    dry_run::dry_run,
    quotes::{Quotes, describe},
};
use crate::{Report, chain::ForkedChain, report::StageError};

impl Run {
    pub(super) fn execute_all(
        &self,
        Quotes { list, decoder }: &Quotes<'_>,
        last: &ForkedChain,
        report: &mut Report,
    ) -> Result<(), StageError> {
        for quote in list {
            self.check_cancelled()?;
            let (executed, trace) = last.with_state(|state| {
                let mut dry_run = dry_run(last, state, decoder);
                (dry_run.swap(&quote.swap, &quote.route), dry_run.trace)
            })?;
            let subject = describe(quote.component, &quote.swap);
            let quoted = quote.bought;
            if self.options.execution_traces {
                report
                    .traces
                    .extend([format!("executing {subject}")].into_iter().chain(trace));
            }
            report.swaps[quote.row].executed = executed.as_ref().ok().map(U256::to_string);
            let problem = match executed {
                Ok(executed) if self.test.tolerance.admits(quoted, executed) => continue,
                Ok(executed) => format!(
                    "quoted {quoted}, but executed {executed}, which is {} {}",
                    quoted.abs_diff(executed),
                    if executed < quoted { "less" } else { "more" }
                ),
                Err(cause) => cause,
            };
            let traded = report
                .tokens
                .iter()
                .filter(|token| [quote.swap.sell, quote.swap.buy].contains(&token.address));
            let oddities: String = traded
                .filter_map(|token| Some(format!("; {}", token.oddity.as_ref()?)))
                .collect();
            report
                .problems
                .push(format!("{subject}: {problem}{oddities}"));
        }
        Ok(())
    }
}
