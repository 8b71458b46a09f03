use std::sync::Arc;

use alloy_eips::{
    eip2935::{HISTORY_STORAGE_ADDRESS, HISTORY_STORAGE_CODE},
    eip4788::{BEACON_ROOTS_ADDRESS, BEACON_ROOTS_CODE},
};
use alloy_evm::eth::dao_fork::{DAO_HARDFORK_ACCOUNTS, DAO_HARDFORK_BENEFICIARY};
use alloy_primitives::{Address, B256, U8, U64, U256};
use chaintape_evm::{
    ChainProfile, Context, Ethereum, ExecError, Fees, ForkChoice, Machine, Observer, Replayed,
    Rules, RulesError, State,
    revm::{context::result::ExecutionResult, interpreter::Gas, state::EvmState},
};
use chaintape_history::{Encoding, Header, Transaction};

use crate::chain::{CONTRACT, Chain, RETURN_GAS, cancun_header, mainnet, outputs, returning};

fn prague_header(timestamp: u64) -> Header {
    Header {
        timestamp,
        number: 23_000_000,
        requests_hash: Some(B256::ZERO),
        ..cancun_header()
    }
}

fn old_header(number: u64) -> Header {
    Header {
        number,
        timestamp: 1_500_000_000,
        difficulty: Some(U256::from(1)),
        gas_limit: 5_000_000,
        ..Header::default()
    }
}

fn fork(chain_id: u64, header: &Header) -> (String, ForkChoice) {
    let rules = Ethereum::new(chain_id, None).rules(header).unwrap();
    (rules.fork, rules.choice)
}

#[test]
fn the_schedule_gives_the_fork_by_height_and_then_by_time() {
    let amsterdam = |timestamp| Header {
        slot_number: Some(U64::ZERO),
        ..prague_header(timestamp)
    };
    for (chain_id, header, name) in [
        (1, old_header(1_149_999), "Frontier"),
        (1, old_header(1_150_000), "Homestead"),
        (1, old_header(2_675_000), "SpuriousDragon"),
        (1, old_header(7_280_000), "Petersburg"),
        (1, cancun_header(), "Cancun"),
        (1, prague_header(1_764_798_550), "Prague"),
        (1, prague_header(1_764_798_551), "Osaka"),
        (560_048, prague_header(1_761_677_591), "Prague"),
        (11_155_111, prague_header(1_791_294_815), "Bpo2"),
        (11_155_111, amsterdam(1_791_294_816), "Amsterdam"),
    ] {
        assert_eq!(
            fork(chain_id, &header),
            (name.into(), ForkChoice::Scheduled)
        );
    }
}

#[test]
fn without_a_schedule_the_headers_fields_decide() {
    assert_eq!(
        fork(31_337, &old_header(1)),
        ("Berlin".into(), ForkChoice::Inferred)
    );
    assert_eq!(
        fork(31_337, &cancun_header()),
        ("Cancun".into(), ForkChoice::Inferred)
    );
    assert_eq!(
        fork(31_337, &prague_header(1)),
        ("Osaka".into(), ForkChoice::Inferred)
    );
    // A dev node that borrows mainnet's id.
    assert_eq!(
        fork(
            1,
            &Header {
                number: 3,
                ..prague_header(1)
            }
        ),
        ("Osaka".into(), ForkChoice::Inferred)
    );
    let forced = Ethereum::new(31_337, Some("PRAGUE".parse().unwrap()))
        .rules(&prague_header(1))
        .unwrap();
    assert_eq!(
        (&*forced.fork, forced.choice),
        ("Prague", ForkChoice::Forced)
    );
}

#[test]
fn a_missing_or_absurd_header_field_is_an_error() {
    let rules = |header| {
        Ethereum::new(1, None)
            .rules(&header)
            .unwrap_err()
            .to_string()
    };
    assert!(
        rules(Header {
            parent_beacon_block_root: None,
            ..cancun_header()
        })
        .contains("parentBeaconBlockRoot")
    );
    assert!(
        rules(Header {
            mix_hash: None,
            ..cancun_header()
        })
        .contains("mixHash")
    );
    assert!(
        rules(Header {
            excess_blob_gas: Some(U64::MAX),
            ..cancun_header()
        })
        .contains("out of range")
    );
}

