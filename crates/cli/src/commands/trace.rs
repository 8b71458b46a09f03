//! The explorer's flags, the decoder that names contracts in traces, and a trace's text.

use std::{collections::BTreeSet, path::Path};

use alloy_primitives::{Address, Bytes};
use chaintape_backtest::Overrides;
use chaintape_checks::{TraceText, draw_tree};
use chaintape_contracts::{Bytecode, Decoder, Interface, artifacts_of, well_known};
use chaintape_core::Chain;
use chaintape_evm::CallTree;
use chaintape_fetchers::Provider;
use chaintape_runner::{Connection, Lookup, Source};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{args::SourceArgs, common::Common, exit::Problem};

/// The most ABIs that one run fetches. An explorer's free plan answers three requests a second.
const MAX_ABIS: usize = 300;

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
                return Err(Problem::usage(
                    "--explorer is sourcify, etherscan or blockscout",
                ));
            }
            *explorer =
                Some(args.connect_to(provider, Chain::Ethereum, self.api_url.as_deref())?);
        }
        Ok(source)
    }

    pub(crate) fn is_named(&self) -> bool {
        self.explorer.is_some()
    }

    /// Where contracts are looked up.
    pub(crate) fn lookup(&self, connection: &Connection) -> Lookup {
        Lookup {
            history: connection.history(),
            explorer: self
                .explorer
                .map(|provider| connection.abi_service(provider)),
        }
    }

    /// Returns the flags that select the same explorer again. Its URL is left out, as it may hold
    /// an API key.
    pub(crate) fn flags(&self, is_live: bool) -> String {
        let url = if self.api_url.is_some() && is_live {
            r#" --api-url "${API_URL:?}""#
        } else {
            ""
        };
        self.explorer
            .map(|provider| format!(" --explorer {provider}{url}"))
            .unwrap_or_default()
    }

    /// Builds the decoder for `traces`, from `abis`, the `patch`, the project's `artifacts` and the
    /// explorer.
    pub(crate) async fn decoder<'a>(
        &self,
        (abis, artifacts): (&[(Option<Address>, Interface)], Option<&Path>),
        patch: &Overrides,
        connection: &Connection,
        chain_id: Option<u64>,
        traces: impl Iterator<Item = &'a CallTree>,
    ) -> Result<Decoder, Problem> {
        let called = traces
            .flat_map(CallTree::frames)
            .filter(|frame| frame.kind.is_call() && !frame.code.is_empty());
        let called = BTreeSet::from_iter(called.map(|frame| {
            (
                frame.delegate.unwrap_or(frame.to),
                &frame.code,
                frame.storage_address,
            )
        }));
        let codes = Vec::from_iter(BTreeSet::from_iter(
            called.iter().map(|&(address, code, _)| (address, code)),
        ));
        let mut decoder = Decoder::default();
        let mut unknown = Vec::new();
        let bytes = Vec::from_iter(codes.iter().map(|(_, code)| (*code).clone()));
        let found = if codes.is_empty() {
            Ok(Vec::new())
        } else {
            artifacts_of(&bytes, Path::new(""), artifacts)
        };
        for (&(address, code), path) in codes.iter().zip(found.map_err(Problem::usage)?) {
            let new = patch
                .codes()
                .find(|(own, _)| *own == address)
                .map(|(_, new)| new.interface.clone());
            match new.or_else(|| Interface::load(&path?).ok()) {
                Some(own) => decoder.add_code(address, code, own),
                None => unknown.push((address, code)),
            }
        }
        if let Some((provider, chain_id)) = self.explorer.zip(chain_id) {
            if unknown.len() > MAX_ABIS {
                return Err(Problem::usage(format!(
                    "these traces call {} contracts, and at most {MAX_ABIS} ABIs are fetched; narrow the range",
                    unknown.len()
                )));
            }
            let explorer = connection.abi_service(provider);
            let fetch = |&(address, _): &(Address, _)| explorer.interface(chain_id, address);
            let fetched = stream::iter(&unknown)
                .map(fetch)
                .buffered(3)
                .try_collect::<Vec<_>>()
                .await;
            for (&(address, code), interface) in
                unknown.iter().zip(fetched.map_err(Problem::incomplete)?)
            {
                interface
                    .into_iter()
                    .for_each(|own| decoder.add_code(address, code, own));
            }
        }
        for (owner, own) in abis {
            decoder.add(*owner, &own.abi);
            // A given ABI's layout and name apply to code that has all its functions, and that
            // nothing else has identified.
            let is_its_own = |(address, code, storage): &&(Address, &Bytes, Address)| {
                let code = Bytecode::new(vec![(*code).clone()]);
                let functions = || own.abi.functions();
                owner.map_or(2 * functions().count() > code.selectors().len(), |owner| {
                    [address, storage].contains(&&owner)
                }) && functions().all(|function| code.selectors().contains(&function.selector()))
            };
            for (address, code, _) in Vec::from_iter(
                called
                    .iter()
                    .filter(|(_, code, _)| decoder.code(code).is_none())
                    .filter(is_its_own),
            ) {
                decoder.add_code(*address, code, own.clone());
            }
        }
        // ERC-721's events have ERC-20's topics, and only the code tells them apart.
        unknown
            .iter()
            .for_each(|(_, code)| decoder.fill_in(&Bytecode::new(vec![(*code).clone()]).abi()));
        decoder.fill_in(well_known());
        Ok(decoder)
    }
}

/// A trace's lines, under their headings.
pub(crate) fn trace_text_lines(
    TraceText {
        calls,
        gains,
        storage,
        contracts,
    }: TraceText,
) -> Vec<String> {
    let sections = [
        ("Calls:", draw_tree(&calls)),
        ("Gains and losses:", gains),
        ("Storage:", storage),
        ("Contracts:", contracts),
    ];
    let section = |(heading, lines): (&str, Vec<String>)| {
        [heading.to_owned()]
            .into_iter()
            .chain(lines.into_iter().map(|line| format!("  {line}")))
    };
    sections
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .flat_map(section)
        .collect()
}
