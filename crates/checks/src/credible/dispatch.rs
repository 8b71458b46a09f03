//! Detects that a contract lacks a function, from its bytecode and the bytecode that it delegates
//! to. This catches a trigger with a wrong selector.

use alloy_primitives::{Address, Selector};
use chaintape_evm::{CallTree, Executed, FrameKind, State, view};
use revm::state::EvmState;

/// Enough zero bytes to pass a function's check of the calldata size.
const ARGUMENTS: [u8; 512] = [0; 512];

/// Whether any code that ran on the contract's storage contains the selector. Returns `None` if no
/// code ran.
fn ran_code_with(
    calls: &CallTree,
    loaded: &EvmState,
    contract: Address,
    selector: Selector,
) -> Option<bool> {
    // A dispatcher pushes the selector without its leading zeros.
    let bytes = &selector[selector.iter().position(|&byte| byte != 0)?..];
    let own = calls
        .frames()
        .iter()
        .filter(|frame| frame.kind.is_call() && frame.storage_address == contract);
    let mut addresses: Vec<_> = own
        .map(|frame| frame.delegate.unwrap_or(frame.to))
        .collect();
    addresses.sort_unstable();
    addresses.dedup();
    let codes = addresses
        .into_iter()
        .filter_map(|address| loaded.get(&address)?.info.code.as_ref());
    codes
        .map(|code| memchr::memmem::find(code.original_byte_slice(), bytes).is_some())
        .reduce(|a, b| a || b)
}

/// Whether the contract is known to have no function with this selector after the transaction.
pub(super) fn lacks(tx: &Executed<'_>, contract: Address, selector: Selector) -> bool {
    let calls = &tx.execution.calls;
    let seen = ran_code_with(calls, &tx.execution.changes, contract, selector);
    let delegates = calls
        .frames()
        .iter()
        .any(|frame| frame.kind == FrameKind::DelegateCall && frame.storage_address == contract);
    // Only a real call shows where a proxy routes this selector.
    let probe = |state: &dyn State| {
        let call = view(
            tx.rules,
            state,
            contract,
            [&selector[..], &ARGUMENTS].concat().into(),
        )
        .ok()?;
        ran_code_with(&call.calls, &call.changes, contract, selector)
    };
    let may_be_a_proxy = delegates
        || tx.execution.changes.get(&contract).is_some_and(|account| {
            account
                .info
                .code
                .as_ref()
                .is_some_and(|code| code.len() < 4096)
        });
    match seen {
        Some(false) if !may_be_a_proxy => true,
        Some(true) => false,
        _ => !selector.is_zero() && tx.after(probe) == Some(false),
    }
}
