//! A chain's configuration, as geth's and Besu's genesis files give it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use alloy_primitives::Address;
use borsh::{BorshDeserialize, BorshSerialize};
use chaintape_core::ParseError;
use chaintape_core::{
    fs::{FileError, read_text},
    text::printable,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

/// Sections of chains whose fees or system transactions are not Ethereum's.
const FOREIGN_SECTIONS: [&str; 11] = [
    "arbitrum",
    "aura",
    "bor",
    "celo",
    "feeconfig",
    "ibft",
    "ibft2",
    "parlia",
    "qbft",
    "scroll",
    "taiko",
];
/// Keys that look like a fork's activation, but are not one.
const NOT_FORKS: [&str; 2] = ["terminalblocknumber", "blocktime"];

/// How blocks were sealed before a chain's Merge.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Consensus {
    Ethash,
    Clique,
}

/// What a genesis file says of a chain's rules. Forks are named in lower case, as in `london` for
/// `londonBlock`.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "camelCase")]
pub struct Genesis {
    /// The chain's id.
    pub chain_id: u64,
    /// The forks that begin with a block.
    pub blocks: BTreeMap<String, u64>,
    /// The forks that begin at a time.
    pub times: BTreeMap<String, u64>,
    /// The `baseFeeUpdateFraction` of each fork that has one.
    pub blob_fractions: BTreeMap<String, u64>,
    /// Whether the file has a terminal total difficulty.
    pub has_merge: bool,
    /// The consensus engine before the Merge, if the file names Ethash or Clique.
    pub consensus: Option<Consensus>,
    /// Whether the chain is of the OP stack.
    pub is_op_stack: bool,
    /// The contracts of EIP-7002 and EIP-7251, where they are not at Ethereum's addresses.
    pub request_contracts: [Option<Address>; 2],
}

/// Why a genesis file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum GenesisError {
    /// The file cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// The file is not a genesis, or its chain's rules are not modelled.
    #[error("{}: {}", .0.display(), printable(.1))]
    Invalid(PathBuf, String),
}

/// Indexes entries by their lower-cased keys, since geth and Besu accept any letter case.
fn lower_case<V>(
    entries: impl IntoIterator<Item = (String, V)>,
) -> Result<BTreeMap<String, (String, V)>, String> {
    let mut all = BTreeMap::new();
    for (key, value) in entries {
        if let Some((other, _)) = all.insert(key.to_lowercase(), (key.clone(), value)) {
            return Err(format!("`{other}` and `{key}` are the same key"));
        }
    }
    Ok(all)
}

fn number((key, value): &(String, Value)) -> Result<u64, String> {
    let parsed = value
        .as_u64()
        .or_else(|| crate::parse_number(value.as_str()?).ok());
    parsed.ok_or_else(|| format!("`{key}` must be a whole number below 2^64"))
}

fn section(key: &str, value: &Value) -> Result<BTreeMap<String, (String, Value)>, String> {
    lower_case(
        value
            .as_object()
            .ok_or_else(|| format!("`{key}` must be an object"))?
            .clone(),
    )
}

impl Genesis {
    /// Reads a genesis file, or a file with only its `config`.
    pub fn load(path: &Path) -> Result<Self, GenesisError> {
        Self::parse(&read_text(path)?)
            .map_err(|cause| GenesisError::Invalid(path.into(), cause.into()))
    }

    /// Parses the text of a genesis file, or of its `config` alone.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let in_json = |error: serde_json::Error| error.to_string();
        serde_json::from_str::<IgnoredAny>(text).map_err(in_json)?;
        // Only the configuration is parsed, since the accounts beside it can be many.
        let top = lower_case(
            serde_json::from_str::<BTreeMap<String, &RawValue>>(text).map_err(in_json)?,
        )?;
        let config =
            serde_json::from_str(top.get("config").map_or(text, |(_, config)| config.get()))
                .map_err(in_json)?;
        let mut config = section("config", &config)?;
        config.retain(|_, (_, value)| !value.is_null());
        if let Some((key, _)) = FOREIGN_SECTIONS.iter().find_map(|name| config.get(*name)) {
            return Err(format!("a chain with `{key}` has rules that are not modelled").into());
        }
        let id = config
            .get("chainid")
            .ok_or("it has no `chainId`; give a genesis file of geth's, or its `config`")?;
        let consensus = [("clique", Consensus::Clique), ("ethash", Consensus::Ethash)];
        let address = |name: &str| {
            let parse = |(key, value): &(String, Value)| {
                serde_json::from_value::<Address>(value.clone())
                    .map_err(|_| format!("`{key}` must be an address"))
            };
            config.get(name).map(parse).transpose()
        };
        let mut genesis = Self {
            chain_id: number(id)?,
            has_merge: config.contains_key("terminaltotaldifficulty"),
            consensus: consensus
                .into_iter()
                .find(|(name, _)| config.contains_key(*name))
                .map(|(_, consensus)| consensus),
            is_op_stack: config.contains_key("optimism"),
            request_contracts: [
                address("withdrawalrequestcontractaddress")?,
                address("consolidationrequestcontractaddress")?,
            ],
            ..Self::default()
        };
        for (key, entry) in config
            .iter()
            .filter(|(key, _)| !NOT_FORKS.contains(&key.as_str()))
        {
            if let Some(fork) = key.strip_suffix("block") {
                genesis.blocks.insert(fork.into(), number(entry)?);
            } else if let Some(fork) = key.strip_suffix("time") {
                genesis.times.insert(fork.into(), number(entry)?);
            }
        }
        if let Some((key, schedule)) = config.get("blobschedule") {
            for (fork, (key, parameters)) in section(key, schedule)? {
                let parameters = section(&key, &parameters)?;
                let lacks = || format!("`blobSchedule.{key}` has no `baseFeeUpdateFraction`");
                genesis.blob_fractions.insert(
                    fork,
                    number(parameters.get("basefeeupdatefraction").ok_or_else(lacks)?)?,
                );
            }
        }
        Ok(genesis)
    }
}
