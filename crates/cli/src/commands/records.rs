//! `chaintape records`, which shows or exports the durations of tests.

use std::path::PathBuf;

use chaintape_core::text::{count, printable};
use chaintape_runner::Records;

use crate::{
    common::Common,
    exit::{Exit, Problem},
    project::{load_records, load_suite, open_store},
    terminal::{note, output, output_json},
};

/// Show how long tests take, or export that for `test --job`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  chaintape records --export")]
pub(crate) struct Args {
    /// Write the records file [default: the configuration's]
    #[arg(long, value_name = "FILE")]
    export: Option<Option<PathBuf>>,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let suite = load_suite(common)?;
    let mut records = Records::from_store(&open_store(&suite, common).await?, &suite)
        .await
        .map_err(Problem::incomplete)?;
    let is_empty = records.tests.is_empty();
    if is_empty {
        note("the store has no passed test yet; run `chaintape test` first");
    } else if let Some(path) = args
        .export
        .map(|path| path.unwrap_or_else(|| suite.records.clone()))
    {
        // A test that this store has not seen keeps what it had.
        let earlier = if path.exists() {
            load_records(&suite, Some(&path))?
        } else {
            Records::default()
        };
        for (name, record) in suite
            .tests
            .iter()
            .filter_map(|test| earlier.tests.get_key_value(&test.name))
        {
            records.tests.entry(name.clone()).or_insert(*record);
        }
        records.save(&path).map_err(Problem::incomplete)?;
        note(format_args!(
            "wrote {} to {}; commit it",
            count(records.tests.len(), "record"),
            suite.relative(&path).display()
        ));
    }
    if common.json {
        output_json(&records)?;
    } else {
        let mut rows: Vec<_> = records.tests.iter().collect();
        rows.sort_by_key(|(_, record)| std::cmp::Reverse(record.milliseconds));
        output(|out| {
            rows.iter().try_for_each(|(name, record)| {
                writeln!(
                    out,
                    "{:>9.2}s  {}",
                    record.milliseconds as f64 / 1000.0,
                    printable(name)
                )
            })
        })?;
    }
    Ok(if is_empty {
        Exit::NothingChecked
    } else {
        Exit::Success
    })
}
