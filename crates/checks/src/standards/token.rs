//! Classifies a token by simulating a transfer, and comparing its balances with its logs.

use std::{cell::RefCell, collections::HashSet};

use alloy_primitives::{Address, B256, U256, U512};
use alloy_sol_types::{SolCall, sol};
use chaintape_contracts::Bytecode;
use chaintape_evm::{
    LocalTransaction, Rules, State, StateError, balance_of, give_tokens, raise_balance,
    token_balance,
};

use revm::state::AccountInfo;

use super::deployment::ask;
use crate::activity::flow;

sol! {
    function transfer(address to, uint256 value);
}

/// The balance to give the sender. It fits narrow balance types, and any share ratio other than one
/// changes it.
const AMOUNT: U256 = U256::from_limbs([1_000_000_000_000_000_007, 0, 0, 0]);
const MAX_SLOTS: usize = 48;
const TRIAL_GAS: u64 = 500_000;
const PARTIES: [Address; 2] = [
    Address::new(*b"chaintape: a sender."),
    Address::new(*b"chaintape: receiver."),
];

/// Functions of rebasing tokens, which a simulation misses while a share is worth exactly one
/// token.
const REBASING_FUNCTIONS: [&str; 7] = [
    "sharesOf(address)",
    "scaledBalanceOf(address)",
    "creditsBalanceOf(address)",
    "tokenFromReflection(uint256)",
    "rebase()",
    "rebase(uint256)",
    "rebase(uint256,int256)",
];
/// Functions of tokens with fees, which a simulation misses if they apply only to trades or at
/// certain times.
const FEE_FUNCTIONS: [&str; 7] = [
    "uniswapV2Pair()",
    "isExcludedFromFee(address)",
    "isExcludedFromFees(address)",
    "excludeFromFee(address)",
    "excludeFromFees(address,bool)",
    "taxFee()",
    "setTransferFee(uint256)",
];

/// How a fungible token's balances behave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// Balances change exactly as the logs say, fees included.
    Plain,
    /// The token logs mints and burns with its own events, as USDT and MKR do.
    Early,
    /// The token takes a fee that its logs may omit.
    FeeTaking,
    /// Balances are computed from shares.
    Rebasing,
}

/// Fails after `MAX_SLOTS` distinct storage reads. A fabricated balance can send a token into a
/// long loop, in which each read would be an RPC call.
struct SlotLimitedState<'a> {
    inner: &'a dyn State,
    slots_read: RefCell<HashSet<(Address, U256)>>,
}

impl State for SlotLimitedState<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.inner.account(address)
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.inner.base_nonce(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        let mut read = self.slots_read.borrow_mut();
        if read.len() < MAX_SLOTS {
            read.insert((address, slot));
        }
        if read.contains(&(address, slot)) {
            self.inner.storage(address, slot)
        } else {
            Err(StateError::Abandoned)
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.inner.block_hash(number)
    }
}

impl TokenKind {
    /// Gives an account a balance and transfers some of it. `is_opaque` says that the token may
    /// delegate to code that was not found.
    pub(super) fn of(
        code: &Bytecode,
        rules: &Rules,
        state: &dyn State,
        token: Address,
        is_opaque: bool,
    ) -> Option<Self> {
        let state = &SlotLimitedState {
            inner: state,
            slots_read: RefCell::default(),
        };
        let has_any = |signatures: &[&str]| {
            signatures
                .iter()
                .any(|signature| code.has_function(signature))
        };
        let answers = || matches!(balance_of(rules, state, token, PARTIES[0]), Ok(Some(_)));
        // A staking contract has balances too, but nothing that moves them. Some proxies hide all
        // their functions.
        let is_token = match code.has_function("balanceOf(address)") {
            true => {
                code.has_function("transfer(address,uint256)")
                    || code.has_event("Transfer(address,address,uint256)")
            }
            false => {
                is_opaque
                    && answers()
                    && ask(rules, state, token, "chaintape()")
                        .is_none_or(|answer| answer.is_empty())
            }
        };
        if !is_token || code.has_function("ownerOf(uint256)") {
            return None;
        } else if code.has_event("Issue(uint256)")
            || (code.has_event("Mint(address,uint256)") && code.has_function("stopped()"))
        {
            return Some(Self::Early);
        }
        let Some(mut changes) = give_tokens(rules, state, token, PARTIES[0], AMOUNT)
            .or_else(|_| raise_balance(rules, state, token, PARTIES[0], AMOUNT))
            .ok()
            .filter(|_| !has_any(&REBASING_FUNCTIONS))
        else {
            return Some(Self::Rebasing);
        };
        // Only a small part is sent, since a token may limit the size of a transfer.
        let value = AMOUNT / U256::from(1_000_000_000);
        let sending = LocalTransaction::call(
            PARTIES[0],
            token,
            transferCall {
                to: PARTIES[1],
                value,
            }
            .abi_encode(),
        );
        let sending = LocalTransaction {
            gas: TRIAL_GAS,
            ..sending
        };
        let mut hides_a_fee = false;
        if let Some(sent) = sending
            .run(rules, &changes.over(state), false)
            .ok()
            .filter(|sent| sent.result.is_success())
        {
            changes.commit(&sent.changes, rules.spec());
            let [left, arrived] = PARTIES.map(|party| {
                token_balance(rules, &changes.over(state), token, party).map(U512::from)
            });
            let [[paid, _], [_, received]] =
                PARTIES.map(|party| flow(Some(token), party, sent.logs(), std::iter::empty()));
            hides_a_fee = left
                .is_ok_and(|left| left + paid < U512::from(AMOUNT) && !paid.is_zero())
                || arrived.is_ok_and(|arrived| arrived < received);
        }
        Some(if hides_a_fee || has_any(&FEE_FUNCTIONS) {
            Self::FeeTaking
        } else {
            Self::Plain
        })
    }
}
