//! Loads, selects and runs the tests of a `chaintape.toml`. All of it needs the feature `suite`.
//!
//! `config` reads a [`Suite`], `select` narrows it, and `run` schedules its tests. Each test has a
//! [`TestKind`] from `kinds`, which gets its chain and its processes from a [`TestContext`].
//! `merge` joins the reports of several jobs. `settings` holds the options of a backtest, which the
//! command line shares.

mod cache;
#[cfg(feature = "protocol")]
mod components;
mod config;
mod config_file;
mod context;
mod filter;
mod follow_file;
mod harness;
mod hosts;
mod inputs;
mod job;
mod kinds;
mod measure;
mod merge;
mod model;
mod options;
mod owners;
mod part_result;
mod records;
mod redaction;
mod reporters;
mod run;
mod secrets;
mod select;
mod settings;
mod snapshot;
mod spec;

#[cfg(feature = "protocol")]
pub use self::components::StoredComponents;
pub use self::{
    cache::CacheSettings,
    config::MAX_TRANSACTIONS,
    context::TestContext,
    filter::Expression,
    follow_file::{FollowFile, Following},
    harness::{harness, harness_with},
    hosts::Host,
    inputs::{Checkout, Inputs},
    job::{Attempt, Job},
    kinds::{Pass, TestKind},
    measure::{Measure, Rule},
    merge::{StoredRunError, merge, stored_reports},
    model::{Suite, Test},
    options::{RunOptions, SnapshotMode},
    owners::Owners,
    part_result::{PartResult, repro_command},
    records::{Record, Records},
    redaction::Redaction,
    reporters::{AlertSettings, InfluxSettings, UnsetVariable},
    run::{Event, RunReport, TestResult, run},
    select::{Selected, Selection},
    settings::{
        AbiService, BacktestSettings, Draft, ExpectedFailures, LoadedBacktest, Lookup,
        ReplaySettings, SetupError, SuggestSettings, load_patch,
    },
    snapshot::unowned_snapshots,
    spec::TestSpec,
};
