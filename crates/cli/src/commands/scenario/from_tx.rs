//! `chaintape scenario --from-tx`, which writes the scenario that reproduces a transaction.

use std::path::Path;

use alloy_primitives::B256;
use chaintape_checks::{ChecksFile, NamedContract};
use chaintape_contracts::{load_abis, locate_artifact};
use chaintape_core::{
    fs::{folder_of, write_atomically},
    text::{split_call, split_list},
};
use chaintape_document::Node;
use chaintape_runner::Completeness;
use chaintape_scenario::{BrokenChecks, from_failure, from_transaction};
use serde_json::json;

use super::Args;
use crate::{
    commands::coverage::note_recording,
    common::Common,
    exit::{Exit, Problem},
    terminal::{note, output, output_json},
};

impl Args {
    /// Returns `path` relative to the folder of the new scenario.
    fn as_named(&self, path: &Path) -> Result<String, Problem> {
        let whole = |path: &Path| {
            path.canonicalize()
                .map_err(|error| Problem::usage(format!("cannot read {}: {error}", path.display())))
        };
        let path = whole(path)?;
        let folder = whole(&folder_of(self.out.as_deref().unwrap_or(Path::new("x"))).join("."))?;
        let shared = folder
            .ancestors()
            .enumerate()
            .find_map(|(up, above)| Some((up, path.strip_prefix(above).ok()?)));
        Ok(shared
            .map_or(path.clone(), |(up, rest)| {
                Path::new(&"../".repeat(up)).join(rest)
            })
            .to_string_lossy()
            .into())
    }

    fn artifact(&self, name: &str, folder: &Path) -> Result<String, Problem> {
        self.as_named(&locate_artifact(name, folder, None).map_err(Problem::usage)?)
    }

    fn broken_checks(&self) -> Result<Option<BrokenChecks>, Problem> {
        if self.check.is_empty() && self.checks.is_empty() && self.assertion.is_empty() {
            return self.target.map_or(Ok(None), |_| {
                Err(Problem::usage(
                    "--target goes with --check, --checks or --assertion",
                ))
            });
        }
        let mut broken = BrokenChecks {
            target: self.target,
            checks: self.check.clone(),
            ..BrokenChecks::default()
        };
        broken.abis = self
            .abi
            .iter()
            .map(|name| self.artifact(name, Path::new("")))
            .collect::<Result<_, _>>()?;
        for path in &self.checks {
            broken.files.push(self.as_named(path)?);
            for NamedContract {
                name,
                address,
                abis,
            } in ChecksFile::load(path).map_err(Problem::usage)?.contracts
            {
                let text = |node: &Node| node.text().map(String::from).map_err(Problem::usage);
                let abis = abis
                    .iter()
                    .map(|abi| self.artifact(&text(abi)?, folder_of(path)));
                broken.contracts.push((
                    text(&name)?,
                    text(&address)?,
                    abis.collect::<Result<_, _>>()?,
                ));
            }
        }
        for (name, arguments) in self.assertion.iter().map(|text| split_call(text)) {
            let arguments = arguments
                .iter()
                .flat_map(|whole| split_list(&whole[1..whole.len() - 1]));
            broken.assertions.push((
                self.artifact(name, Path::new(""))?,
                arguments.map(String::from).collect(),
            ));
        }
        Ok(Some(broken))
    }
}

pub(super) async fn reproduce(hash: B256, args: &Args, common: &Common) -> Result<Exit, Problem> {
    if args.out.as_ref().is_some_and(|path| {
        path.extension()
            .is_none_or(|ending| ending != "yaml" && ending != "yml")
    }) {
        return Err(Problem::usage("the scenario is written as YAML")
            .with_help("end the name of --out with .yaml"));
    } else if let Some(path) = args.out.as_ref().filter(|path| path.exists()) {
        return Err(
            Problem::usage(format!("{} exists", path.display())).with_help("give --out a new name")
        );
    }
    let abis: Vec<_> = load_abis(&args.abi, Path::new(""), None)
        .map_err(Problem::usage)?
        .into_iter()
        .map(|(_, own)| own.abi)
        .collect();
    let broken = args.broken_checks()?;
    let connection = args.source.open(&args.source.source()?).await?;
    let path = args.out.as_deref().unwrap_or(Path::new("scenario.yaml"));
    let text = match &broken {
        Some(broken) => from_failure(connection.history(), hash, broken, args.hardfork, path).await,
        None => from_transaction(connection.history(), hash, &abis, args.hardfork)
            .await
            .map(Some),
    };
    note_recording(
        connection
            .close(Completeness::whole_if(text.is_ok()))
            .map_err(Problem::incomplete)?
            .as_ref(),
        common,
    );
    let text =
        text.map_err(|reason| Problem::incomplete(format!("cannot reproduce {hash}: {reason}")))?;
    let holds = || Problem {
        exit: Exit::NothingChecked,
        ..Problem::usage(format!("none of these checks fails on {hash}"))
    };
    let text = text.ok_or_else(holds)?;
    if let Some(path) = &args.out {
        write_atomically(path, |out| out.write_all(text.as_bytes()))
            .map_err(Problem::incomplete)?;
    }
    match (common.json, &args.out) {
        (true, _) => output_json(&json!({ "version": 1, "scenario": text }))?,
        (false, None) => output(|out| out.write_all(text.as_bytes()))?,
        (false, Some(path)) if broken.is_some() => note(format_args!(
            "wrote {}, which fails until --override mends it",
            path.display()
        )),
        (false, Some(path)) => note(format_args!("wrote {}, which passes", path.display())),
    }
    Ok(Exit::Success)
}
