//! Small protocols with honest histories and one planted flaw each. `xtask/corpus` has their contracts.

use std::{collections::BTreeMap, ops::RangeInclusive};

use alloy_primitives::{Address, U256, hex};
use alloy_sol_types::{SolCall, sol};
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{Anvil, Tx, root, solidity};

sol! {
    struct Call { address to; uint256 value; bytes data; }
    struct Dice { uint256 seed; }
    function target() returns (address);
    function join(address who) returns (Call[]);
    function act(Dice dice, address who, uint256 amount) returns (Call);
    function route(address who, uint256 amount) returns (Call);
    function chore(Dice dice, bool isAdmin) returns (Call);
    function attack(uint256 step) returns (Call);
    function loot() returns (uint256);
    function execute(Call[] calls);
}

const ADMIN: usize = 0;
const KEEPER: usize = 1;
const THIEF: usize = 2;
const WHALES: RangeInclusive<usize> = 3..=4;
const ACCOUNTS: usize = 40;
const MULTISIGS: usize = 4;
const MAX_GAS: u64 = 16_000_000;

/// The compiled contracts of the corpus.
#[derive(Debug)]
pub struct Corpus(BTreeMap<String, String>);

/// One protocol on a node of its own.
#[derive(Debug)]
pub struct Story {
    /// The node.
    pub anvil: Anvil,
    /// The contract that is watched.
    pub target: Address,
    address: Address,
    multisigs: Vec<Address>,
    random: Rng,
}

impl Corpus {
    /// Compiles it.
    pub fn compile() -> Result<Self> {
        solidity::compile_folder(&root().join("xtask/corpus")).map(Self)
    }

    fn deploy(&self, anvil: &Anvil, name: &str) -> Result<Address> {
        let artifact: Value = serde_json::from_str(self.0.get(name).context("no such story")?)?;
        let data = artifact["bytecode"]["object"]
            .as_str()
            .unwrap_or_default()
            .into();
        let mut receipt = anvil
            .mine_with_gas(
                &[Tx {
                    data,
                    ..Tx::default()
                }],
                |_| MAX_GAS,
            )?
            .remove(0);
        ensure!(receipt["status"] == "0x1", "{name} was not deployed");
        Ok(serde_json::from_value(receipt["contractAddress"].take())?)
    }

    /// Deploys the story with this name, and lets its users join.
    pub fn start(&self, name: &str, seed: u64) -> Result<Story> {
        let anvil = Anvil::start(&[
            "--accounts",
            &ACCOUNTS.to_string(),
            "--balance",
            "10000000",
            "--gas-limit",
            "1000000000",
        ])?;
        let multisigs = (0..MULTISIGS)
            .map(|_| self.deploy(&anvil, "Wallet"))
            .collect::<Result<_>>()?;
        let mut story = Story {
            address: self.deploy(&anvil, name)?,
            anvil,
            target: Address::ZERO,
            multisigs,
            random: Rng::with_seed(seed),
        };
        story.target = story.ask(&targetCall {})?;
        let mut joining = Vec::new();
        for account in (0..ACCOUNTS).filter(|&account| account != THIEF) {
            joining.extend(
                story
                    .ask(&joinCall {
                        who: story.account(account)?,
                    })?
                    .into_iter()
                    .map(|call| sent(account, call)),
            );
        }
        for &who in &story.multisigs {
            joining.push(through(ADMIN, who, story.ask(&joinCall { who })?));
        }
        story.anvil.mine(&joining)?;
        Ok(story)
    }
}

fn sent(from: usize, Call { to, value, data }: Call) -> Tx {
    Tx {
        from,
        to: Some(to.to_string()),
        data: hex::encode_prefixed(data),
        value: value.saturating_to(),
    }
}

fn through(from: usize, wallet: Address, calls: Vec<Call>) -> Tx {
    let value = calls.iter().map(|call| call.value).sum();
    sent(
        from,
        Call {
            to: wallet,
            value,
            data: executeCall { calls }.abi_encode().into(),
        },
    )
}

