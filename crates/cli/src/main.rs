//! The `chaintape` command. Only this crate prints, colours and picks exit codes.

mod args;
mod child;
mod commands;
mod common;
mod exit;
mod help;
mod project;
mod terminal;

use std::{env, process::ExitCode};

use chaintape_core::Endpoint;
use chaintape_store::Store;
use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ErrorKind},
};

use crate::{
    common::Common,
    exit::{Exit, Problem},
};

const EXAMPLES: &str = "Examples:\n  chaintape init && chaintape test\n  chaintape backtest --help";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Test blockchain software against real chain history: record once, replay anywhere, offline.
#[derive(Parser)]
#[command(name = "chaintape", version, after_help = format!("{EXAMPLES}\n\n{}", exit::HELP), max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    Init(commands::init::Args),
    Test(commands::test::Args),
    Backtest(Box<commands::backtest::Args>),
    Repro(commands::repro::Args),
    Suggest(commands::suggest::Args),
    Standards(commands::standards::Args),
    Replay(commands::replay::Args),
    #[command(
        subcommand,
        after_help = "Example:\n  chaintape vcr replay --cassette fork.vcr.json -- forge test"
    )]
    Vcr(commands::vcr::Command),
    Fetch(commands::fetch::Args),
    Fork(commands::fork::Args),
    Scenario(commands::scenario::Args),
    #[command(
        subcommand,
        after_help = "Example:\n  chaintape protocol range integration_test.tycho.yaml"
    )]
    Protocol(commands::protocol::Command),
    Report(commands::report::Args),
    Owners(commands::owners::Args),
    Records(commands::records::Args),
    Cache(commands::cache::Args),
    Completions(commands::completions::Args),
}

/// Returns the definition of every command, with its flags in the order of its help.
fn command_line() -> clap::Command {
    help::arrange(Cli::command())
}

fn parse() -> Result<Cli, clap::Error> {
    Cli::from_arg_matches(&command_line().try_get_matches()?)
}

fn main() -> ExitCode {
    chaintape_runner::load_dotenv();
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => return report_usage(&error).into(),
    };
    terminal::start_logging(&cli.common);
    let is_json = cli.common.json;
    // The EVM's frames are on the heap, but a call tree is written out recursively.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(8 << 20)
        .build();
    let outcome = runtime.map_err(Problem::incomplete).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // Shutting the threads down would take a twentieth of a short run.
        std::mem::forget(runtime);
        outcome
    });
    outcome
        .unwrap_or_else(|problem| problem.report_as_result(is_json))
        .into()
}

async fn run(Cli { command, common }: Cli) -> Result<Exit, Problem> {
    common
        .db_url()
        .map(Store::validate)
        .transpose()
        .map_err(Problem::usage)?;
    match command {
        Command::Init(args) => commands::init::run(&args, &common),
        Command::Completions(args) => commands::completions::run(&args, command_line()),
        Command::Test(args) => commands::test::run(args, &common).await,
        Command::Fetch(args) => commands::fetch::run(args, &common).await,
        Command::Fork(args) => commands::fork::run(args, &common).await,
        Command::Scenario(args) => commands::scenario::run(args, &common).await,
        Command::Protocol(command) => commands::protocol::run(command, &common).await,
        Command::Report(args) => commands::report::run(args, &common).await,
        Command::Owners(args) => commands::owners::run(args, &common),
        Command::Records(args) => commands::records::run(args, &common).await,
        Command::Cache(args) => commands::cache::run(args, &common).await,
        Command::Backtest(args) => commands::backtest::run(*args, &common).await,
        Command::Repro(args) => commands::repro::run(args, &common).await,
        Command::Suggest(args) => commands::suggest::run(args, &common).await,
        Command::Standards(args) => commands::standards::run(&args, &common),
        Command::Vcr(command) => commands::vcr::run(command, &common).await,
        Command::Replay(args) => commands::replay::run(args, &common).await,
    }
}

/// Prints a usage error. clap quotes unexpected arguments, so URLs are scrubbed of their API keys
/// first.
fn report_usage(error: &clap::Error) -> Exit {
    let text = error.to_string();
    let arguments = env::args_os().filter_map(|argument| argument.into_string().ok());
    let urls = arguments.filter_map(|argument| {
        Some(
            argument[["http", "postgres", "ws://", "wss://"]
                .iter()
                .find_map(|start| argument.find(start))?..]
                .to_owned(),
        )
    });
    let scrubbed = urls.fold(text.clone(), |text, url| match url.parse::<Endpoint>() {
        Ok(endpoint) => text.replace(&url, &endpoint.to_string()),
        Err(_) if url.contains("://") => text.replace(&url, "[a URL]"),
        Err(_) => text,
    });
    // After `--header`, a stray word is probably the secret value of an unquoted header.
    let stray = error
        .get(ContextKind::InvalidArg)
        .map(ToString::to_string)
        .filter(|stray| {
            error.kind() == ErrorKind::UnknownArgument
                && !stray.starts_with('-')
                && env::args_os().any(|argument| argument == "--header")
        });
    let scrubbed = stray.map_or(scrubbed.clone(), |stray| {
        scrubbed.replace(&format!("'{stray}'"), "after --header")
    });
    if scrubbed == text {
        let _ = error.print();
    } else {
        terminal::note(scrubbed.trim_end());
    }
    if error.use_stderr() {
        Exit::Usage
    } else {
        Exit::Success
    }
}
