//! One module for each command, with its flags and its `run`, and the helpers that commands share.

pub(crate) mod backtest;
pub(crate) mod cache;
pub(crate) mod completions;
mod cost;
mod coverage;
pub(crate) mod fetch;
pub(crate) mod fork;
pub(crate) mod init;
mod outputs;
pub(crate) mod owners;
pub(crate) mod protocol;
pub(crate) mod records;
pub(crate) mod replay;
pub(crate) mod report;
pub(crate) mod repro;
pub(crate) mod scenario;
pub(crate) mod standards;
pub(crate) mod suggest;
pub(crate) mod test;
mod trace;
pub(crate) mod vcr;
