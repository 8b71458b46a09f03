//! Auditing a node's list of transfers against the holder's balance, since `eth_getLogs` may
//! silently leave some out.
//!
//! The balance minus the listed transfers so far is the *unexplained* amount. If the list is
//! complete, that amount is the same at both ends of the range, so two calls settle it for a plain
//! token. Otherwise bisection finds blocks in which it changes. Their receipts then show whether
//! the node dropped a log, which is an error, or the token moved a balance without one, as a
//! rebasing token does.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256, Bytes, U256, hex};
use chaintape_core::RpcCall;
use serde_json::json;

use super::{client::quantity, pinning::StateCall, round::StateRpc};
use crate::{BlockId, HistoryError, PastTransfer, Transfer};

/// The most blocks that bisection looks for. A rebasing token changes a balance without a log in
/// any number of them.
const MAX_BLOCKS_EXAMINED: usize = 8;

/// Whether a list of transfers explains a balance.
pub(super) enum Audit {
    Explained,
    /// The token or the node does not report the balance.
    Unavailable,
    /// The balance changed by other amounts than listed, in these blocks and perhaps others.
    Unlogged(Vec<u64>),
}

/// The transfers of one token from and to one holder, in chain order, as the node lists them. The
/// zero address is treated as holding minus the total supply.
pub(super) struct HolderTransfers<'a> {
    pub(super) token: Address,
    pub(super) holder: Address,
    pub(super) transfers: &'a [PastTransfer],
}

impl HolderTransfers<'_> {
    fn gain_up_to(&self, block: u64) -> U256 {
        let value = |transfer: &Transfer, party| {
            if party == self.holder {
                transfer.value
            } else {
                U256::ZERO
            }
        };
        self.transfers
            .iter()
            .take_while(|past| past.block <= block)
            .fold(U256::ZERO, |gain, past| {
                let transfer = &past.transfer;
                gain.wrapping_add(value(transfer, transfer.to))
                    .wrapping_sub(value(transfer, transfer.from))
            })
    }

    fn concerns(&self, transfer: &Transfer) -> bool {
        transfer.token == self.token && [transfer.from, transfer.to].contains(&self.holder)
    }
}

impl StateRpc<'_> {
    /// Looks for blocks in which the balance changed by another amount than listed.
    pub(super) async fn audit(
        &self,
        listed: &HolderTransfers<'_>,
        blocks: RangeInclusive<u64>,
        last_hash: Option<B256>,
    ) -> Result<Audit, HistoryError> {
        let before = blocks.start().saturating_sub(1);
        let last = *blocks.end();
        let (Some(at_start), Some(at_end)) = futures::try_join!(
            self.unexplained(listed, before, None),
            self.unexplained(listed, last, last_hash)
        )?
        else {
            return Ok(Audit::Unavailable);
        };
        let mut spans = vec![((before, at_start), (last, at_end))];
        let mut found = Vec::new();
        while let Some((start, end)) = spans.pop().filter(|_| found.len() < MAX_BLOCKS_EXAMINED) {
            if start.1 == end.1 {
                continue;
            }
            if end.0 - start.0 <= 1 {
                found.push(end.0);
            } else {
                let middle = start.0.midpoint(end.0);
                let Some(amount) = self.unexplained(listed, middle, None).await? else {
                    continue;
                };
                spans.extend([(start, (middle, amount)), ((middle, amount), end)]);
            }
        }
        Ok(match at_start == at_end {
            true => Audit::Explained,
            false if found.is_empty() => Audit::Unavailable,
            false => Audit::Unlogged(found),
        })
    }

    /// Describes how the list fails to explain the balance, if it does. Fails if the receipts show
    /// that the node is at fault.
    pub(super) async fn discrepancy(
        &self,
        listed: &HolderTransfers<'_>,
        blocks: RangeInclusive<u64>,
        last_hash: Option<B256>,
    ) -> Result<Option<String>, HistoryError> {
        let HolderTransfers { token, holder, .. } = listed;
        let before = blocks.start().saturating_sub(1);
        let last = *blocks.end();
        Ok(match self.audit(listed, blocks, last_hash).await? {
            Audit::Explained => None,
            Audit::Unavailable => {
                let cause =
                    format!("its balanceOf has no answer at some block from {before} to {last}");
                Some(format!(
                    "the logs of {token:#x} cannot be held against a balance: {cause}"
                ))
            }
            Audit::Unlogged(found) => {
                for &number in &found {
                    self.compare_with_receipts(listed, number).await?;
                }
                let place = found
                    .last()
                    .map(|end| format!("from block {} to {end}", end - 1))
                    .unwrap_or_default();
                Some(format!(
                    "the logs of {token:#x} do not explain the balance of {holder:#x} {place}"
                ))
            }
        })
    }

    /// The balance after a block, minus the net amount listed up to there. It is `None` if the
    /// token or the node does not report the balance.
    async fn unexplained(
        &self,
        listed: &HolderTransfers<'_>,
        block: u64,
        hash: Option<B256>,
    ) -> Result<Option<U256>, HistoryError> {
        let balance_of = format!("0x70a08231{}", hex::encode(listed.holder.into_word()));
        let is_supply = listed.holder.is_zero();
        let call = json!({ "to": listed.token, "data": if is_supply { "0x18160ddd" } else { &balance_of } });
        let answer = match hash {
            Some(hash) => {
                self.ask(&[StateCall::new(
                    BlockId {
                        number: block,
                        hash,
                    },
                    "eth_call",
                    [call],
                )])
                .await
            }
            None => {
                self.client
                    .batch(&[RpcCall::new("eth_call", json!([call, quantity(block)]))])
                    .await
            }
        };
        let answer = match answer.into_iter().next().transpose() {
            Err(HistoryError::Refused { .. }) => None,
            answer => answer?,
        };
        let answer = answer.and_then(|answer| answer.decode::<Bytes>().ok());
        if hash.is_some() && answer.as_ref().is_some_and(|answer| answer.is_empty()) {
            return Err(HistoryError::NoToken {
                token: listed.token,
                block,
            });
        }
        // A token that is not deployed yet returns no data, which counts as zero.
        let balance = answer.and_then(|answer| U256::try_from_be_slice(&answer));
        let balance = balance.map(|balance| {
            if is_supply {
                balance.wrapping_neg()
            } else {
                balance
            }
        });
        Ok(balance.map(|balance| balance.wrapping_sub(listed.gain_up_to(block))))
    }

    async fn compare_with_receipts(
        &self,
        listed: &HolderTransfers<'_>,
        number: u64,
    ) -> Result<(), HistoryError> {
        let block = self.client.block(number).await?;
        let moves = block
            .transactions
            .iter()
            .flat_map(|(_, receipt)| Transfer::moves(receipt.logs.iter()));
        let logged = moves.filter(|transfer| listed.concerns(transfer));
        if logged.eq(listed
            .transfers
            .iter()
            .filter(|past| past.block == number)
            .map(|past| past.transfer))
        {
            return Ok(());
        }
        let cause = format!(
            "its eth_getLogs disagrees with the receipts about the transfers of {:#x}",
            listed.token
        );
        Err(HistoryError::Inconsistent {
            block: number,
            cause,
        })
    }
}
