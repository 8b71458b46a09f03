//! `chaintape repro`, which writes a past transaction as a Foundry test.

use std::path::{Path, PathBuf};

use alloy_primitives::B256;
use chaintape_backtest::{Conclusion, ReplayOptions, ReproError, repro};
use chaintape_contracts::{FoundryProject, Library};
use chaintape_core::{
    fs::{read_text, write_atomically},
    text::printable,
};
use chaintape_evm::Hardfork;
use chaintape_report::{FoundryTest, is_unedited};
use chaintape_runner::{Completeness, load_patch};
use serde_json::json;

use super::coverage::{Document, note_miss, note_recording};
use crate::{
    args::SourceArgs,
    common::Common,
    exit::{Exit, Problem},
    terminal::{note, output, output_json, shell_line},
};

/// Write a Foundry test that fails for as long as a past transaction succeeds
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape repro --tx $THEFT --out test/repro --override $VAULT=Vault && forge test"
)]
pub(crate) struct Args {
    /// The transaction
    #[arg(long, value_name = "HASH")]
    tx: B256,
    /// The folder for the test and its state
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Let the test put the project's current build of this contract at that address; repeatable.
    /// For code with immutables, add the constructor's arguments: ADDR='Name(1, 0x...)'
    #[arg(long = "override", value_name = "ADDR=NAME")]
    overrides: Vec<String>,
    /// Where compiled contracts are; by default the `out` of the nearest foundry.toml
    #[arg(long, value_name = "DIR", help_heading = "Patches")]
    artifacts: Option<PathBuf>,
    /// A library on the chain that an override links, as in foundry.toml; repeatable
    #[arg(
        long,
        value_name = "FILE:NAME:ADDR",
        value_delimiter = ',',
        help_heading = "Patches"
    )]
    libraries: Vec<Library>,
    /// Run its block under this hard fork, in place of the chain's schedule
    #[arg(long, value_name = "NAME", help_heading = "Chain")]
    hardfork: Option<Hardfork>,
    #[command(flatten)]
    source: SourceArgs,
}

/// Writes the files, and returns their paths. A file that the user has edited is kept.
fn write_files(
    folder: &Path,
    FoundryTest { test, support, .. }: &FoundryTest,
    is_in_a_project: bool,
) -> Result<Vec<PathBuf>, Problem> {
    let existing = |name: &str| {
        Some(folder.join(name))
            .filter(|path| path.exists())
            .map(|path| read_text(&path).unwrap_or_default())
    };
    if let Some((name, _)) = support.iter().find(|(name, _)| {
        existing(name).is_some_and(|text| !text.contains("Written by `chaintape repro`"))
    }) {
        return Err(Problem::usage(format!(
            "{} is a file of another kind; give a new folder",
            folder.join(name).display()
        )));
    }
    let is_edited = existing(&test.0).is_some_and(|text| !is_unedited(&text));
    if is_edited {
        note(format_args!(
            "{} has been edited, so only its state is written again",
            folder.join(&test.0).display()
        ));
    }
    let project = (
        "foundry.toml".to_owned(),
        "[profile.default]\ntest = \".\"\n".to_owned(),
    );
    let files = support
        .iter()
        .chain((!is_edited).then_some(test))
        .chain((!is_in_a_project).then_some(&project));
    let write = |(name, text): &(String, String)| {
        let path = folder.join(name);
        write_atomically(&path, |out| out.write_all(text.as_bytes()))
            .map(|()| path)
            .map_err(Problem::incomplete)
    };
    files.map(write).collect()
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let patch = load_patch(
        &args.overrides,
        Path::new(""),
        args.artifacts.as_deref(),
        &args.libraries,
    )
    .map_err(Problem::usage)?;
    let nearest = args
        .out
        .ancestors()
        .find(|folder| folder.is_dir())
        .unwrap_or(Path::new(""));
    let root_of = |folder| {
        FoundryProject::find(folder)
            .map(|own| own.map(|own| own.root))
            .map_err(Problem::usage)
    };
    let root = root_of(nearest)?;
    let own_root = root_of(Path::new(""))?;
    let options = ReplayOptions {
        threads: common.jobs,
        hardfork: args.hardfork,
        ..ReplayOptions::default()
    };
    let connection = args
        .source
        .open(&args.source.cached_source(common)?)
        .await?;
    let saved = repro(connection.history(), args.tx, patch.clone(), &options).await;
    note_miss(saved.is_err() && connection.miss().is_some());
    let recording = connection
        .close(Completeness::whole_if(saved.is_ok()))
        .map_err(Problem::incomplete)?;
    note_recording(recording.as_ref(), common);
    let saved = saved.map_err(|error| match error {
        ReproError::Incomplete(reason) => Problem::incomplete(printable(&reason)),
        mistake => Problem::usage(mistake),
    })?;
    let test = FoundryTest::new(&saved, &patch).map_err(Problem::usage)?;
    let files = write_files(&args.out, &test, root.is_some())?;
    if common.json {
        output_json(&Document::new(
            Conclusion::Holds,
            &json!({ "contract": test.name, "files": files }),
        ))?;
    } else {
        let elsewhere = (root.is_none() || root != own_root).then(|| root.unwrap_or(args.out));
        let root = elsewhere
            .map(|root| format!(" {}", shell_line(&["--root", &root.to_string_lossy()])))
            .unwrap_or_default();
        output(|out| {
            files
                .iter()
                .try_for_each(|path| writeln!(out, "wrote {}", path.display()))?;
            writeln!(
                out,
                "Run it with: forge test --match-contract {}{root}",
                test.name
            )
        })?;
    }
    Ok(Exit::Success)
}
