//! Holding each quote against the same swap on real state.

use std::collections::BTreeMap;

use alloy_primitives::{Address, U256};

use super::{
    Run,
    quotes::{Quote, Quotes, describe},
    trial::trial,
};
use crate::{
    Report, Swap,
    chain::{Chain, is_native},
    report::Fault,
};

impl Run {
    pub(super) fn execute_all(
        &self,
        Quotes { list, decoder }: &Quotes<'_>,
        last: &Chain,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let mut fees = BTreeMap::new();
        for Quote { component, swap: Swap { sell, amount, .. }, .. } in
            list.iter().filter(|quote| !is_native(quote.swap.sell))
        {
            if !fees.contains_key(sell) {
                let pool = component.balance_owner().or(component.address()).unwrap_or(Address::repeat_byte(0x5b));
                let arrived =
                    last.settle(|state| trial(last, state, decoder).shortfall(*sell, pool, *amount))?.ok().flatten();
                fees.insert(
                    *sell,
                    arrived.map(|arrived| {
                        format!("{sell:#x} takes a fee on transfer: of {amount} sent, {arrived} arrive")
                    }),
                );
            }
        }
        report.notes.extend(fees.values().flatten().cloned());
        for quote in list {
            self.go_on()?;
            let (executed, trace) = last.settle(|state| {
                let mut trial = trial(last, state, decoder);
                (trial.swap(&quote.swap, &quote.route), trial.trace)
            })?;
            let (subject, quoted) = (describe(quote.component, &quote.swap), quote.bought);
            if self.options.execution_traces {
                report.traces.extend([format!("executing {subject}")].into_iter().chain(trace));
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
            let fees: String = [quote.swap.sell, quote.swap.buy]
                .iter()
                .filter_map(|token| Some(format!("; {}", fees.get(token)?.as_ref()?)))
                .collect();
            report.problems.push(format!("{subject}: {problem}{fees}"));
        }
        Ok(())
    }
}