async fn value_of(header: Header, opcode: u8) -> U256 {
    let mut chain = Chain::new(header);
    chain.account(CONTRACT, 0, &returning(&[opcode]));
    chain.call(CONTRACT, 21_000 + 2 + RETURN_GAS);
    outputs(&chain.replay().await)[0]
}

#[tokio::test]
async fn the_environment_is_the_blocks_own() {
    assert_eq!(
        value_of(cancun_header(), 0x43).await,
        U256::from(20_000_000)
    );
    let excess_blob_gas = Some(U64::from(0x24_0000));
    assert_eq!(
        value_of(
            Header {
                excess_blob_gas,
                ..cancun_header()
            },
            0x4a
        )
        .await,
        U256::from(2)
    );
    assert_eq!(
        value_of(
            Header {
                excess_blob_gas,
                ..prague_header(1_750_000_000)
            },
            0x4a
        )
        .await,
        U256::from(1)
    );
    // e to the power of 30,000,000 over each blob-only fork's update fraction: 8,346,193 and
    // 11,684,671.
    for (timestamp, fee) in [(1_765_290_071, 36), (1_767_747_671, 13)] {
        let header = Header {
            excess_blob_gas: Some(U64::from(30_000_000)),
            ..prague_header(timestamp)
        };
        assert_eq!(value_of(header, 0x4a).await, U256::from(fee));
    }
}

#[tokio::test]
async fn the_parents_hash_is_in_the_history_contract_before_the_first_transaction() {
    let header = Header {
        parent_hash: B256::repeat_byte(0xaa),
        ..prague_header(1_750_000_000)
    };
    let mut chain = Chain::new(header.clone());
    let parent = header.number - 1;
    chain.account(HISTORY_STORAGE_ADDRESS, 0, &HISTORY_STORAGE_CODE);
    chain.slot(HISTORY_STORAGE_ADDRESS, parent % 8191, 1);
    let gas = 21_000 + (28 * 4 + 4 * 16) + 2_100 + 125;
    chain.call(HISTORY_STORAGE_ADDRESS, gas).0.input = U256::from(parent).to_be_bytes_vec().into();
    assert_eq!(
        outputs(&chain.replay().await),
        [header.parent_hash.into()] as [U256; 1]
    );
}

#[test]
fn chains_with_system_transactions_of_their_own_are_refused_by_name() {
    for (id, name) in [
        (56, "BNB"),
        (137, "Polygon"),
        (999, "HyperEVM"),
        (42_170, "Arbitrum Nova"),
        (324, "zkSync"),
    ] {
        assert!(
            chaintape_evm::profile_of(id, None, None)
                .unwrap_err()
                .to_string()
                .contains(name)
        );
    }
}

#[tokio::test]
async fn the_blocks_own_beacon_root_is_there_before_its_first_transaction() {
    let mut chain = Chain::new(cancun_header());
    let timestamp = cancun_header().timestamp;
    chain.account(BEACON_ROOTS_ADDRESS, 0, &BEACON_ROOTS_CODE);
    chain.slot(BEACON_ROOTS_ADDRESS, timestamp % 8191, 1);
    chain.slot(BEACON_ROOTS_ADDRESS, timestamp % 8191 + 8191, 1);
    // Both slots are cold: the system call warms nothing.
    let gas = 21_000 + (28 * 4 + 4 * 16) + 2 * 2_100 + 120;
    chain.call(BEACON_ROOTS_ADDRESS, gas).0.input = U256::from(timestamp).to_be_bytes_vec().into();
    assert_eq!(
        outputs(&chain.replay().await),
        [B256::repeat_byte(0xbe).into()] as [U256; 1]
    );
}

#[tokio::test]
async fn an_account_of_zeros_does_not_exist() {
    // Before Spurious Dragon, even a call without value pays 25,000 to make its target.
    let stranger = Address::with_last_byte(0x77);
    for (balance, new_account_gas) in [(0, 25_000), (1, 0)] {
        let mut chain = Chain::new(old_header(2_000_000));
        chain.account(stranger, balance, &[]);
        chain.account(
            CONTRACT,
            0,
            &returning(&[0x60, 0, 0x80, 0x80, 0x80, 0x80, 0x60, 0x77, 0x60, 0, 0xf1]),
        );
        chain.call(CONTRACT, 21_000 + 7 * 3 + 40 + new_account_gas + RETURN_GAS);
        assert_eq!(outputs(&chain.replay().await), [U256::from(1)]);
    }
}

