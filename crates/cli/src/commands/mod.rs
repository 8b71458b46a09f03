pub(crate) mod backtest;
mod coverage;
pub(crate) mod owners;
pub(crate) mod records;
pub(crate) mod replay;
pub(crate) mod test;
mod trace;
pub(crate) mod vcr;
