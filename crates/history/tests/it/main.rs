//! Tests of the store and of proofs, on the demo vault's history as Anvil hashed it.

mod files;
mod genesis;
mod proofs;
mod ranges;

use std::{path::PathBuf, sync::Arc};

use chaintape_history::{Block, Cassette, Record};

fn vault_tape() -> PathBuf {
    PathBuf::from(env!("CHAINTAPE_CHECKOUT")).join("fixtures/vault.tape")
}

fn records_of(cassette: &Cassette) -> Vec<Record> {
    cassette.records().unwrap().map(Result::unwrap).collect()
}

fn vault_blocks() -> Vec<Arc<Block>> {
    let records = records_of(&Cassette::open(vault_tape()).unwrap().unwrap());
    records
        .into_iter()
        .filter_map(|record| {
            if let Record::Block(block) = record {
                Some(block)
            } else {
                None
            }
        })
        .collect()
}