#[tokio::test]
async fn an_authority_that_was_never_used_earns_no_refund() {
    // From `cast wallet sign-auth`, with the key 77.
    let authority = alloy_primitives::address!("C2aA6271409c10deE630e79df90C968989ccF2B7");
    let authorization = serde_json::json!({
        "chainId": "0x1", "address": CONTRACT, "nonce": "0x0", "yParity": "0x0",
        "r": "0xbbf107fbd4954dcef2c1ff312ad5f7cf4aa4d9b27cea70a871b67ae87fcf305c",
        "s": "0x4014d27d8a9b080339ce048cfb531ba95573c41e88ba68c2d7dd52c6ed6a5cbe",
    });
    // One that exists gets 12,500 back, up to a fifth of the gas.
    for (balance, refund) in [(0, 0), (1, 46_000 / 5)] {
        let mut chain = Chain::new(prague_header(1_750_000_000));
        chain.account(authority, balance, &[]);
        chain.nonce(authority, 0);
        let (tx, _) = chain.call(Address::ZERO, 21_000 + 25_000 - refund);
        tx.tx_type = Some(U8::from(4));
        tx.chain_id = Some(U64::from(1));
        tx.max_fee_per_gas = tx.gas_price;
        tx.max_priority_fee_per_gas = tx.gas_price;
        tx.authorization_list = Some(vec![serde_json::from_value(authorization.clone()).unwrap()]);
        assert_eq!(outputs(&chain.replay().await), [U256::ZERO]);
    }
}

#[tokio::test]
async fn the_dao_is_drained_before_the_first_transaction_of_its_fork_block() {
    let mut chain = Chain::new(old_header(1_920_000));
    DAO_HARDFORK_ACCOUNTS
        .iter()
        .for_each(|&address| chain.account(address, 10, &[]));
    chain.account(DAO_HARDFORK_BENEFICIARY, 1, &returning(&[0x30, 0x31]));
    chain.call(DAO_HARDFORK_BENEFICIARY, 21_000 + 2 + 20 + RETURN_GAS);
    assert_eq!(outputs(&chain.replay().await), [U256::from(116 * 10 + 1)]);
}

/// A chain with a transaction type whose fee is burnt, not paid to the miner.
#[derive(Debug)]
struct Burning(Ethereum);

impl Fees for Burning {
    fn settle(&self, _: &mut Context<'_>, _: &Gas, _: bool) -> Result<(), ExecError> {
        Ok(())
    }
}

impl ChainProfile for Burning {
    fn encoding(&self) -> Option<&dyn Encoding> {
        None
    }

    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        self.0.rules(header)
    }

    fn begin_block(
        &self,
        header: &Header,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<EvmState, ExecError> {
        self.0.begin_block(header, rules, state)
    }

    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError> {
        if tx.type_id() != 0x55 {
            return self.0.execute(rules, state, tx, observer);
        }
        let mut machine = Machine::new(rules, state, observer);
        let tx = Ethereum::tx_env(&Transaction {
            tx_type: None,
            ..tx.clone()
        })?;
        Ok((machine.transact_with(tx, self)?, machine.finish()))
    }
}

#[tokio::test]
async fn a_profile_can_bring_its_own_transaction_type_and_fees() {
    let mut chain = Chain::new(cancun_header());
    chain.account(CONTRACT, 0, &returning(&[0x41, 0x31]));
    let gas = 21_000 + 2 + 100 + RETURN_GAS;
    chain.call(CONTRACT, gas).0.tx_type = Some(U8::from(0x55));
    chain.call(CONTRACT, gas);
    chain.call(CONTRACT, gas);
    let chain = Arc::new(chain);

    let miners_balances = outputs(
        &chain
            .clone()
            .replay_as(Burning(mainnet()))
            .await
            .transactions,
    );
    assert_eq!(miners_balances, [0, 0, gas].map(U256::from));
    let on_ethereum = chain.replay_as(mainnet()).await.transactions;
    assert!(
        matches!(&on_ethereum[0], Replayed::Failed(ExecError::Unsupported(reason)) if reason.contains("0x55"))
    );
}
