//! Indexed balances against the chain.

use std::collections::BTreeMap;

use alloy_primitives::{Address, U256};

use crate::{
    Component, Report,
    chain::{Chain, balance, is_native},
    indexed::Indexed,
    report::Fault,
};

/// What the index says that an account holds.
struct Claim {
    subject: String,
    amount: U256,
    /// It is a vault, which may also hold for components that are older than the index.
    is_shared: bool,
}

/// `before` is the chain before the first block.
pub(super) fn check(
    chosen: &[&Component],
    all: &[Component],
    indexed: &Indexed,
    before: &Chain,
    last: &Chain,
    report: &mut Report,
) -> Result<(), Fault> {
    let (mut claims, mut in_vaults) = (BTreeMap::<(Address, Address), Claim>::new(), BTreeMap::<_, U256>::new());
    for (vault, component) in all.iter().filter_map(|component| Some((component.balance_owner()?, component))) {
        for (&token, &amount) in &component.balances {
            in_vaults.entry((vault, token)).and_modify(|sum| *sum = sum.saturating_add(amount)).or_insert(amount);
        }
    }
    for component in chosen {
        let (id, holdings) = (&component.id, indexed.holdings(component));
        let own = component.address().filter(|_| holdings.is_empty());
        if holdings.is_empty() && own.or(component.balance_owner()).is_none() {
            report.problems.push(format!("{id}: its id is no address, so its balances cannot be found; index a `balance_owner`, or set skip_balance_check"));
        }
        for &token in &component.tokens {
            if let Some(vault) = component.balance_owner().filter(|vault| Some(*vault) != own) {
                let amount = in_vaults.get(&(vault, token)).copied().unwrap_or_default();
                claims.insert(
                    (vault, token),
                    Claim { subject: format!("the components in the vault {vault:#x}"), amount, is_shared: true },
                );
            } else if let Some(pool) = own {
                let amount = component.balances.get(&token).copied().unwrap_or_default();
                claims.insert((pool, token), Claim { subject: id.clone(), amount, is_shared: false });
            }
        }
        for (contract, token, amount) in holdings {
            claims.insert(
                (contract, token),
                Claim { subject: format!("the contract {contract:#x}"), amount, is_shared: false },
            );
        }
    }
    let on_chain = last.settle(|state| {
        claims.keys().map(|&(holder, token)| balance(&last.rules, state, token, holder)).collect::<Vec<_>>()
    })?;
    for (((holder, token), Claim { subject, amount, is_shared }), held) in claims.into_iter().zip(on_chain) {
        let Some(held) = report.note(&subject, held.map_err(Fault::failed))? else { continue };
        report.balances += 1;
        let held_before = || {
            Ok::<_, Fault>(
                (is_native(token) || !before.code(token)?.is_empty()) && !before.balance(token, holder)?.is_zero(),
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
