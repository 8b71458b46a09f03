pub(crate) mod backtest;
mod coverage;
pub(crate) mod replay;
mod trace;
pub(crate) mod vcr;
