//! Indexed balances against the chain.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, U256};

use crate::{
    Component, Report,
    chain::{Chain, balance, is_native},
    indexed::Indexed,
    report::Fault,
};

/// What the index says that an account holds.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    holder: Address,
    token: Address,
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
    let (mut claims, mut in_vaults) = (BTreeSet::new(), BTreeMap::<_, U256>::new());
    for (vault, component) in all.iter().filter_map(|component| Some((component.balance_owner()?, component))) {
        for (&token, &amount) in &component.balances {
            in_vaults.entry((vault, token)).and_modify(|sum| *sum = sum.saturating_add(amount)).or_insert(amount);
        }
    }
    for component in chosen {
        let (id, holdings) = (&component.id, indexed.holdings(component));
        let (own, owner) = (component.address(), component.balance_owner());
        if holdings.is_empty() && own.or(owner).is_none() {
            report.problems.push(format!("{id}: its id is no address, so its balances cannot be found; index a `balance_owner`, or set skip_balance_check"));
        }
        let contracts: BTreeSet<_> = holdings.iter().map(|(contract, ..)| *contract).collect();
        for &token in &component.tokens {
            let claim = |holder, subject, amount| Claim { holder, token, subject, amount, is_shared: false };
            let of_contract =
                |contract: Address, amount| claim(contract, format!("the contract {contract:#x}"), amount);
            let held: Vec<_> = holdings.iter().filter(|holding| holding.1 == token).collect();
            claims.extend(held.iter().map(|&&(contract, _, amount)| of_contract(contract, amount)));
            let (amount, is_elsewhere) =
                (component.balances.get(&token).copied(), held.iter().any(|holding| Some(holding.0) != own));
            match (owner.filter(|vault| Some(*vault) != own), own) {
                (Some(vault), _) => {
                    let sum = in_vaults.get(&(vault, token)).copied().unwrap_or_default();
                    claims.insert(Claim {
                        is_shared: true,
                        ..claim(vault, format!("the components in the vault {vault:#x}"), sum)
                    });
                }
                (None, Some(pool)) if contracts.is_empty() || (contracts.contains(&pool) && !is_elsewhere) => {
                    // What its contract's balance says already need not be said twice.
                    let amount = amount.or(held.is_empty().then_some(U256::ZERO));
                    let news = amount.filter(|amount| held.iter().all(|holding| holding.2 != *amount));
                    claims.extend(news.map(|amount| claim(pool, id.clone(), amount)));
                }
                // A balance that was never indexed is one of zero.
                _ if held.is_empty() => {
                    claims.extend(contracts.iter().map(|&contract| of_contract(contract, U256::ZERO)))
                }
                _ => {}
            }
        }
    }
    let on_chain = last.settle(|state| {
        claims.iter().map(|claim| balance(&last.rules, state, claim.token, claim.holder)).collect::<Vec<_>>()
    })?;
    for (Claim { holder, token, subject, amount, is_shared }, held) in claims.into_iter().zip(on_chain) {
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