impl Story {
    fn account(&self, place: usize) -> Result<Address> {
        Ok(self.anvil.accounts[place].parse()?)
    }

    fn ask<C: SolCall>(&self, call: &C) -> Result<C::Return> {
        let request = json!([{ "to": self.address, "data": hex::encode_prefixed(call.abi_encode()) }, "latest"]);
        let answer = self.anvil.rpc("eth_call", request)?;
        Ok(C::abi_decode_returns(&hex::decode(
            answer.as_str().unwrap_or_default(),
        )?)?)
    }

    fn dice(&mut self) -> Dice {
        Dice {
            seed: U256::from(self.random.u64(..)),
        }
    }

    /// Log-normal about 500 tokens, with a deviation of a factor of four. The rich bring thirty times that.
    fn amount(&mut self, is_rich: bool) -> U256 {
        let normal: f64 = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
        U256::from((500e18 * 4_f64.powf(normal) * if is_rich { 30.0 } else { 1.0 }) as u128)
    }

    fn action(&mut self, who: Address, is_rich: bool) -> Result<Call> {
        let dice = self.dice();
        let amount = self.amount(is_rich);
        self.ask(&actCall { dice, who, amount })
    }

    fn honest_transaction(&mut self) -> Result<Tx> {
        let user = self.random.usize(*WHALES.start()..ACCOUNTS);
        let who = self.account(user)?;
        let is_whale = WHALES.contains(&user);
        Ok(match self.random.u32(..1000) {
            kind @ 0..50 => {
                let dice = self.dice();
                let is_admin = kind < 10;
                sent(
                    if is_admin { ADMIN } else { KEEPER },
                    self.ask(&choreCall {
                        dice,
                        isAdmin: is_admin,
                    })?,
                )
            }
            kind @ 50..150 => {
                let wallet = self.multisigs[user % MULTISIGS];
                let calls = (0..if kind < 70 { 2 } else { 1 })
                    .map(|_| self.action(wallet, user.is_multiple_of(MULTISIGS)));
                through(user, wallet, calls.collect::<Result<_>>()?)
            }
            150..270 => {
                let amount = self.amount(is_whale);
                sent(user, self.ask(&routeCall { who, amount })?)
            }
            _ => sent(user, self.action(who, is_whale)?),
        })
    }

    /// Mines honest blocks until so many transactions have succeeded, and returns the last block's number.
    pub fn live(&mut self, transactions: usize, most_in_a_block: usize) -> Result<u64> {
        let mut succeeded = 0;
        while succeeded < transactions {
            let block =
                (0..self.random.usize(1..=most_in_a_block)).map(|_| self.honest_transaction());
            let block = block.collect::<Result<Vec<_>>>()?;
            succeeded += self
                .anvil
                .mine(&block)?
                .iter()
                .filter(|receipt| receipt["status"] == "0x1")
                .count();
        }
        let number: U256 = serde_json::from_value(self.anvil.rpc("eth_blockNumber", json!([]))?)?;
        Ok(number.saturating_to())
    }

    /// Mines the attack, which must pay, and returns the hashes of its transactions.
    pub fn rob(&self) -> Result<Vec<Value>> {
        let before = self.ask(&lootCall {})?;
        let mut hashes = Vec::new();
        while let call = self.ask(&attackCall {
            step: U256::from(hashes.len()),
        })? && !call.to.is_zero()
        {
            let mut receipt = self
                .anvil
                .mine_with_gas(&[sent(THIEF, call)], |_| MAX_GAS)?
                .remove(0);
            ensure!(
                receipt["status"] == "0x1",
                "step {} of the attack has failed",
                hashes.len()
            );
            hashes.push(receipt["transactionHash"].take());
        }
        ensure!(self.ask(&lootCall {})? > before, "the attack has not paid");
        Ok(hashes)
    }
}
