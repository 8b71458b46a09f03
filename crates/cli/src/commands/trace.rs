//! The flags that give a trace its names.

use std::collections::BTreeSet;

use alloy_json_abi::JsonAbi;
use alloy_primitives::Address;
use chaintape_contracts::{Decoder, Interface, parse_abi};
use chaintape_core::Chain;
use chaintape_evm::CallTree;
use chaintape_fetchers::Provider;
use chaintape_runner::{Connection, Source};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{args::SourceArgs, common::Common, exit::Problem};

/// An explorer's free plan answers three a second.
const MOST_ABIS: usize = 300;

/// Most traces are full of these, whichever ABIs are given.
const ERC20: [&str; 6] = [
    "function transfer(address, uint256) returns (bool)",
    "function transferFrom(address, address, uint256) returns (bool)",
    "function approve(address, uint256) returns (bool)",
    "function allowance(address, address) returns (uint256)",
    "function balanceOf(address) returns (uint256)",
    "function totalSupply() returns (uint256)",
];

#[derive(clap::Args)]
#[command(next_help_heading = "ABIs")]
pub(crate) struct ExplorerArgs {
    /// Decode traces with ABIs from etherscan or blockscout
    #[arg(long, value_name = "NAME")]
    explorer: Option<Provider>,
    /// The explorer's URL, in place of its public one
    #[arg(long, value_name = "URL", requires = "explorer")]
    api_url: Option<String>,
}

impl ExplorerArgs {
    /// The source, with the explorer beside the node if one is asked for.
    pub(crate) fn source(&self, args: &SourceArgs, common: &Common) -> Result<Source, Problem> {
        let mut source = args.cached_source(common)?;
        if let (Some(provider), Source::Live { explorer, .. } | Source::Record { explorer, .. }) =
            (self.explorer, &mut source)
        {
            provider
                .check(Chain::Ethereum)
                .ok()
                .filter(|()| provider != Provider::Rpc)
                .ok_or_else(|| Problem::usage("--explorer is etherscan or blockscout"))?;
            *explorer = Some(args.connect_to(provider, Chain::Ethereum, self.api_url.as_deref())?);
        }
        Ok(source)
    }

    /// A decoder with `abis`, and with those that the explorer has for the contracts in `traces`.
    pub(crate) async fn decoder<'a>(
        &self,
        abis: &[(Option<Address>, Interface)],
        connection: &Connection,
        chain_id: Option<u64>,
        traces: impl Iterator<Item = &'a CallTree>,
    ) -> Result<Decoder, Problem> {
        let mut decoder = Decoder::default();
        decoder.add(None, &JsonAbi::parse(ERC20).unwrap_or_default());
        if let Some((provider, chain_id)) = self.explorer.zip(chain_id) {
            let called =
                traces.flat_map(CallTree::frames).filter(|frame| frame.kind.is_call() && frame.input.len() >= 4);
            let addresses: BTreeSet<_> = called.map(|frame| frame.to).collect();
            if addresses.len() > MOST_ABIS {
                return Err(Problem::usage(format!(
                    "these traces call {} contracts, and at most {MOST_ABIS} ABIs are fetched; narrow the range",
                    addresses.len()
                )));
            }
            let explorer = provider.explorer(connection.transport(), chain_id);
            let fetching =
                stream::iter(addresses).map(async |address| explorer.abi(address).await.map(|abi| (address, abi)));
            for (address, abi) in fetching.buffered(3).try_collect::<Vec<_>>().await.map_err(Problem::incomplete)? {
                abi.and_then(|abi| parse_abi(&abi).ok()).inspect(|abi| decoder.add(Some(address), abi));
            }
        }
        abis.iter().for_each(|(address, own)| decoder.add(*address, &own.abi));
        Ok(decoder)
    }
}
