use std::{collections::BTreeMap, path::PathBuf};

use chaintape_core::{
    RawJson,
    text::{count, printable, shorten},
};
use chaintape_vcr::{Cassette, Request};
use serde::Serialize;

use crate::{
    args::Common,
    exit::{Exit, Problem},
    terminal::{output, output_versioned},
};

/// Summarise a cassette, or search it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape vcr show --cassette fork.vcr.json --method eth_getCode --search 0xc02aaa"
)]
pub(crate) struct Args {
    /// The cassette
    #[arg(long, value_name = "FILE", required_unless_present = "file", conflicts_with = "file")]
    cassette: Option<PathBuf>,
    /// The same as --cassette
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// List the interactions whose request or response holds this text, in any letter case; -v shows them in full
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// List the interactions of this JSON-RPC method
    #[arg(long, value_name = "NAME")]
    method: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    requests: usize,
    interactions: usize,
    first_recorded_at: Option<String>,
    last_recorded_at: Option<String>,
    methods: BTreeMap<String, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    matches: Option<Vec<Match>>,
}

#[derive(Serialize)]
struct Match {
    request: RawJson,
    response: RawJson,
    #[serde(skip)]
    in_words: String,
}

pub(super) fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let path = args.cassette.as_ref().or(args.file.as_ref()).ok_or_else(|| Problem::usage("give a cassette"))?;
    let cassette = Cassette::load(path)?;
    let requests: Vec<Request> = cassette.requests().and_then(Iterator::collect).map_err(Problem::incomplete)?;
    let dates = || requests.iter().flat_map(|request| cassette.recorded_at(request));
    let mut methods = BTreeMap::new();
    requests.iter().for_each(|request| *methods.entry(request.kind()).or_default() += 1);
    let is_search = args.search.is_some() || args.method.is_some();
    let summary = Summary {
        requests: requests.len(),
        interactions: dates().count(),
        first_recorded_at: dates().min().map(|date| date.to_string()),
        last_recorded_at: dates().max().map(|date| date.to_string()),
        methods,
        matches: is_search.then(|| search(&cassette, &requests, &args)).transpose().map_err(Problem::incomplete)?,
    };

    if common.json {
        output_versioned(&summary)?;
    } else if let Some(matches) = &summary.matches {
        output(|out| {
            for Match { request, response, in_words } in matches {
                let (request, limit) =
                    if common.verbose > 0 { (request.as_str(), usize::MAX) } else { (in_words.as_str(), 200) };
                writeln!(out, "{}\n    {}", printable(request), printable(&shorten(response.as_str(), limit)))?;
            }
            writeln!(out, "{} of {} match", matches.len(), count(summary.interactions, "interaction"))
        })?;
    } else {
        output(|out| {
            writeln!(
                out,
                "{}: {}, {}",
                path.display(),
                count(summary.requests, "request"),
                count(summary.interactions, "answer")
            )?;
            if let Some((first, last)) = summary.first_recorded_at.as_ref().zip(summary.last_recorded_at.as_ref()) {
                writeln!(out, "recorded from {first} to {last}")?;
            }
            summary.methods.iter().try_for_each(|(method, amount)| writeln!(out, "{amount:>9}  {}", printable(method)))
        })?;
    }
    Ok(if summary.matches.is_some_and(|matches| matches.is_empty()) { Exit::NothingChecked } else { Exit::Success })
}

fn search(cassette: &Cassette, requests: &[Request], args: &Args) -> std::io::Result<Vec<Match>> {
    let wanted = args.search.as_deref().unwrap_or_default().to_lowercase();
    let is_of_method =
        |request: &&Request| args.method.as_ref().is_none_or(|method| request.kind().eq_ignore_ascii_case(method));
    let mut matches = Vec::new();
    for request in requests.iter().filter(is_of_method) {
        for index in 0..cassette.answer_count(request)? {
            let response = cassette.answer(request, index)?.map(|response| response.to_json()).unwrap_or_default();
            if [request.as_str(), &response].iter().any(|text| text.to_lowercase().contains(&wanted)) {
                matches.push(Match {
                    request: request.as_str().parse()?,
                    response: response.parse()?,
                    in_words: request.to_string(),
                });
            }
        }
    }
    Ok(matches)
}
