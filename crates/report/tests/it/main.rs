//! Reports of real runs: of small shell scripts, and of backtests on the recorded vault.

mod alerts;
mod foundry;
mod influx;
mod junit;
mod markdown;
mod pages;
mod parts;
mod runs;
