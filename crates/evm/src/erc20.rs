//! Reading the balances of any ERC-20 token, and dealing tokens as Foundry's `deal` does.
//!
//! To find a balance's slot, `balanceOf` is run to see which slots it reads. The amount is added to
//! each in turn, at each byte offset, until `balanceOf` returns exactly that much more.

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, sol};

use crate::{ExecError, Execution, Overlay, Rules, State, view};

sol! {
    function balanceOf(address holder) returns (uint256);
    function totalSupply() returns (uint256);
}

/// Why a token's balance cannot be read or dealt.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each is")]
pub enum TokenError {
    #[error(transparent)]
    Execution(#[from] ExecError),
    #[error("{0:#x} does not answer balanceOf, so it is no ERC-20 token")]
    NotAToken(Address),
    #[error(
        "no slot of {0:#x} holds a plain balance, as with a rebasing token, so none can be made up"
    )]
    NoBalanceSlot(Address),
    #[error("the supply of {token} cannot grow by {amount}; give less")]
    SupplyOverflow { token: Address, amount: U256 },
}

fn number(execution: &Execution) -> Option<U256> {
    let output = execution
        .result
        .output()
        .filter(|_| execution.result.is_success())?;
    output.first_chunk().copied().map(U256::from_be_bytes::<32>)
}

/// Calls `balanceOf(holder)` on `token`. Returns `None` if the call fails or returns no word.
pub fn balance_of(
    rules: &Rules,
    state: &dyn State,
    token: Address,
    holder: Address,
) -> Result<Option<U256>, ExecError> {
    Ok(number(&view(
        rules,
        state,
        token,
        balanceOfCall { holder }.abi_encode().into(),
    )?))
}

/// Calls `balanceOf(holder)` on `token`, and fails if it returns no balance.
pub fn token_balance(
    rules: &Rules,
    state: &dyn State,
    token: Address,
    holder: Address,
) -> Result<U256, TokenError> {
    balance_of(rules, state, token, holder)?.ok_or(TokenError::NotAToken(token))
}

/// The changes that add `amount` to the balance of `holder`, and leave the total supply alone.
pub fn raise_balance(
    rules: &Rules,
    state: &dyn State,
    token: Address,
    holder: Address,
    amount: U256,
) -> Result<Overlay, TokenError> {
    token_balance(rules, state, token, holder)?;
    // Low slots are skipped: they hold no mapping's values, and raising one might lengthen an array
    // that the call loops over.
    raise(
        rules,
        state,
        (token, balanceOfCall { holder }.abi_encode().into()),
        amount,
        U256::from(u32::MAX),
    )
    .ok_or(TokenError::NoBalanceSlot(token))
}

/// The changes that add `amount` to the balance of `holder`, and to the total supply if one slot
/// holds it.
pub fn give_tokens(
    rules: &Rules,
    state: &dyn State,
    token: Address,
    holder: Address,
    amount: U256,
) -> Result<Overlay, TokenError> {
    let mut changes = raise_balance(rules, state, token, holder, amount)?;
    let raise_supply = |amount| {
        raise(
            rules,
            &changes.over(state),
            (token, totalSupplyCall {}.abi_encode().into()),
            amount,
            U256::ZERO,
        )
    };
    let supply = raise_supply(amount);
    if supply.is_none() && raise_supply(U256::ONE).is_some() {
        return Err(TokenError::SupplyOverflow { token, amount });
    }
    changes.extend(&supply.unwrap_or_default());
    Ok(changes)
}

/// Finds the write that makes the call return `amount` more. Slots below `first_slot` are not
/// tried.
fn raise(
    rules: &Rules,
    state: &dyn State,
    (token, call): (Address, Bytes),
    amount: U256,
    first_slot: U256,
) -> Option<Overlay> {
    let read = view(rules, state, token, call.clone()).ok()?;
    let wanted = number(&read)?.checked_add(amount)?;
    let mut slots = Vec::new();
    for (&address, account) in &read.changes {
        slots.extend(
            account
                .storage
                .iter()
                .map(|(&slot, value)| (value.present_value, address, slot)),
        );
    }
    slots.retain(|&(_, _, slot)| slot >= first_slot);
    // Small values go first: a balance is likely to be smaller than a proxy's implementation
    // address, and changing that would break the call.
    slots.sort_unstable();
    let places = (0..256)
        .step_by(8)
        .flat_map(|shift| slots.iter().map(move |slot| (shift, slot)));
    places
        .into_iter()
        .find_map(|(shift, &(value, address, slot))| {
            let mut trial = Overlay::default();
            trial
                .set_storage(
                    state,
                    address,
                    slot,
                    value.checked_add(amount.checked_shl(shift)?)?,
                )
                .ok()?;
            let answer = number(&view(rules, &trial.over(state), token, call.clone()).ok()?);
            (answer == Some(wanted)).then_some(trial)
        })
}
