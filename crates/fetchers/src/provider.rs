//! The services that transactions and ABIs come from: their URLs, keys and fetchers.

use std::{fmt, str::FromStr, sync::Arc};

use alloy_primitives::Address;
use chaintape_core::{
    Chain, Endpoint, EndpointError, FetchError, Fetcher, HttpRequest, ParseError, Transport,
    text::choose,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{EvmFetcher, Explorer, TronFetcher, request};

/// A kind of service that has a chain's transactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Provider {
    /// The chain's own interface: JSON-RPC, Sui's GraphQL, or TronGrid.
    Rpc,
    /// Etherscan V2.
    Etherscan,
    /// Blockscout.
    Blockscout,
    /// Helius, which speaks Solana's JSON-RPC.
    Helius,
    /// Sourcify, which has verified contracts and no transactions.
    Sourcify,
}

impl Provider {
    /// Returns the environment variable that holds the service's API key.
    pub fn key_variable(self, chain: Chain) -> Option<&'static str> {
        match (self, chain) {
            (Self::Etherscan, _) => Some("ETHERSCAN_API_KEY"),
            (Self::Blockscout, _) => Some("BLOCKSCOUT_API_KEY"),
            (Self::Helius, _) => Some("HELIUS_API_KEY"),
            (Self::Rpc, Chain::Tron) => Some("TRONGRID_API_KEY"),
            (Self::Rpc | Self::Sourcify, _) => None,
        }
    }

    /// Returns the service's public URL for the chain's mainnet, if it has one.
    pub fn default_url(self, chain: Chain) -> Option<&'static str> {
        match (self, chain) {
            (Self::Etherscan, _) => Some("https://api.etherscan.io/v2/api"),
            (Self::Blockscout, _) => Some("https://api.blockscout.com"),
            (Self::Helius, _) => Some("https://mainnet.helius-rpc.com/"),
            (Self::Sourcify, _) => Some("https://sourcify.dev/server"),
            (Self::Rpc, Chain::Ethereum) => None,
            (Self::Rpc, Chain::Solana) => Some("https://api.mainnet-beta.solana.com"),
            (Self::Rpc, Chain::Sui) => Some("https://graphql.mainnet.sui.io/graphql"),
            (Self::Rpc, Chain::Tron) => Some("https://api.trongrid.io"),
        }
    }

    /// Returns the base URL for requests. Users give Blockscout's URL with the path of one of its
    /// two APIs, which is removed.
    pub fn root_of(self, endpoint: Endpoint) -> Endpoint {
        if self == Self::Blockscout {
            endpoint.without_ending(&["/v2/api", "/api"])
        } else {
            endpoint
        }
    }

    /// Creates the explorer of an EVM chain, over a transport to the service's
    /// [root](Self::root_of).
    pub fn explorer(self, transport: Arc<dyn Transport>, chain_id: u64) -> Explorer {
        if self == Self::Blockscout {
            Explorer::blockscout(transport, chain_id)
        } else {
            Explorer::new(transport, chain_id)
        }
    }

    /// Fetches a verified contract as JSON: its ABI, and from Sourcify its storage layout too.
    /// Returns `None` if it is not verified.
    pub async fn contract(
        self,
        transport: Arc<dyn Transport>,
        chain_id: u64,
        address: Address,
    ) -> Result<Option<String>, FetchError> {
        if self != Self::Sourcify {
            return self.explorer(transport, chain_id).abi(address).await;
        }
        let request = HttpRequest::get(format!(
            "/v2/contract/{chain_id}/{address:#x}?fields=abi,storageLayout,compilation.name"
        ));
        let response = transport.http(&request).await?;
        // A wrong URL gives 404 too, so only Sourcify's own body means that the contract is
        // unverified.
        if response.status == 404
            && serde_json::from_slice::<Value>(&response.body)
                .is_ok_and(|body| body.get("match").is_some())
        {
            return Ok(None);
        }
        request::json_in(&response).map(|contract| Some(contract.to_string()))
    }

    /// Adds `key` to `endpoint`, in the query parameter or header that this service reads.
    pub fn with_key(self, endpoint: Endpoint, key: &str) -> Result<Endpoint, EndpointError> {
        match self {
            Self::Etherscan | Self::Blockscout => Ok(endpoint.with_query("apikey", key)),
            Self::Helius => Ok(endpoint.with_query("api-key", key)),
            Self::Sourcify => Ok(endpoint),
            Self::Rpc => endpoint.with_header(&format!("TRON-PRO-API-KEY: {key}")),
        }
    }

    /// Fails unless the service has this chain, and this build can fetch from it.
    pub fn check(self, chain: Chain) -> Result<(), UnsupportedChain> {
        match (self, chain) {
            (_, Chain::Solana) if !cfg!(feature = "solana") => {
                Err(UnsupportedChain::NotBuilt(chain))
            }
            (_, Chain::Sui) if !cfg!(feature = "sui") => Err(UnsupportedChain::NotBuilt(chain)),
            (Self::Rpc, _)
            | (Self::Etherscan | Self::Blockscout, Chain::Ethereum)
            | (Self::Helius, Chain::Solana) => Ok(()),
            _ => Err(UnsupportedChain::NotServed(self, chain)),
        }
    }

    /// Creates the service's fetcher for a chain.
    ///
    /// `chain_id` is the EVM chain that an explorer is asked about, by default 1, or that a node
    /// must be on.
    pub fn fetcher(
        self,
        chain: Chain,
        chain_id: Option<u64>,
        transport: Arc<dyn Transport>,
    ) -> Result<Box<dyn Fetcher>, UnsupportedChain> {
        self.check(chain)?;
        Ok(match (chain, self) {
            (Chain::Ethereum, Self::Etherscan | Self::Blockscout) => {
                Box::new(self.explorer(transport, chain_id.unwrap_or(1)))
            }
            (Chain::Ethereum, _) => Box::new(EvmFetcher::new(transport).on_chain(chain_id)),
            #[cfg(feature = "solana")]
            (Chain::Solana, _) => Box::new(crate::SolanaFetcher::new(transport)),
            #[cfg(feature = "sui")]
            (Chain::Sui, _) => Box::new(crate::SuiFetcher::new(transport)),
            (Chain::Tron, _) => Box::new(TronFetcher::new(transport)),
            #[cfg(not(all(feature = "solana", feature = "sui")))]
            _ => return Err(UnsupportedChain::NotBuilt(chain)),
        })
    }
}

/// Why a [`Provider`] has no fetcher for a chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UnsupportedChain {
    /// The service does not have the chain.
    #[error("{0} does not serve {1}")]
    NotServed(Provider, Chain),
    /// The chain's cargo feature is off.
    #[error("this build cannot fetch from {0}; turn on the cargo feature `{0}`")]
    NotBuilt(Chain),
}

impl FromStr for Provider {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let named = [
            ("etherscan", Self::Etherscan),
            ("blockscout", Self::Blockscout),
            ("helius", Self::Helius),
            ("sourcify", Self::Sourcify),
        ];
        choose(
            "provider",
            text,
            &[
                &["rpc", "graphql", "trongrid"].map(|name| (name, Self::Rpc))[..],
                &named,
            ]
            .concat(),
        )
    }
}

impl TryFrom<String> for Provider {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
