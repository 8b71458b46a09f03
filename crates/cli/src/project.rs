//! The configuration and the store that the common flags lead to.

use std::{env, path::Path};

use chaintape_runner::{Records, Suite};
use chaintape_store::Store;

use crate::{common::Common, exit::Problem};

pub(crate) fn load_suite(common: &Common) -> Result<Suite, Problem> {
    let nearest = || Suite::find(&env::current_dir().ok()?);
    let missing = || {
        Problem::usage("there is no chaintape.toml or config/tests.toml here or above")
            .with_help("`chaintape init` writes one; or give --config FILE")
    };
    Suite::load(&common.config.clone().or_else(nearest).ok_or_else(missing)?)
        .map_err(Problem::usage)
}

/// The records in `path`, or else in the suite's file if there is one.
pub(crate) fn load_records(suite: &Suite, path: Option<&Path>) -> Result<Records, Problem> {
    let path = path.or(Some(&*suite.records).filter(|path| path.exists()));
    path.map_or(Ok(Records::default()), Records::load)
        .map_err(Problem::usage)
}

pub(crate) async fn open_store(suite: &Suite, common: &Common) -> Result<Store, Problem> {
    suite.open_store(common.db_url()).await.map_err(|error| {
        Problem::incomplete(error)
            .with_help("check that the database is there, or name another with --db-url")
    })
}

pub(crate) fn has_configuration(common: &Common) -> bool {
    common.config.is_some() || env::current_dir().is_ok_and(|folder| Suite::find(&folder).is_some())
}

/// The configuration, or an empty one here if there is none.
pub(crate) fn suite_if_any(common: &Common) -> Result<Suite, Problem> {
    if has_configuration(common) {
        load_suite(common)
    } else {
        Ok(Suite::new(""))
    }
}
