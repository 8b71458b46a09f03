//! The flags that give contracts and traces their names.

use std::{collections::BTreeMap, path::Path};

use alloy_primitives::Address;
use chaintape_contracts::{Decoder, Interface, artifacts_of, parse_abi, well_known};
use chaintape_core::Chain;
use chaintape_evm::CallTree;
use chaintape_fetchers::Provider;
use chaintape_runner::{Connection, Lookup, Source};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{args::SourceArgs, common::Common, exit::Problem};

/// An explorer's free plan answers three a second.
const MOST_ABIS: usize = 300;

#[derive(clap::Args)]
#[command(next_help_heading = "ABIs")]
pub(crate) struct ExplorerArgs {
    /// Take ABIs that the project lacks from sourcify, etherscan or blockscout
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
            if matches!(provider, Provider::Rpc | Provider::Helius) {
                return Err(Problem::usage("--explorer is sourcify, etherscan or blockscout"));
            }
            *explorer = Some(args.connect_to(provider, Chain::Ethereum, self.api_url.as_deref())?);
        }
        Ok(source)
    }

    /// Where contracts are looked up.
    pub(crate) fn lookup(&self, connection: &Connection) -> Lookup {
        Lookup {
            history: connection.history(),
            explorer: self.explorer.map(|provider| (provider, connection.transport())),
        }
    }

    /// The flags that ask the same explorer again. Its URL may hold a key.
    pub(crate) fn flags(&self, is_live: bool) -> String {
        let url = if self.api_url.is_some() && is_live { r#" --api-url "${API_URL:?}""# } else { "" };
        self.explorer.map(|provider| format!(" --explorer {provider}{url}")).unwrap_or_default()
    }

    /// A decoder with `abis`, and with what the project's `artifacts` or else the explorer have of the code in `traces`.
    pub(crate) async fn decoder<'a>(
        &self,
        (abis, artifacts): (&[(Option<Address>, Interface)], Option<&Path>),
        connection: &Connection,
        chain_id: Option<u64>,
        traces: impl Iterator<Item = &'a CallTree>,
    ) -> Result<Decoder, Problem> {
        let called = traces.flat_map(CallTree::frames).filter(|frame| frame.kind.is_call() && frame.input.len() >= 4);
        let codes: BTreeMap<_, _> =
            called.map(|frame| (frame.delegate.unwrap_or(frame.to), frame.code.clone())).collect();
        let (addresses, codes): (Vec<_>, Vec<_>) = codes.into_iter().unzip();
        let (mut decoder, mut unknown) = (Decoder::default(), Vec::new());
        let found = if codes.is_empty() { Ok(Vec::new()) } else { artifacts_of(&codes, Path::new(""), artifacts) };
        for (address, path) in addresses.into_iter().zip(found.map_err(Problem::usage)?) {
            match path.and_then(|path| Interface::load(&path).ok()) {
                Some(own) => decoder.add(Some(address), &own.abi),
                None => unknown.push(address),
            }
        }
        if let Some((provider, chain_id)) = self.explorer.zip(chain_id) {
            if unknown.len() > MOST_ABIS {
                return Err(Problem::usage(format!(
                    "these traces call {} contracts, and at most {MOST_ABIS} ABIs are fetched; narrow the range",
                    unknown.len()
                )));
            }
            let fetch = async |address| {
                provider.contract(connection.transport(), chain_id, address).await.map(|abi| (address, abi))
            };
            let fetched = stream::iter(unknown).map(fetch).buffered(3).try_collect::<Vec<_>>().await;
            for (address, abi) in fetched.map_err(Problem::incomplete)? {
                abi.and_then(|abi| parse_abi(&abi).ok()).inspect(|abi| decoder.add(Some(address), abi));
            }
        }
        abis.iter().for_each(|(address, own)| decoder.add(*address, &own.abi));
        decoder.fill_in(well_known());
        Ok(decoder)
    }
}
