//! Holding a node's list of transfers against the holder's balance, which shows what the list leaves out.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256, Bytes, U256, hex};
use chaintape_core::RpcCall;
use serde_json::json;

use super::{anchor::StateCall, client::quantity, round::Line};
use crate::{BlockId, HistoryError, PastTransfer, Transfer};

/// A token that rebases changes a balance without a log in any number of blocks.
const MAX_BLOCKS_EXAMINED: usize = 8;

/// Whether a list explains a balance.
pub(super) enum Audit {
    Explained,
    /// The token or the node does not tell the balance.
    Untold,
    /// The balance has moved otherwise than listed, in these blocks among others.
    Unlogged(Vec<u64>),
}

/// What a node says that one holder sent and received of one token, in chain order. The zero address has the
/// supply with a minus sign.
pub(super) struct Listed<'a> {
    pub(super) token: Address,
    pub(super) holder: Address,
    pub(super) transfers: &'a [PastTransfer],
}

impl Listed<'_> {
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

impl Line<'_> {
    /// Looks for blocks in which the balance moved otherwise than listed. Two calls settle it for a plain token, where
    /// the headers' blooms would take one for each block.
    pub(super) async fn audit(
        &self,
        listed: &Listed<'_>,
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
            return Ok(Audit::Untold);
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
            false if found.is_empty() => Audit::Untold,
            false => Audit::Unlogged(found),
        })
    }

    /// Why the list does not explain the balance, unless it does. The receipts judge whether the node is at fault.
    pub(super) async fn doubt(
        &self,
        listed: &Listed<'_>,
        blocks: RangeInclusive<u64>,
        last_hash: Option<B256>,
    ) -> Result<Option<String>, HistoryError> {
        let Listed { token, holder, .. } = listed;
        let before = blocks.start().saturating_sub(1);
        let last = *blocks.end();
        Ok(match self.audit(listed, blocks, last_hash).await? {
            Audit::Explained => None,
            Audit::Untold => {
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

    /// The balance after a block, less what the list has added by then. `None` if the token or the node does not tell.
    async fn unexplained(
        &self,
        listed: &Listed<'_>,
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
        // A token that is not deployed yet answers with nothing, which is zero.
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
        listed: &Listed<'_>,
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
