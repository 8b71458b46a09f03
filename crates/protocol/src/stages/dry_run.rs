//! Simulating swaps and transfers on the chain's real state, with the real tokens.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::trace_lines;
use chaintape_contracts::Decoder;
use chaintape_evm::{LocalTransaction, Overlay, Rules, State, raise_balance};

use crate::{
    Route, Swap,
    chain::{ForkedChain, balance, is_native},
    quote::TRADER,
    report::StageError,
};

sol! {
    function approve(address spender, uint256 amount);
    function transfer(address to, uint256 amount);
}

/// The real state, with an overlay of changes that are thrown away afterwards.
pub(super) struct DryRun<'a> {
    rules: &'a Rules,
    state: &'a dyn State,
    decoder: &'a Decoder,
    changes: Overlay,
    /// The call trace of the last transaction.
    pub(super) trace: Vec<String>,
    /// The gas that the last transaction used.
    gas: u64,
}

impl DryRun<'_> {
    fn send(&mut self, from: Address, to: Address, data: Vec<u8>) -> Result<(), String> {
        let run = LocalTransaction::call(from, to, data)
            .run(self.rules, &self.changes.over(self.state), false)
            .map_err(|error| error.to_string())?;
        self.changes.commit(&run.changes, self.rules.spec());
        self.gas = run.result.tx_gas_used();
        self.trace = trace_lines(&run.calls, self.decoder, false);
        run.failure(|data| self.decoder.revert(data))
            .map_or(Ok(()), |reason| {
                Err(format!("it reverted on chain: {reason}"))
            })
    }

    fn give(&mut self, token: Address, amount: U256) -> Result<(), String> {
        let raised = raise_balance(
            self.rules,
            &self.changes.over(self.state),
            token,
            TRADER,
            amount,
        )
        .map_err(|error| error.to_string())?;
        self.changes.extend(&raised);
        Ok(())
    }

    /// Sends a call, given as sender, target and calldata, and returns how much of `token` the
    /// holders gained.
    fn gain(
        &mut self,
        token: Address,
        holders: &[Address],
        call: (Address, Address, Vec<u8>),
    ) -> Result<U256, String> {
        let held = |dry_run: &Self| {
            let each = holders.iter().map(|&holder| {
                balance(
                    dry_run.rules,
                    &dry_run.changes.over(dry_run.state),
                    token,
                    holder,
                )
            });
            each.sum::<Result<U256, _>>()
        };
        let before = held(self)?;
        self.send(call.0, call.1, call.2)?;
        Ok(held(self)?.saturating_sub(before))
    }

    pub(super) fn swap(
        &mut self,
        Swap { sell, buy, amount }: &Swap,
        route: &Route,
    ) -> Result<U256, String> {
        self.changes.set_code(route.address, route.code.clone());
        if is_native(*sell) {
            self.changes
                .give_ether(self.state, route.address, *amount)
                .map_err(|error| error.to_string())?;
        } else {
            self.give(*sell, *amount)?;
            self.send(
                TRADER,
                *sell,
                approveCall {
                    spender: route.address,
                    amount: *amount,
                }
                .abi_encode(),
            )?;
        }
        // An adapter is given the ether that it sells, and may keep what it buys.
        let holders = if is_native(*buy) {
            &[TRADER, route.address][..]
        } else {
            &[TRADER]
        };
        let payer = if is_native(*sell) {
            route.address
        } else {
            TRADER
        };
        let funds = |dry_run: &Self| {
            balance(
                dry_run.rules,
                &dry_run.changes.over(dry_run.state),
                *sell,
                payer,
            )
        };
        let had = funds(self)?;
        let bought = self.gain(*buy, holders, (TRADER, route.address, route.data.to_vec()))?;
        if funds(self)? < had {
            Ok(bought)
        } else {
            Err("the swap took none of the tokens that it sells".into())
        }
    }

    /// Transfers `amount` to the pool and back, and returns what arrived and the gas of each
    /// transfer. Returns `None` if nobody has enough to send.
    pub(super) fn transfers(
        &mut self,
        token: Address,
        pool: Address,
        amount: U256,
    ) -> Result<Option<Vec<(U256, u64)>>, String> {
        let held = |dry_run: &Self, holder| {
            balance(
                dry_run.rules,
                &dry_run.changes.over(dry_run.state),
                token,
                holder,
            )
        };
        let mut parties = [(TRADER, pool), (pool, TRADER)];
        // A rebasing token's balance cannot be set in storage, so the pool sends first.
        if self.give(token, amount).is_err() {
            parties.reverse();
        }
        let mut transfers = Vec::new();
        for (from, to) in parties {
            if held(self, from)? >= amount {
                let arrived = self.gain(
                    token,
                    &[to],
                    (from, token, transferCall { to, amount }.abi_encode()),
                )?;
                transfers.push((arrived, self.gas));
            }
        }
        Ok(Some(transfers).filter(|transfers| !transfers.is_empty()))
    }
}

pub(super) fn dry_run<'a>(
    last: &'a ForkedChain,
    state: &'a dyn State,
    decoder: &'a Decoder,
) -> DryRun<'a> {
    DryRun {
        rules: &last.rules,
        state,
        decoder,
        changes: Overlay::default(),
        trace: Vec::new(),
        gas: 0,
    }
}

/// Returns what a swap buys on chain, or `None` if it fails.
pub(super) fn try_swap(
    last: &ForkedChain,
    swap: &Swap,
    route: &Route,
) -> Result<Option<U256>, StageError> {
    last.with_state(|state| {
        dry_run(last, state, &Decoder::default())
            .swap(swap, route)
            .ok()
    })
}
