//! `chaintape fetch`, which fetches raw transactions, or a contract's ABI.

use std::io::{self, Write};

use alloy_primitives::Address;
use chaintape_core::{
    Chain, FetchError, FetchedTransaction, RawJson, TransportError, parse_address, text::printable,
};
use chaintape_fetchers::{Provider, latest_diverse};
use chaintape_runner::{Completeness, MAX_TRANSACTIONS};
use clap::ArgGroup;
use serde_json::json;

use super::coverage::note_recording;
use crate::{
    args::{HOW_TO_RECORD, SourceArgs, number},
    common::Common,
    exit::{Exit, Problem},
    terminal::{note, output, output_json},
};

/// Fetch real transactions, with their raw bytes proven against their ids
#[derive(clap::Args)]
#[command(
    mut_arg("genesis", |flag| flag.hide(true)),
    group = ArgGroup::new("what").required(true),
    after_help = "Example:\n  chaintape fetch solana --address JUP6LkbZbjS1jKKwapdHNy74zcZ3tLUZoi5QNyVTaV4 --limit 5 --json"
)]
pub(crate) struct Args {
    /// ethereum (for any EVM chain), solana, sui or tron
    chain: Chain,
    /// The newest transactions of this account, contract or program; for Sui, 0xPACKAGE, perhaps with ::module and ::function
    #[arg(long, value_name = "ADDR", group = "what")]
    address: Option<String>,
    /// The transaction with this id; repeatable
    #[arg(long, value_name = "ID", group = "what")]
    tx: Vec<String>,
    /// Instead, print this contract's ABI from the explorer
    #[arg(long, value_name = "ADDR", group = "what", value_parser = parse_address, help_heading = "Provider")]
    abi_of: Option<Address>,
    /// How many transactions to fetch
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=MAX_TRANSACTIONS as i64))]
    limit: u16,
    /// Prefer different selectors, programs and versions to the very newest
    #[arg(long, requires = "address")]
    diverse: bool,
    /// rpc, etherscan, blockscout or helius; keys come from ETHERSCAN_API_KEY and the like
    #[arg(long, value_name = "NAME", default_value = "rpc")]
    provider: Provider,
    /// The provider's URL, in place of its public one
    #[arg(long, value_name = "URL", help_heading = "Provider")]
    api_url: Option<String>,
    /// The EVM chain to ask an explorer about [default: 1], or that the node must be of
    #[arg(long, value_name = "ID", value_parser = number, help_heading = "Chain")]
    chain_id: Option<u64>,
    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let provider = if args.abi_of.is_some() && args.provider == Provider::Rpc {
        Provider::Etherscan
    } else {
        args.provider
    };
    provider.check(args.chain).map_err(Problem::usage)?;
    let connection = args
        .source
        .open(
            &args
                .source
                .source_at(provider, args.chain, args.api_url.as_deref())?,
        )
        .await?;
    if let Some(address) = args.abi_of {
        let abi = provider
            .explorer(connection.transport(), args.chain_id.unwrap_or(1))
            .abi(address)
            .await;
        note_recording(
            connection
                .close(Completeness::whole_if(abi.is_ok()))
                .map_err(Problem::incomplete)?
                .as_ref(),
            common,
        );
        let Some(abi) = abi.map_err(problem)? else {
            note("the explorer has no verified ABI for it");
            return Ok(Exit::NothingChecked);
        };
        return output_json(
            &abi.parse::<RawJson>()
                .map_err(|error| problem(FetchError::malformed(error)))?,
        )
        .map(|()| Exit::Success);
    }

    let fetcher = provider
        .fetcher(args.chain, args.chain_id, connection.transport())
        .map_err(Problem::usage)?;
    let fetched = match &args.address {
        Some(address) if args.diverse => {
            latest_diverse(&*fetcher, address, args.limit.into()).await
        }
        Some(address) => fetcher.latest(address, args.limit.into()).await,
        None => {
            futures::future::try_join_all(args.tx.iter().map(|id| fetcher.transaction(id))).await
        }
    };
    let is_empty = fetched.as_ref().is_ok_and(Vec::is_empty);
    let completeness = if is_empty {
        Completeness::Partial
    } else {
        Completeness::whole_if(fetched.is_ok())
    };
    let recording = connection
        .close(completeness)
        .map_err(Problem::incomplete)?;
    let transactions = fetched.as_deref().unwrap_or_default();
    if common.json {
        let error = fetched
            .as_ref()
            .err()
            .map(|error| json!({ "kind": error.kind(), "message": error.to_string() }));
        output_json(
            &json!({ "version": 1, "chain": args.chain, "transactions": transactions, "error": error }),
        )?;
    } else {
        output(|out| {
            transactions
                .iter()
                .try_for_each(|tx| write_transaction(out, tx))
        })?;
    }
    note_recording(recording.as_ref(), common);
    if fetched.map_err(problem)?.is_empty() {
        note("no transactions of the address were found");
        return Ok(Exit::NothingChecked);
    }
    Ok(Exit::Success)
}

fn problem(error: FetchError) -> Problem {
    match error {
        FetchError::Input { .. } | FetchError::UnknownId(_) => Problem::usage(error),
        FetchError::Transport(TransportError::Miss { .. }) => {
            Problem::incomplete(error).with_help(HOW_TO_RECORD)
        }
        _ => Problem::incomplete(error),
    }
}

fn write_transaction(out: &mut dyn Write, tx: &FetchedTransaction) -> io::Result<()> {
    let block = match tx.block {
        Some(block) => format!("block {block}"),
        // Tron's services give only what is in a block, but for old transactions not the block's number.
        None if tx.chain == Chain::Tron => "confirmed".into(),
        None => "pending".into(),
    };
    let time = tx
        .time
        .and_then(|time| jiff::Timestamp::from_second(time).ok())
        .map(|time| format!(", {time}"))
        .unwrap_or_default();
    let line = format!(
        "{block}{time}, {}, {}",
        json!(tx.status).as_str().unwrap_or_default(),
        [&[tx.version.clone()][..], &tx.calls].concat().join(" ")
    );
    writeln!(
        out,
        "{}\n    {}\n    {}",
        printable(&tx.id),
        printable(&line),
        tx.raw_text()
    )
}
