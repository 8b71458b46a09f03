//! Tests of assertions, compiled from `fixtures/contracts/test` and run on a chain in memory.

mod credible;
mod doubts;
mod files;
mod interface;
mod language;
mod variables;
mod world;
