//! Reading history from a cassette of version 1, which holds each fact as the answer to a plain
//! JSON-RPC call.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use chaintape_core::{RawJson, RpcCall, fs::FileError};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    cassette::Cassette,
    error::CassetteError,
    record::{Record, merge_ranges},
};
use crate::{
    Header, StateKey, StateValue, Transfer, TransferList, Witness,
    replies::{LogRow, hex_number, parse_block, transfers_of},
};

/// A balance, a nonce and code, each from a call of its own.
type AccountParts = (Option<U256>, Option<u64>, Option<Bytes>);
/// The logs of the transfers from a holder, and of those to the holder.
type Sides = [Option<Vec<LogRow>>; 2];

/// Converts the calls of a version 1 cassette into history. Calls that hold no history are skipped.
#[derive(Debug)]
pub struct Version1 {
    cassette: Cassette,
    /// The time of each block whose header is known.
    times: HashMap<u64, u64>,
    states: BTreeMap<u64, Witness>,
    accounts: HashMap<(u64, Address), AccountParts>,
    /// The code seen so far. The file repeats a contract's code for each block, and memory holds it
    /// once.
    codes: HashSet<Bytes>,
    idle: BTreeMap<Address, Vec<(u64, u64)>>,
    /// The transfer logs, by token, holder, first block and last block.
    logs: BTreeMap<(Address, Address, u64, u64), Sides>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Filter {
    from_block: Height,
    to_block: Height,
    to_address: Option<[Address; 1]>,
    address: Option<Address>,
    #[serde(default)]
    topics: Vec<Option<B256>>,
}

/// A block number parameter. A call with a tag or a hash in its place fails to parse, and is
/// skipped.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Height(u64);

impl TryFrom<String> for Height {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits = text.strip_prefix("0x").filter(|digits| digits.len() <= 16);
        digits
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or("not a height")
    }
}

