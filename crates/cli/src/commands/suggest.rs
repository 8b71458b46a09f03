//! `chaintape suggest`, which learns checks from a contract's history.

use std::path::{Path, PathBuf};

use chaintape_backtest::{Conclusion, Job, Suggestions};
use chaintape_core::{
    fs::{read_text, write_atomically},
    text::{count, printable},
};
use chaintape_report::{is_unedited, suggestions_file};
use chaintape_runner::{Completeness, SuggestSettings};

use super::{
    cost::{announce, note_calls},
    coverage::{Document, advise},
    trace::ExplorerArgs,
};
use crate::{
    args::{SourceArgs, file},
    common::Common,
    exit::{Exit, Problem},
    terminal::{BlockBar, note, output, output_json},
};

/// Learn checks from what has always been true of a contract
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape suggest --target $VAULT --last 90d --out checks.yaml"
)]
pub(crate) struct Args {
    #[command(flatten)]
    settings: SuggestSettings,
    /// Write the checks to this file, in place of printing them
    #[arg(long, value_name = "FILE", value_parser = new_or_suggested)]
    out: Option<PathBuf>,
    #[command(flatten)]
    explorer: ExplorerArgs,
    #[command(flatten)]
    source: SourceArgs,
}

fn new_or_suggested(text: &str) -> Result<PathBuf, String> {
    match file(text)? {
        path if path
            .extension()
            .is_some_and(|own| own.eq_ignore_ascii_case("json")) =>
        {
            Err("the file is YAML, so end its name in .yaml; --json prints JSON".into())
        }
        path if path.exists()
            && !read_text(&path).is_ok_and(|text| text.trim().is_empty() || is_unedited(&text)) =>
        {
            Err("this file is of another kind, or has been edited; give a new name".into())
        }
        path => Ok(path),
    }
}

fn summary(found: &Suggestions) -> String {
    let all = count(found.transactions, "transaction");
    let held_out = found.held_out_transactions;
    match found.conclusion() {
        Conclusion::Holds => format!(
            "Suggested {} from {all}, and left out {} that failed on the last {held_out}. Each is a hypothesis about honest history: read them, and delete what you do not mean.",
            count(found.checks.len(), "check"),
            found.left_out.len()
        ),
        Conclusion::NothingChecked => {
            format!(
                "Nothing is suggested, as no rule has enough samples in {all}, and it takes at least 30; check the address, or give a longer range."
            )
        }
        _ => {
            format!(
                "Nothing is suggested, as the run is incomplete: {}",
                found.trouble.as_deref().unwrap_or_default()
            )
        }
    }
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    args.settings.range().map_err(Problem::usage)?;
    let connection = args
        .source
        .open(&args.explorer.source(&args.source, common)?)
        .await?;
    let lookup = args.explorer.lookup(&connection);
    let mut miner = args.settings.miner(Path::new(""), &lookup).await?;
    miner.config.options.threads = common.jobs;
    announce(&lookup.history, Job::Backtest(&miner.config), common).await;
    let found = {
        let bar = BlockBar::new(common);
        miner
            .suggest(lookup.history.clone(), &|progress| bar.show(progress))
            .await
            .map_err(Problem::usage)?
    };
    let conclusion = found.conclusion();
    let has_missed = connection.miss().is_some() && found.trouble.is_some();
    let recording = connection.close(Completeness::of_replay(
        &found.coverage,
        found.trouble.is_none(),
        conclusion,
    ));
    let has_checks = conclusion == Conclusion::Holds;
    let write = |out: &mut dyn std::io::Write| out.write_all(suggestions_file(&found).as_bytes());
    let written = args
        .out
        .as_ref()
        .filter(|_| has_checks)
        .map_or(Ok(()), |path| {
            write_atomically(path, write).map_err(Problem::incomplete)
        });
    let printed = match args.out {
        _ if common.json => output_json(&Document::new(conclusion, &found)),
        None if has_checks => output(write),
        _ => Ok(()),
    };
    note_calls(&lookup.history, common);
    advise(
        &found.coverage,
        has_missed,
        recording.as_ref().ok().and_then(Option::as_ref),
        common,
    );
    note(printable(&summary(&found)));
    Ok(Exit::from(conclusion).after_all([
        written,
        printed,
        recording.map(drop).map_err(Problem::incomplete),
    ]))
}
