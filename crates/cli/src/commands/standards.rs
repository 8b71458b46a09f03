//! `chaintape standards`, which lists and prints the files of standard checks.

use chaintape_checks::Standard;
use chaintape_core::text::choose;
use serde_json::json;

use crate::{
    common::Common,
    exit::{Exit, Problem},
    terminal::{output, output_versioned},
};

/// List the standard checks' files, or print one to edit
#[derive(clap::Args)]
#[command(after_help = "Example:\n  chaintape standards erc4626 > vault.yaml")]
pub(crate) struct Args {
    /// The file to print
    name: Option<String>,
}

pub(crate) fn run(args: &Args, common: &Common) -> Result<Exit, Problem> {
    let named: Vec<_> = Standard::ALL.iter().map(|own| (own.name, own)).collect();
    let chosen = args
        .name
        .as_ref()
        .map(|name| choose("standard", name, &named))
        .transpose()
        .map_err(Problem::usage)?;
    let shown = chosen.map_or(Standard::ALL, std::slice::from_ref);
    let printed = match chosen {
        _ if common.json => {
            let all: Vec<_> = shown
                .iter()
                .map(|own| json!({ "name": own.name, "title": own.title, "text": own.text }))
                .collect();
            output_versioned(&json!({ "standards": all }))
        }
        Some(standard) => output(|out| out.write_all(standard.text.as_bytes())),
        None => output(|out| {
            shown
                .iter()
                .try_for_each(|own| writeln!(out, "{:<16}{}", own.name, own.title))
        }),
    };
    printed.map(|()| Exit::Success)
}