impl Version1 {
    /// Starts converting the cassette at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            cassette: Cassette::empty(path),
            times: Default::default(),
            states: Default::default(),
            accounts: Default::default(),
            codes: Default::default(),
            idle: Default::default(),
            logs: Default::default(),
        }
    }

    /// Adds one of the cassette's calls. `answer` looks up the first recorded result of any call.
    pub fn add(
        &mut self,
        call: &RpcCall,
        answer: &dyn Fn(&RpcCall) -> Option<RawJson>,
    ) -> Result<(), CassetteError> {
        let record = if call.path.is_empty() {
            self.take(call, answer)
        } else {
            None
        };
        record.map_or(Ok(()), |record| self.load(&record))
    }

    fn load(&mut self, record: &Record) -> Result<(), CassetteError> {
        Ok(self
            .cassette
            .load(record)
            .map_err(FileError::on("unpack", self.cassette.path()))?)
    }

    /// Returns the record that a call makes by itself. Parts that need other calls are collected
    /// for [`finish`](Self::finish).
    fn take(
        &mut self,
        call: &RpcCall,
        answer: &dyn Fn(&RpcCall) -> Option<RawJson>,
    ) -> Option<Record> {
        let method = call.method.as_str();
        match method {
            "eth_chainId" => {
                return Some(Record::ChainId(answer(call)?.decode::<U64>().ok()?.to()));
            }
            "eth_getBlockByNumber" => return self.block(call, answer),
            "eth_getBalance" | "eth_getTransactionCount" | "eth_getCode" => {
                let (address, Height(after)) = call.params.decode().ok()?;
                let result = answer(call)?;
                let (balance, nonce, code) = self.accounts.entry((after, address)).or_default();
                match method {
                    "eth_getBalance" => *balance = hex_number(method, &result).ok(),
                    "eth_getTransactionCount" => {
                        *nonce = hex_number(method, &result).ok()?.try_into().ok()
                    }
                    _ => {
                        let bytes: Bytes = result.decode().ok()?;
                        *code = Some(self.codes.get(&bytes).cloned().unwrap_or(bytes));
                        self.codes.extend(code.clone());
                    }
                }
            }
            "eth_getStorageAt" => {
                let (address, slot, Height(after)) = call.params.decode().ok()?;
                let value = StateValue::Word(hex_number(method, &answer(call)?).ok()?);
                self.states
                    .entry(after)
                    .or_default()
                    .values
                    .insert(StateKey::Slot(address, slot), value);
            }
            "trace_filter" => {
                let [filter] = call.params.decode::<[Filter; 1]>().ok()?;
                let [target] = filter
                    .to_address
                    .filter(|_| filter.from_block.0 == filter.to_block.0)?;
                answer(call)?.decode::<[IgnoredAny; 0]>().ok()?;
                self.idle
                    .entry(target)
                    .or_default()
                    .push((filter.from_block.0, filter.to_block.0));
            }
            "eth_getLogs" => {
                let [filter] = call.params.decode::<[Filter; 1]>().ok()?;
                let (side, holder) = match filter.topics[..] {
                    [Some(Transfer::TOPIC), Some(holder)] => (0, holder),
                    [Some(Transfer::TOPIC), None, Some(holder)] => (1, holder),
                    _ => return None,
                };
                let key = (
                    filter.address?,
                    Address::from_word(holder),
                    filter.from_block.0,
                    filter.to_block.0,
                );
                let rows: Vec<LogRow> = answer(call)?.decode().ok()?;
                self.logs.entry(key).or_default()[side] = rows
                    .iter()
                    .all(|row| row.block_timestamp.is_some())
                    .then_some(rows);
            }
            _ => {}
        }
        None
    }

    fn block(
        &mut self,
        call: &RpcCall,
        answer: &dyn Fn(&RpcCall) -> Option<RawJson>,
    ) -> Option<Record> {
        let (Height(number), is_full): (_, bool) = call.params.decode().ok()?;
        let block = answer(call)?;
        let header = block.decode::<Header>().ok();
        self.times
            .extend(header.as_ref().map(|header| (number, header.timestamp)));
        let receipts = RpcCall::new(
            "eth_getBlockReceipts",
            serde_json::json!([format!("{number:#x}")]),
        );
        match answer(&receipts)
            .filter(|_| is_full)
            .map(|receipts| parse_block(number, &block, &receipts))
        {
            Some(Ok(block)) => return Some(Record::Block(Arc::new(block))),
            Some(Err(defect)) => _ = self.cassette.defects.insert(number, defect),
            None => {}
        }
        header
            .filter(|header| header.number == number)
            .map(|header| Record::Header(Box::new(header)))
    }

    /// Returns the cassette with the history of all the calls.
    pub fn finish(mut self) -> Result<Cassette, CassetteError> {
        let mut records = Vec::new();
        let mut codes = BTreeMap::new();
        for ((after, address), parts) in std::mem::take(&mut self.accounts) {
            let (Some(balance), Some(nonce), Some(code)) = parts else {
                continue;
            };
            let account = StateValue::account(balance, nonce, code);
            codes.extend(
                account
                    .contract()
                    .map(|contract| (contract.code_hash, contract.code.clone())),
            );
            let values = &mut self.states.entry(after).or_default().values;
            values.insert(
                StateKey::Nonce(address),
                StateValue::Word(U256::from(nonce)),
            );
            values.insert(StateKey::Account(address), account);
        }
        records.extend(
            codes
                .into_iter()
                .map(|(hash, code)| Record::Code { hash, code }),
        );
        for (after, witness) in std::mem::take(&mut self.states) {
            self.load(&Record::State {
                after,
                witness: Witness {
                    is_whole: true,
                    by_number: true,
                    ..witness
                },
            })?;
        }
        for (target, blocks) in std::mem::take(&mut self.idle) {
            records.push(Record::Idle {
                target,
                blocks: merge_ranges(blocks),
            });
        }
        for ((token, holder, from_block, to_block), sides) in std::mem::take(&mut self.logs) {
            let [Some(sent), Some(received)] = sides else {
                continue;
            };
            let from_time = self.times.get(&from_block).copied();
            let transfers = transfers_of(sent.into_iter().chain(received).collect());
            let lists = vec![TransferList {
                from_block,
                to_block,
                from_time,
                window_end: None,
                transfers,
                doubt: None,
            }];
            records.push(Record::Transfers {
                token,
                holder,
                lists,
            });
        }
        records.iter().try_for_each(|record| self.load(record))?;
        Ok(self.cassette)
    }
}
