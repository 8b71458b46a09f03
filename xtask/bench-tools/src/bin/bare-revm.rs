//! The yardstick of the benchmark: revm alone, on one thread, with a block's state already in memory.
//!
//! It reads one block of the shared data, as JSON, from stdin, and prints the seconds that execution took.

use std::{collections::HashMap, error::Error, io, time::Instant};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use chaintape_evm::{ChainProfile, Ethereum, account_info};
use chaintape_history::{Header, Receipt, Transaction};
use revm::{Context, ExecuteCommitEvm, MainBuilder, MainContext, database::InMemoryDB};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    block: Value,
    receipts: Vec<Receipt>,
    pre_state: HashMap<Address, Account>,
    block_hashes: HashMap<u64, B256>,
}

#[derive(Deserialize)]
struct Account {
    balance: U256,
    nonce: U64,
    code: Bytes,
    storage: HashMap<U256, U256>,
}

#[allow(clippy::print_stdout, reason = "the figure is its result")]
fn main() -> Result<(), Box<dyn Error>> {
    let data: Data = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let rules = Ethereum::new(1, None).rules(&Header::deserialize(&data.block)?)?;
    let transactions = Vec::<Transaction>::deserialize(&data.block["transactions"])?;
    let transactions = transactions
        .iter()
        .map(Ethereum::tx_env)
        .collect::<Result<Vec<_>, _>>()?;
    let mut db = InMemoryDB::default();
    for (
        address,
        Account {
            balance,
            nonce,
            code,
            storage,
        },
    ) in data.pre_state
    {
        if let Some(info) = account_info(balance, nonce.to(), code) {
            db.insert_account_info(address, info);
            storage
                .into_iter()
                .try_for_each(|(slot, value)| db.insert_account_storage(address, slot, value))?;
        }
    }
    db.cache.block_hashes.extend(
        data.block_hashes
            .into_iter()
            .map(|(number, hash)| (U256::from(number), hash)),
    );
    let mut evm = Context::mainnet()
        .with_db(db)
        .with_cfg(rules.cfg)
        .with_block(rules.block)
        .build_mainnet();

    let started = Instant::now();
    for (index, (tx, receipt)) in transactions.into_iter().zip(data.receipts).enumerate() {
        if evm.transact_commit(tx)?.tx_gas_used() != receipt.gas_used {
            return Err(format!("transaction {index} differs from its receipt").into());
        }
    }
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
