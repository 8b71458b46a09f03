//! The files of real blocks, read without a node.

use std::{fs::File, io, path::Path};

use alloy_primitives::{Address, B256, U64, U256};
use chaintape_evm::{
    ChainProfile, ExecError, Overlay, State, StateError, account_info, revm::state::AccountInfo,
};
use chaintape_history::Block;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::shared;

pub(crate) struct BlockFile(pub(crate) Value);

pub(crate) fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

impl BlockFile {
    pub(crate) fn read(path: &Path) -> Self {
        Self(
            serde_json::from_str(
                &io::read_to_string(GzDecoder::new(File::open(path).unwrap())).unwrap(),
            )
            .unwrap(),
        )
    }

    /// Those of a folder, in chain order.
    pub(crate) fn all_in(folder: &str) -> Vec<Self> {
        let entries = std::fs::read_dir(shared().path(folder)).unwrap();
        let mut files: Vec<_> = entries
            .map(|entry| Self::read(&entry.unwrap().path()))
            .collect();
        files.sort_by_key(|file| typed::<U64>(&file.0["block"]["number"]));
        files
    }

    pub(crate) fn save(&self) -> tempfile::NamedTempFile {
        let file = tempfile::Builder::new()
            .suffix(".json.gz")
            .tempfile()
            .unwrap();
        let mut encoder = GzEncoder::new(&file, Compression::fast());
        io::Write::write_all(&mut encoder, self.0.to_string().as_bytes()).unwrap();
        encoder.finish().unwrap();
        file
    }

    pub(crate) fn block(&self) -> Block {
        let (transactions, receipts): (Vec<_>, Vec<_>) = (
            typed(&self.0["block"]["transactions"]),
            typed(&self.0["receipts"]),
        );
        Block {
            header: typed(&self.0["block"]),
            transactions: transactions.into_iter().zip(receipts).collect(),
        }
    }

    /// What the block changes, and why any transaction cannot run. Each that can must match its receipt.
    pub(crate) fn execute(&self, profile: &dyn ChainProfile) -> (Overlay, Vec<ExecError>) {
        let block = self.block();
        let mut changes = Overlay::default();
        let mut errors = Vec::new();
        let rules = profile.rules_of(&block).unwrap();
        changes.commit(
            &profile.begin_block(&block.header, &rules, self).unwrap(),
            rules.spec(),
        );
        for (index, pair) in block.transactions.iter().enumerate() {
            let before = changes.over(self);
            let outcome = profile
                .execute(&rules, &before, &pair.0, &mut ())
                .map_err(|error| errors.push(error));
            let Ok((result, changed)) = outcome else {
                continue;
            };
            assert_eq!(
                profile.compare(&rules, pair, &result, &before),
                Ok(None),
                "{} {index}",
                block.header.number
            );
            changes.commit(&changed, rules.spec());
        }
        (changes, errors)
    }

    pub(crate) fn listed(&self, address: Address) -> &Value {
        &self.0["preState"][format!("{address:#x}")]
    }
}

/// The state before the block. What the file does not list is empty.
impl State for BlockFile {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let listed = Some(self.listed(address)).filter(|account| !account.is_null());
        Ok(listed.and_then(|own| {
            account_info(
                typed(&own["balance"]),
                typed::<U64>(&own["nonce"]).to(),
                typed(&own["code"]),
            )
        }))
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        Ok(self.account(address)?.map_or(0, |account| account.nonce))
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        Ok(
            typed::<Option<U256>>(&self.listed(address)["storage"][B256::from(slot).to_string()])
                .unwrap_or_default(),
        )
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        Ok(typed(&self.0["blockHashes"][number.to_string()]))
    }
}
