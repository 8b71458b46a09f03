//! `chaintape fork`, which runs a local fork behind a proxy that can record it.

use std::{ffi::OsString, path::PathBuf};

use alloy_primitives::{U256, utils::parse_units};
use chaintape_core::{Chain, ForkError};
use chaintape_fetchers::Provider;
use chaintape_runner::{Completeness, ForkSettings, Recording};
use chaintape_vcr::VcrProxy;

use super::coverage::note_recording;
use crate::{
    args::{HOW_TO_RECORD, SourceArgs, number},
    child::{Served, Signals, serve},
    common::Common,
    exit::{Exit, Problem},
    project::{has_configuration, load_suite},
};

/// Run a local fork of a chain. The node never sees the upstream's key, and can be recorded
#[derive(clap::Args)]
#[command(
    mut_arg("genesis", |flag| flag.hide(true)),
    after_help = "Example:\n  chaintape fork ethereum --block 19932148 --mode record --cassette fork.vcr.json -- npm test"
)]
pub(crate) struct Args {
    /// ethereum (on Anvil), solana (on Surfpool), or sui or tron (on the configuration's command)
    chain: Chain,
    /// The block to fork at [default: the newest]
    #[arg(long, value_name = "N", value_parser = number)]
    block: Option<u64>,
    /// Add to an account's balance: wei or lamports, or such as '1.5 ether' or '2 sol'; repeatable
    #[arg(long, value_name = "ADDR=AMOUNT", value_parser = funding)]
    fund: Vec<(String, U256)>,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The node's program, if it is not on PATH
    #[arg(long, value_name = "FILE", help_heading = "Source")]
    program: Option<PathBuf>,
    /// Run this with RPC_URL and ETH_RPC_URL set, and {rpc_url} replaced [default: print the URL, and serve until a signal]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    source: SourceArgs,
}

fn funding(text: &str) -> Result<(String, U256), String> {
    let (address, amount) = text.split_once('=').ok_or("expected ADDR=AMOUNT")?;
    let units = [("ether", 18u8), ("gwei", 9), ("sol", 9), ("", 0)];
    let (digits, decimals) = units
        .into_iter()
        .find_map(|(unit, decimals)| Some((amount.strip_suffix(unit)?.trim(), decimals)))
        .unwrap_or_default();
    let is_exact = digits
        .split_once('.')
        .is_none_or(|(_, fraction)| fraction.len() <= decimals.into())
        && digits.starts_with(|c: char| c.is_ascii_digit());
    let amount = parse_units(digits, decimals)
        .ok()
        .filter(|_| is_exact)
        .ok_or("expected an amount such as 1000, '1.5 ether' or '2 sol'")?;
    Ok((address.into(), amount.into()))
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let configured = if has_configuration(common) {
        load_suite(common)?.forks.remove(&args.chain)
    } else {
        None
    };
    let (mut settings, upstream): (ForkSettings, _) = configured.unwrap_or_default();
    settings.block = args.block.or(settings.block);
    settings.port = args.port.filter(|&port| port != 0);
    if let Some(program) = &args.program {
        settings.program = Some(if program.components().count() > 1 {
            std::path::absolute(program).map_err(Problem::usage)?
        } else {
            program.clone()
        });
    }
    let source = match upstream.url.is_some() && !args.source.has_url() {
        true => args.source.source_from(&upstream)?,
        false => args.source.source_at(Provider::Rpc, args.chain, None)?,
    };
    let connection = args.source.open(&source).await?;
    let mut signals = Signals::catch()?;
    let proxy = VcrProxy::serve(connection.watched(), 0)
        .await
        .map_err(Problem::incomplete)?;

    let problem = |error: ForkError| {
        if let ForkError::Unsupported(_) = error {
            Problem::usage(error)
        } else {
            Problem::incomplete(error)
        }
    };
    let served = async {
        let mut fork = tokio::select! {
            fork = settings.start(args.chain, proxy.url()) => fork.map_err(problem)?,
            _ = signals.next() => return Err(Problem::incomplete("interrupted before the fork was ready")),
        };
        for (address, amount) in &args.fund {
            fork.fund_account(address, *amount).await.map_err(problem)?;
        }
        let code = tokio::select! {
            code = serve(fork.rpc_url(), chaintape_runner::client_environment(fork.rpc_url()), &args.command, &mut signals, common) => code,
            error = fork.died() => Err(problem(error)),
        };
        fork.stop().await;
        code
    };
    let served = served.await;
    let vcr = proxy.stop().await;
    let unanswered = vcr.check().err().map(|error| {
        let problem = Problem::incomplete(error);
        if vcr.player().is_some() {
            problem.with_help(HOW_TO_RECORD)
        } else {
            problem
        }
        .report()
    });
    let has_succeeded = matches!(served, Ok(None | Some(0))) && unanswered.is_none();
    let recording = connection
        .close(Completeness::whole_if(has_succeeded))
        .map_err(Problem::incomplete)?;
    note_recording(recording.as_ref(), common);
    Served {
        command_exit_code: served.as_ref().ok().copied().flatten(),
        unanswered: vcr.failed_requests(),
        requests_written: if let Some(Recording::Written { requests, .. }) = recording {
            Some(requests)
        } else {
            None
        },
    }
    .print(common)?;
    Ok(match served? {
        None | Some(0) => unanswered.unwrap_or(Exit::Success),
        Some(code) => Exit::Child(code),
    })
}
