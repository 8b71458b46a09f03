//! Listing a token's holders: every address that its `Transfer` logs have named.

use alloy_primitives::{Address, U256, map::AddressSet};
use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::{
    History, HistoryError, Missing,
    store::{Key, Record},
};

/// The most holders that a token may have, since a run keeps a few hundred bytes for each.
pub const MAX_HOLDERS: usize = 2_000_000;
/// The most holders whose balance is audited. For a rebasing token, every balance differs from the
/// logs.
const MAX_HOLDERS_AUDITED: usize = 4;

/// A token's holders before one block.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "camelCase")]
pub struct HolderList {
    /// The first block that the list does not cover.
    pub before_block: u64,
    /// The holders, in the order of their first appearance.
    pub holders: Vec<Address>,
}

/// The holders according to a node's logs. The list may be incomplete until it has passed
/// [`History::confirm_holders`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LoggedHolders {
    /// The list of holders.
    pub list: HolderList,
    /// The first block whose logs were read, or `None` if the token is not deployed yet.
    pub from_block: Option<u64>,
    /// Each holder's balance according to the logs.
    pub balances: Vec<U256>,
}

impl History {
    /// The cassette's list of holders before `block`. Offline, the latest earlier list is returned
    /// if there is none for that block.
    pub fn recorded_holders(
        &self,
        token: Address,
        block: u64,
    ) -> Result<Option<HolderList>, HistoryError> {
        let Some(Record::Holders { lists, .. }) = self.stored_record(Key::Holders(token))? else {
            return Ok(None);
        };
        let serves = |list: &HolderList| {
            list.before_block == block || (list.before_block < block && self.source().is_none())
        };
        Ok(lists.into_iter().rfind(serves))
    }

    /// Reads the token's logs from its deployment up to `block`, exclusive.
    pub async fn logged_holders(
        &self,
        token: Address,
        block: u64,
    ) -> Result<LoggedHolders, HistoryError> {
        let source = self.source_for(Missing::Holders { token })?;
        let deployment = match block.checked_sub(1) {
            Some(last) => self.deployment(token, 0..=last).await?,
            None => None,
        };
        match deployment {
            Some(first) => source.holders(token, first..=block - 1).await,
            None => Ok(LoggedHolders {
                list: HolderList {
                    before_block: block,
                    holders: Vec::new(),
                },
                ..LoggedHolders::default()
            }),
        }
    }

    /// Looks for logs that the node has left out, and then records the list.
    ///
    /// `balances` has the result of `balanceOf` for each holder, where there is one. For a balance
    /// that differs from the logs, bisection finds the blocks that changed it, and their receipts
    /// show whether the token or the node is at fault. The total supply is checked in the same way.
    pub async fn confirm_holders(
        &self,
        token: Address,
        logged: LoggedHolders,
        balances: &[Option<U256>],
    ) -> Result<HolderList, HistoryError> {
        let LoggedHolders {
            list,
            from_block,
            balances: of_logs,
        } = logged;
        if let Some((source, from_block)) = self.source().zip(from_block) {
            let known = AddressSet::from_iter(list.holders.iter().copied());
            let pairs = list.holders.iter().zip(of_logs.iter().zip(balances));
            let odd = pairs.filter(|(holder, (logged, real))| {
                !holder.is_zero() && real.is_some_and(|real| real != **logged)
            });
            let odd: Vec<_> = odd.map(|(holder, _)| *holder).collect();
            let spread: Vec<_> = odd
                .iter()
                .copied()
                .step_by(odd.len().div_ceil(MAX_HOLDERS_AUDITED).max(1))
                .collect();
            for holder in spread.into_iter().chain([Address::ZERO]) {
                source
                    .audit_holder(token, holder, from_block..=list.before_block - 1, &known)
                    .await?;
            }
        }
        self.record(|| Record::Holders {
            token,
            lists: vec![list.clone()],
        });
        Ok(list)
    }
}
