use std::path::{Path, PathBuf};

use chaintape_backtest::{Conclusion, Job, Suggestions};
use chaintape_core::text::count;
use chaintape_report::{SUGGESTIONS_HEADING, write_suggestions};
use chaintape_runner::{Completeness, SuggestSettings};

use super::{
    cost::{announce, note_calls},
    coverage::{Document, advise},
    outputs::Kind,
    trace::ExplorerArgs,
};
use crate::{
    args::{SourceArgs, file, open},
    common::Common,
    exit::{Exit, Problem},
    terminal::{BlockBar, note, output, output_json},
};

const SUGGESTIONS: Kind = Kind(&[SUGGESTIONS_HEADING]);

/// Learn checks from what has always been true of a contract
#[derive(clap::Args)]
#[command(after_help = "Example:\n  chaintape suggest --target $VAULT --last 90d --out checks.yaml")]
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
        path if path.extension().is_some_and(|own| own.eq_ignore_ascii_case("json")) => {
            Err("the file is YAML, so end its name in .yaml; --json prints JSON".into())
        }
        path => SUGGESTIONS.check(&path).map(|()| path),
    }
}

fn summary(found: &Suggestions) -> String {
    let (all, held_out) = (count(found.transactions, "transaction"), found.held_out_transactions);
    match found.conclusion() {
        Conclusion::Holds => format!(
            "Suggested {} from {all}, and left out {} that failed on the last {held_out}. Each is a hypothesis about honest history: read them, and delete what you do not mean.",
            count(found.checks.len(), "check"),
            found.left_out.len()
        ),
        Conclusion::NothingChecked => {
            format!(
                "Nothing is suggested, as no rule has enough samples in {all}; check the address, or give a longer range."
            )
        }
        _ => {
            format!("Nothing is suggested, as the run is incomplete: {}", found.trouble.as_deref().unwrap_or_default())
        }
    }
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    args.settings.range().map_err(Problem::usage)?;
    let connection = open(&args.explorer.source(&args.source, common)?).await?;
    let lookup = args.explorer.lookup(&connection);
    let mut miner = args.settings.miner(Path::new(""), &lookup).await?;
    miner.config.options.threads = common.jobs;
    announce(&lookup.history, Job::Backtest(&miner.config), common).await;
    let found = {
        let bar = BlockBar::new(common);
        miner.suggest(lookup.history.clone(), &|progress| bar.show(progress)).await.map_err(Problem::usage)?
    };
    let (conclusion, has_missed) = (found.conclusion(), connection.miss().is_some() && found.trouble.is_some());
    let recording = connection.close(Completeness::of_replay(&found.coverage, found.trouble.is_none(), conclusion));
    let has_checks = conclusion == Conclusion::Holds;
    let unwritten = SUGGESTIONS.write(args.out.as_deref().filter(|_| has_checks), |out| write_suggestions(out, &found));
    let printed = match args.out {
        _ if common.json => output_json(&Document::new(conclusion, &found)),
        None if has_checks => output(|out| write_suggestions(out, &found)),
        _ => Ok(()),
    };
    note_calls(&lookup.history, common);
    advise(&found.coverage, has_missed, recording.as_ref().ok().and_then(Option::as_ref), common);
    note(chaintape_core::text::printable(&summary(&found)));
    Ok(Exit::from(conclusion).after(unwritten).after_all([printed, recording.map(drop).map_err(Problem::incomplete)]))
}
