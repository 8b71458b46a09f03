//! Tests of assertions and expressions, on contracts from `fixtures/contracts/test` and a chain in
//! memory.

mod credible;
mod false_passes;
mod files;
mod interface;
mod language;
mod variables;
mod world;
