//! Tests of assertions, compiled from `fixtures/contracts/test` and run on a chain in memory.

mod credible;
mod doubts;
mod interface;
mod language;
mod world;
