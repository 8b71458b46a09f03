//! `chaintape vcr show`, which summarises or searches a cassette.

use std::{
    collections::BTreeMap,
    error::Error,
    io,
    path::{Path, PathBuf},
};

use chaintape_core::{
    RawJson,
    text::{count, printable, shorten},
};
use chaintape_history::Record;
use chaintape_runner::CassetteFile;
use chaintape_vcr::{Cassette, Request};
use serde::Serialize;

use crate::{
    common::Common,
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
    #[arg(
        long,
        value_name = "FILE",
        required_unless_present = "file",
        conflicts_with = "file"
    )]
    cassette: Option<PathBuf>,
    /// The same as --cassette
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// List the interactions and records that hold this text, in any letter case; -v shows them in full
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// List the interactions of this JSON-RPC method, or the records of this kind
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
    history: Option<HistorySummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    matches: Option<Vec<Match>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct HistorySummary {
    chain_id: Option<u64>,
    from_block: Option<u64>,
    to_block: Option<u64>,
    transactions: usize,
    values: usize,
    /// The number of records of each kind.
    records: BTreeMap<&'static str, usize>,
}

impl HistorySummary {
    /// Goes through the records once, and adds those that are searched for to `matches`.
    fn of(
        cassette: &chaintape_history::Cassette,
        args: &Args,
        matches: &mut Option<Vec<Match>>,
    ) -> Result<Self, Box<dyn Error>> {
        let mut summary = Self::default();
        let wanted = args.search.as_deref().unwrap_or_default().to_lowercase();
        for record in cassette.records()? {
            let record = record?;
            *summary.records.entry(record.kind()).or_default() += 1;
            match &record {
                Record::ChainId(id) => summary.chain_id = Some(*id),
                Record::Block(block) => {
                    summary.from_block.get_or_insert(block.header.number);
                    summary.to_block = Some(block.header.number);
                    summary.transactions += block.transactions.len();
                }
                Record::State { witness, .. } => summary.values += witness.values.len(),
                _ => {}
            }
            if let Some(matches) = matches
                && args
                    .method
                    .as_ref()
                    .is_none_or(|kind| kind.eq_ignore_ascii_case(record.kind()))
                && let response = RawJson::encode(&record)?
                && response.as_str().to_lowercase().contains(&wanted)
            {
                let in_words = record.to_string();
                matches.push(Match {
                    request: RawJson::encode(&in_words)?,
                    response,
                    in_words,
                });
            }
        }
        Ok(summary)
    }

    fn write(&self, out: &mut dyn io::Write, path: &Path) -> io::Result<()> {
        let chain = self
            .chain_id
            .map(|id| format!(" of chain {id}"))
            .unwrap_or_default();
        let range = self
            .from_block
            .zip(self.to_block)
            .map(|(first, last)| format!(", blocks {first} to {last}"))
            .unwrap_or_default();
        let transactions = count(self.transactions, "transaction");
        let values = count(self.values, "state value");
        writeln!(
            out,
            "{}: history{chain}{range}: {transactions}, {values}",
            path.display()
        )?;
        self.records
            .iter()
            .try_for_each(|(kind, amount)| writeln!(out, "{amount:>9}  {kind}"))
    }
}

#[derive(Serialize)]
struct Match {
    request: RawJson,
    response: RawJson,
    #[serde(skip)]
    in_words: String,
}

pub(super) fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let path = args
        .cassette
        .as_ref()
        .or(args.file.as_ref())
        .ok_or_else(|| Problem::usage("give a cassette"))?;
    let CassetteFile {
        traffic: cassette,
        history,
    } = CassetteFile::open_checked(path)?;
    let requests: Vec<Request> = cassette
        .requests()
        .and_then(Iterator::collect)
        .map_err(Problem::incomplete)?;
    let dates = || {
        requests
            .iter()
            .flat_map(|request| cassette.recorded_at(request))
    };
    let mut methods = BTreeMap::new();
    requests
        .iter()
        .for_each(|request| *methods.entry(request.kind()).or_default() += 1);
    let is_search = args.search.is_some() || args.method.is_some();
    let mut matches = is_search
        .then(|| search(&cassette, &requests, &args))
        .transpose()
        .map_err(Problem::incomplete)?;
    let history = history
        .map(|history| HistorySummary::of(&history, &args, &mut matches))
        .transpose()
        .map_err(Problem::usage)?;
    let summary = Summary {
        requests: requests.len(),
        interactions: dates().count(),
        first_recorded_at: dates().min().map(|date| date.to_string()),
        last_recorded_at: dates().max().map(|date| date.to_string()),
        methods,
        history,
        matches,
    };

    if common.json {
        output_versioned(&summary)?;
    } else if let Some(matches) = &summary.matches {
        output(|out| {
            for Match {
                request,
                response,
                in_words,
            } in matches
            {
                let (request, limit) = if common.verbose > 0 {
                    (request.as_str(), usize::MAX)
                } else {
                    (in_words.as_str(), 200)
                };
                writeln!(
                    out,
                    "{}\n    {}",
                    printable(request),
                    printable(&shorten(response.as_str(), limit))
                )?;
            }
            let records = summary.history.as_ref().map(|history| {
                format!(
                    " and {}",
                    count(history.records.values().sum::<usize>(), "record")
                )
            });
            writeln!(
                out,
                "{} of {}{} match",
                matches.len(),
                count(summary.interactions, "interaction"),
                records.unwrap_or_default()
            )
        })?;
    } else {
        output(|out| {
            if let Some(history) = &summary.history {
                history.write(out, path)?;
                if summary.requests == 0 {
                    return Ok(());
                }
            }
            writeln!(
                out,
                "{}: {}, {}",
                path.display(),
                count(summary.requests, "request"),
                count(summary.interactions, "answer")
            )?;
            if let Some((first, last)) = summary
                .first_recorded_at
                .as_ref()
                .zip(summary.last_recorded_at.as_ref())
            {
                writeln!(out, "recorded from {first} to {last}")?;
            }
            summary.methods.iter().try_for_each(|(method, amount)| {
                writeln!(out, "{amount:>9}  {}", printable(method))
            })
        })?;
    }
    Ok(
        if summary.matches.is_some_and(|matches| matches.is_empty()) {
            Exit::NothingChecked
        } else {
            Exit::Success
        },
    )
}

fn search(cassette: &Cassette, requests: &[Request], args: &Args) -> std::io::Result<Vec<Match>> {
    let wanted = args.search.as_deref().unwrap_or_default().to_lowercase();
    let is_of_method = |request: &&Request| {
        args.method
            .as_ref()
            .is_none_or(|method| request.kind().eq_ignore_ascii_case(method))
    };
    let mut matches = Vec::new();
    for request in requests.iter().filter(is_of_method) {
        for index in 0..cassette.answer_count(request)? {
            let response = cassette
                .answer(request, index)?
                .map(|response| response.to_json())
                .unwrap_or_default();
            if [request.as_str(), &response]
                .iter()
                .any(|text| text.to_lowercase().contains(&wanted))
            {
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
