//! Telling by a trial whether a token's balances follow its logs.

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

/// It fits in the narrowest balances, and no ratio but one leaves it as it is.
const AMOUNT: U256 = U256::from_limbs([1_000_000_000_000_000_007, 0, 0, 0]);
const MAX_SLOTS: usize = 48;
const TRIAL_GAS: u64 = 500_000;
const PARTIES: [Address; 2] = [
    Address::new(*b"chaintape: a sender."),
    Address::new(*b"chaintape: receiver."),
];

/// A token may rebase although a share is worth exactly one just now.
const OF_REBASING: [&str; 7] = [
    "sharesOf(address)",
    "scaledBalanceOf(address)",
    "creditsBalanceOf(address)",
    "tokenFromReflection(uint256)",
    "rebase()",
    "rebase(uint256)",
    "rebase(uint256,int256)",
];
/// Many take their fee only from trades, or only at some times, which one trial does not show.
const OF_FEES: [&str; 7] = [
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
    /// They change only as its logs say, fees included.
    Plain,
    /// It logs mints and burns by events of its own, as USDT and MKR do.
    Early,
    /// It takes a fee that its logs may leave out.
    FeeTaking,
    /// They are worked out from shares.
    Rebasing,
}

/// A made-up balance may send a token on a long search, each step of which would be a call to the node.
struct Rationed<'a>(&'a dyn State, RefCell<HashSet<(Address, U256)>>);

impl State for Rationed<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.0.account(address)
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.0.base_nonce(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        let mut read = self.1.borrow_mut();
        if read.len() < MAX_SLOTS {
            read.insert((address, slot));
        }
        if read.contains(&(address, slot)) {
            self.0.storage(address, slot)
        } else {
            Err(StateError::Abandoned)
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.0.block_hash(number)
    }
}

impl TokenKind {
    /// Makes up a balance, and sends some of it. A token `is_opaque` if it may run code that was not found.
    pub(super) fn of(
        code: &Bytecode,
        rules: &Rules,
        state: &dyn State,
        token: Address,
        is_opaque: bool,
    ) -> Option<Self> {
        let state = &Rationed(state, RefCell::default());
        let has_any = |signatures: &[&str]| {
            signatures
                .iter()
                .any(|signature| code.has_function(signature))
        };
        let answers = || matches!(balance_of(rules, state, token, PARTIES[0]), Ok(Some(_)));
        // A staking contract has balances too, but nothing that moves them. Some proxies hide all their functions.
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
            .filter(|_| !has_any(&OF_REBASING))
        else {
            return Some(Self::Rebasing);
        };
        // A token may limit a transfer's size.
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
        Some(if hides_a_fee || has_any(&OF_FEES) {
            Self::FeeTaking
        } else {
            Self::Plain
        })
    }
}
