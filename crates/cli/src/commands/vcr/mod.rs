//! `chaintape vcr`, whose subcommands record, replay and inspect cassettes.

mod check;
mod serve;
mod show;

use clap::Subcommand;

use crate::{
    common::Common,
    exit::{Exit, Problem},
};

/// Record any client's chain traffic, and replay it offline
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Record what passes between a client and a service
    #[command(
        after_help = "Example:\n  chaintape vcr record --cassette fork.vcr.json -- forge test"
    )]
    Record(serve::RecordArgs),
    /// Answer a client from a cassette, with no connection
    #[command(
        after_help = "Example:\n  chaintape vcr replay --cassette fork.vcr.json -- forge test"
    )]
    Replay(serve::ServeArgs),
    /// Replay, then drop from the cassette what the client did not use
    #[command(
        after_help = "Example:\n  chaintape vcr prune --cassette fork.vcr.json -- forge test"
    )]
    Prune(serve::ServeArgs),
    Show(show::Args),
    Check(check::Args),
}

pub(crate) async fn run(command: Command, common: &Common) -> Result<Exit, Problem> {
    match command {
        Command::Record(args) => serve::record(args, common).await,
        Command::Replay(args) => serve::replay(args, common).await,
        Command::Prune(args) => serve::prune(args, common).await,
        Command::Show(args) => show::run(args, common),
        Command::Check(args) => check::run(args, common).await,
    }
}
