//! Tests of the binary that need no node.

mod backtest;
mod checks;
#[path = "../common/mod.rs"]
mod common;
mod configuration;
mod first_steps;
mod forks;
mod jobs;
mod long_tests;
mod no_wrong_pass;
mod protocol;
mod released;
mod reports;
mod running;
mod scenarios;
mod snapshots;
mod vcr;
