//! `chaintape owners`, which maps products to tests and back.

use chaintape_core::text::{printable, suggest};
use chaintape_runner::{Owners, Selection, Test};

use super::test::select::{expressions, list_json, tsv_row};
use crate::{
    common::Common,
    exit::{Exit, Problem},
    project::{load_records, load_suite},
    terminal::{note, output},
};

/// List a product's tests, or the owners of some tests, by TESTOWNERS.json
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape owners lending\n  chaintape owners --reverse 'backtest && /slow'"
)]
pub(crate) struct Args {
    /// The products [default: all]; with --reverse, a selection of tests
    #[arg(value_name = "PRODUCT")]
    words: Vec<String>,
    /// Start from the tests
    #[arg(long)]
    reverse: bool,
}

pub(crate) fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let suite = load_suite(common)?;
    let (products, selecting) = if args.reverse {
        (&[][..], &args.words[..])
    } else {
        (&args.words[..], &[][..])
    };
    let known = || suite.owners.products().chain([Owners::DEFAULT]);
    if let Some(unknown) = products
        .iter()
        .find(|product| known().all(|name| name != *product))
    {
        return Err(Problem::usage(format!(
            "TESTOWNERS.json has no product `{unknown}`{}",
            suggest(unknown, known())
        )));
    }
    let selection = Selection {
        expressions: expressions(selecting)?,
        ignore_default_filter: true,
        ..Selection::default()
    };
    let selected = selection.apply(&suite, &load_records(&suite, None)?);
    selected
        .warnings
        .iter()
        .for_each(|warning| note(format_args!("warning: {}", printable(warning))));

    let owners_of = |test: &Test| {
        let owners = Some(suite.owners.of(test))
            .filter(|owners| !owners.is_empty())
            .unwrap_or_else(|| vec![Owners::DEFAULT.into()]);
        owners
            .into_iter()
            .filter(|owner| products.is_empty() || products.contains(owner))
            .collect::<Vec<_>>()
    };
    let tests: Vec<_> = selected
        .tests
        .into_iter()
        .filter(|test| !owners_of(test).is_empty())
        .collect();
    if common.json {
        list_json(&suite, &tests)?;
    } else {
        output(|out| {
            tests.iter().try_for_each(|test| {
                owners_of(test)
                    .iter()
                    .try_for_each(|owner| writeln!(out, "{}\t{}", printable(owner), tsv_row(test)))
            })
        })?;
    }
    Ok(if tests.is_empty() {
        Exit::NothingChecked
    } else {
        Exit::Success
    })
}
