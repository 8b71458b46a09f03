//! Comparing indexed balances with the chain.
//!
//! A component's tokens may be held by the component itself, by its contracts, or by a vault that
//! several components share. Each indexed balance becomes a [`Claim`] on whichever of those should
//! hold it, and each claim is compared with `balanceOf` at the last block.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, U256};

use crate::{
    Component, Report,
    chain::{ForkedChain, balance, is_native},
    indexed::Indexed,
    report::StageError,
};

/// A balance that an account has according to the index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    holder: Address,
    token: Address,
    subject: String,
    amount: U256,
    /// Whether the holder is a vault, which may also hold funds of components that are older than
    /// the index.
    is_shared: bool,
}

/// Returns the claims for one token of a component. `holdings` are by contract and token, and
/// `in_vaults` by vault and token.
fn claims_of(
    component: &Component,
    token: Address,
    holdings: &[(Address, Address, U256)],
    in_vaults: &BTreeMap<(Address, Address), U256>,
) -> Vec<Claim> {
    let claim = |holder, subject, amount| Claim {
        holder,
        token,
        subject,
        amount,
        is_shared: false,
    };
    let of_contract =
        |contract: Address, amount| claim(contract, format!("the contract {contract:#x}"), amount);
    let contracts: BTreeSet<_> = holdings.iter().map(|(contract, ..)| *contract).collect();
    let held: Vec<_> = holdings
        .iter()
        .filter(|holding| holding.1 == token)
        .collect();
    let mut claims: Vec<_> = held
        .iter()
        .map(|&&(contract, _, amount)| of_contract(contract, amount))
        .collect();
    let own = component.address();
    let is_elsewhere = held.iter().any(|holding| Some(holding.0) != own);
    match (
        component
            .balance_owner()
            .filter(|vault| Some(*vault) != own),
        own,
    ) {
        (Some(vault), _) => {
            let sum = in_vaults.get(&(vault, token)).copied().unwrap_or_default();
            claims.push(Claim {
                is_shared: true,
                ..claim(
                    vault,
                    format!("the components in the vault {vault:#x}"),
                    sum,
                )
            });
        }
        (None, Some(pool))
            if contracts.is_empty() || (contracts.contains(&pool) && !is_elsewhere) =>
        {
            let amount = component
                .balances
                .get(&token)
                .copied()
                .or(held.is_empty().then_some(U256::ZERO));
            // An amount that the contract's own balance claims already is not claimed twice.
            let unclaimed = amount.filter(|amount| held.iter().all(|holding| holding.2 != *amount));
            claims.extend(unclaimed.map(|amount| claim(pool, component.id.clone(), amount)));
        }
        // A balance that was never indexed counts as zero.
        _ if held.is_empty() => claims.extend(
            contracts
                .iter()
                .map(|&contract| of_contract(contract, U256::ZERO)),
        ),
        _ => {}
    }
    claims
}

/// Compares the balances of the `chosen` components with the chain. `before` is the chain before
/// the first block.
pub(super) fn check(
    chosen: &[&Component],
    all: &[Component],
    indexed: &Indexed,
    before: &ForkedChain,
    last: &ForkedChain,
    report: &mut Report,
) -> Result<(), StageError> {
    let mut claims = BTreeSet::new();
    let mut in_vaults = BTreeMap::<_, U256>::new();
    for (vault, component) in all
        .iter()
        .filter_map(|component| Some((component.balance_owner()?, component)))
    {
        for (&token, &amount) in &component.balances {
            in_vaults
                .entry((vault, token))
                .and_modify(|sum| *sum = sum.saturating_add(amount))
                .or_insert(amount);
        }
    }
    for component in chosen {
        let id = &component.id;
        let holdings = indexed.holdings(component);
        if holdings.is_empty() && component.address().or(component.balance_owner()).is_none() {
            report.problems.push(format!("{id}: its id is no address, so its balances cannot be found; index a `balance_owner`, or set skip_balance_check"));
        }
        claims.extend(
            component
                .tokens
                .iter()
                .flat_map(|&token| claims_of(component, token, &holdings, &in_vaults)),
        );
    }
    let on_chain = last.with_state(|state| {
        claims
            .iter()
            .map(|claim| balance(&last.rules, state, claim.token, claim.holder))
            .collect::<Vec<_>>()
    })?;
    for (
        Claim {
            holder,
            token,
            subject,
            amount,
            is_shared,
        },
        held,
    ) in claims.into_iter().zip(on_chain)
    {
        let Some(held) = report.note(&subject, held.map_err(StageError::failed))? else {
            continue;
        };
        report.balances += 1;
        let held_before = || {
            Ok::<_, StageError>(
                (is_native(token) || !before.code(token)?.is_empty())
                    && !before.balance(token, holder)?.is_zero(),
            )
        };
        if amount < held && is_shared && held_before()? {
            report.notes.push(format!("{holder:#x} held {token:#x} before the first block, so it is only known to have enough: {held} for {amount} indexed"));
        } else if amount != held {
            report
                .problems
                .push(format!("{subject}: the balance of {token:#x} is indexed as {amount}, but is {held} on chain"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_is_claimed_of_whoever_should_hold_it() {
        let [pool, other, token, second] = [1, 2, 3, 4].map(Address::with_last_byte);
        let claimed =
            |balance: Option<u64>, holdings: &[(Address, Address, u64)], vault: Option<Address>| {
                let component = Component {
                    id: format!("{pool:#x}"),
                    balances: balance
                        .map(|amount| (token, U256::from(amount)))
                        .into_iter()
                        .collect(),
                    attributes: vault
                        .map(|vault| ("balance_owner".into(), vault.to_vec().into()))
                        .into_iter()
                        .collect(),
                    ..Component::default()
                };
                let holdings: Vec<_> = holdings
                    .iter()
                    .map(|&(holder, token, amount)| (holder, token, U256::from(amount)))
                    .collect();
                let claims = claims_of(
                    &component,
                    token,
                    &holdings,
                    &[((other, token), U256::from(9))].into(),
                );
                claims
                    .iter()
                    .map(|claim| (claim.holder, claim.amount.to::<u64>()))
                    .collect::<Vec<_>>()
            };
        assert_eq!(claimed(Some(5), &[], None), [(pool, 5)]);
        assert_eq!(claimed(None, &[], None), [(pool, 0)]);
        assert_eq!(claimed(Some(5), &[], Some(pool)), [(pool, 5)]);
        assert_eq!(claimed(Some(5), &[], Some(other)), [(other, 9)]);
        assert_eq!(claimed(Some(5), &[(pool, token, 5)], None), [(pool, 5)]);
        assert_eq!(
            claimed(Some(5), &[(pool, token, 6)], None),
            [(pool, 6), (pool, 5)]
        );
        assert_eq!(claimed(Some(5), &[(other, token, 6)], None), [(other, 6)]);
        assert_eq!(claimed(None, &[(other, second, 6)], None), [(other, 0)]);
    }
}
