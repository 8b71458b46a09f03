//! Whether each token can be transferred, and at what fee and gas, from transfers to its pool and back.

use std::collections::BTreeMap;

use alloy_primitives::{Address, U256};
use chaintape_contracts::Decoder;

use super::{Run, dry_run::dry_run, quotes::Quotes};
use crate::{
    Component, Report, TokenAnalysis,
    chain::{ForkedChain, balance, is_native},
    report::StageError,
};

/// The smallest amount that is transferred, which is enough to show a fee of one basis point.
const MIN_AMOUNT: U256 = U256::from_limbs([10_000, 0, 0, 0]);

impl Run {
    pub(super) fn analyse_tokens(
        &self,
        chosen: &[&Component],
        quotes: &Quotes<'_>,
        last: &ForkedChain,
        report: &mut Report,
    ) -> Result<(), StageError> {
        // A token is tried at the size of its first quote, or else at a hundredth of what its first pool holds.
        let quoted = quotes
            .list
            .iter()
            .map(|quote| (quote.swap.sell, quote.component, Some(quote.swap.amount)));
        let others = chosen.iter().flat_map(|&component| {
            component
                .tokens
                .iter()
                .map(move |&token| (token, component, None))
        });
        let mut tokens = BTreeMap::new();
        for (token, component, amount) in quoted
            .chain(others)
            .filter(|(token, ..)| !is_native(*token))
        {
            let pool = component
                .balance_owner()
                .or(component.address())
                .filter(|pool| *pool != token);
            tokens
                .entry(token)
                .or_insert((pool.unwrap_or(Address::repeat_byte(0x5b)), amount));
        }
        for (token, (pool, amount)) in tokens {
            self.check_cancelled()?;
            let found = last.with_state(|state| {
                let held = || balance(&last.rules, state, token, pool).unwrap_or_default();
                let amount = amount.unwrap_or_else(|| (held() / U256::from(100)).max(MIN_AMOUNT));
                (
                    amount,
                    dry_run(last, state, &Decoder::default()).transfers(token, pool, amount),
                )
            });
            let mut analysis = TokenAnalysis {
                address: token,
                ..TokenAnalysis::default()
            };
            match found {
                Ok((sent, Ok(Some(transfers)))) => {
                    let arrived = transfers
                        .iter()
                        .map(|(arrived, _)| *arrived)
                        .find(|arrived| *arrived < sent);
                    let lost = sent
                        - transfers
                            .iter()
                            .fold(sent, |least, (arrived, _)| least.min(*arrived));
                    analysis.is_transferable = Some(lost < sent);
                    analysis.fee_bps =
                        Some((lost.saturating_mul(U256::from(10_000)) / sent).saturating_to());
                    analysis.gas = transfers.iter().map(|(_, gas)| *gas).max();
                    analysis.oddity = arrived.map(|arrived| {
                        format!(
                            "{token:#x} takes a fee on transfer: of {sent} sent, {arrived} arrive"
                        )
                    });
                }
                Ok((_, Err(cause))) => {
                    analysis.is_transferable = Some(false);
                    analysis.oddity = Some(format!("{token:#x} cannot be transferred: {cause}"));
                }
                // No verdict depends on this analysis, so a cassette that lacks its state still
                // replays.
                Ok((_, Ok(None))) | Err(_) => {}
            }
            report.notes.extend(analysis.oddity.clone());
            report.tokens.push(analysis);
        }
        Ok(())
    }
}
