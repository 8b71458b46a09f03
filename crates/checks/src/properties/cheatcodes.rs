//! The Foundry cheatcodes and consoles that invariants and their setup use. A cheatcode's effect
//! ends with the call to the suite.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, Log, Selector, U256, hex, keccak256};
use chaintape_contracts::format_value;
use chaintape_core::{REDACTED, text::shorten};
use chaintape_evm::{Context, Observer, bytecode, number_seen};
use revm::{
    context_interface::{JournalTr, journaled_state::account::JournaledAccountTr},
    interpreter::{CallInputs, CallOutcome, CallScheme},
};

use super::{Environment, PropertiesConfig, assertions};
use crate::{
    console,
    credible::{
        environment::{Answer, input_for},
        interface::{DEV_CONSOLE, FOUNDRY_VM, selector_of},
    },
};

const MAX_CONSOLE_LINES: usize = 200;
const VALUE_TYPES: [&str; 6] = ["bool", "uint256", "int256", "address", "bytes32", "string"];
const SUPPORTED: &str = "\
    addr(uint256) label(address,string) assume(bool) warp(uint256) roll(uint256) \
    getBlockTimestamp() getBlockNumber() prank(address) prank(address,address) \
    startPrank(address) startPrank(address,address) stopPrank() deal(address,uint256) \
    etch(address,bytes) setNonce(address,uint64) store(address,bytes32,bytes32) \
    load(address,bytes32) record() stopRecord() accesses(address) envBool(string) \
    envUint(string) envInt(string) envAddress(string) envBytes32(string) envString(string) \
    rpcUrl(string) createSelectFork(string) createSelectFork(string,uint256) createFork(string) \
    createFork(string,uint256) selectFork(uint256) toString(bytes)";
/// Common cheatcodes that are not supported, listed so that an error can name them.
const UNSUPPORTED: &str = "\
    ffi(string[]) tryFfi(string[]) expectRevert() expectRevert(bytes4) expectRevert(bytes) \
    expectEmit() expectEmit(address) expectEmit(bool,bool,bool,bool) \
    expectEmit(bool,bool,bool,bool,address) expectCall(address,bytes) \
    mockCall(address,bytes,bytes) mockCall(address,uint256,bytes,bytes) \
    mockCallRevert(address,bytes,bytes) clearMockedCalls() snapshot() snapshotState() \
    revertTo(uint256) revertToState(uint256) sign(uint256,bytes32) recordLogs() \
    getRecordedLogs() readFile(string) readLine(string) writeFile(string,string) \
    writeLine(string,string) projectRoot() parseJson(string) parseJson(string,string) \
    getCode(string) getDeployedCode(string) deployCode(string) deployCode(string,bytes) \
    getNonce(address) getLabel(address) chainId(uint256) coinbase(address) fee(uint256) \
    prevrandao(bytes32) prevrandao(uint256) txGasPrice(uint256) rollFork(uint256) activeFork() \
    makePersistent(address) skip(bool) sleep(uint256) unixTime() setEnv(string,string) \
    randomUint() randomUint(uint256,uint256) randomAddress() broadcast() startBroadcast() \
    stopBroadcast() createWallet(string) pauseGasMetering() resumeGasMetering() readCallers() \
    assumeNoRevert() envExists(string) prank(address,bool) cool(address)";

/// Each cheatcode's name, and its parameter types if it is supported, by selector.
static CHEATCODES: LazyLock<HashMap<Selector, (String, Option<DynSolType>)>> =
    LazyLock::new(|| {
        let split = |list: &'static str| {
            list.split_whitespace()
                .filter_map(|own| own.strip_suffix(')')?.split_once('('))
                .map(|(name, own)| (name.to_owned(), own.to_owned()))
        };
        let typed = VALUE_TYPES.into_iter().flat_map(|kind| {
            [
                ("envOr".into(), format!("string,{kind}")),
                ("toString".into(), kind.into()),
            ]
        });
        let supported = split(SUPPORTED)
            .chain(typed)
            .chain(assertions::signatures())
            .map(|own| (own, true));
        let entry = |((name, parameters), is_supported): ((String, String), bool)| {
            let kind = format!("({parameters})")
                .parse()
                .ok()
                .or(Some(DynSolType::Tuple(Vec::new())))
                .filter(|_| is_supported);
            (
                selector_of(&keccak256(format!("{name}({parameters})"))[..]),
                (name, kind),
            )
        };
        supported
            .chain(split(UNSUPPORTED).map(|own| (own, false)))
            .map(entry)
            .collect()
    });

struct Prank {
    /// The contract whose calls are pranked.
    of: Address,
    sender: Address,
    origin: Option<Address>,
    is_lasting: bool,
}

#[derive(Default)]
pub(super) struct Cheatcodes<'a> {
    targets: &'a [Address],
    environment: Environment,
    /// Whether setup is over, after which `warp` must not go back in time.
    is_judging: bool,
    prank: Option<Prank>,
    /// The `tx.origin` to restore after a prank.
    true_origin: Option<Address>,
    /// The addresses that had no code before `etch`.
    pub(super) etched: HashSet<Address>,
    pub(super) balances_read: HashSet<Address>,
    pub(super) reads_a_target: bool,
    /// The contracts that were called with a target's address, as a token is for its balance.
    pub(super) asked_about_a_target: HashSet<Address>,
    pub(super) console: Vec<String>,
    /// The message of an assertion that failed without reverting.
    pub(super) failure: Option<String>,
    pub(super) refusal: Option<String>,
    pub(super) missing: Option<String>,
}

impl<'a> Cheatcodes<'a> {
    pub(super) fn new(config: &'a PropertiesConfig, is_judging: bool) -> Self {
        Self {
            targets: &config.targets,
            environment: config.environment,
            is_judging,
            ..Self::default()
        }
    }

    fn log(&mut self, line: &str) {
        self.console.extend(
            (self.console.len() < MAX_CONSOLE_LINES).then(|| shorten(line, 1000).into_owned()),
        );
    }

    fn refuse(&mut self, reason: String) -> Answer {
        Answer::Revert(self.refusal.get_or_insert(reason).clone())
    }

    /// Applies any prank to the next call or creation by `caller`, and returns the pranked sender.
    fn pranked_sender(&mut self, context: &mut Context<'_>, caller: Address) -> Option<Address> {
        let Some(&Prank {
            sender,
            origin,
            is_lasting,
            ..
        }) = self.prank.as_ref().filter(|prank| prank.of == caller)
        else {
            context.tx.caller = self
                .true_origin
                .take_if(|_| self.prank.is_none() && context.journaled_state.depth <= 1)
                .unwrap_or(context.tx.caller);
            return None;
        };
        self.prank.take_if(|_| !is_lasting);
        if let Some(origin) = origin {
            self.true_origin
                .get_or_insert(std::mem::replace(&mut context.tx.caller, origin));
        }
        self.missing = context
            .journaled_state
            .load_account(sender)
            .err()
            .map(|error| error.to_string())
            .or(self.missing.take());
        Some(sender)
    }

    /// Runs a cheatcode that reads or writes an account. An error means that state is missing.
    fn on_account(
        &mut self,
        context: &mut Context<'_>,
        name: &str,
        address: Address,
        words: [U256; 2],
        arguments: &[DynSolValue],
    ) -> Result<Vec<DynSolValue>, String> {
        let journal = &mut context.journaled_state;
        let mut account = journal
            .load_account_with_code_mut(address)
            .map_err(|error| error.to_string())?
            .data;
        match name {
            "deal" => account.set_balance(words[0]),
            "setNonce" => account.set_nonce(words[0].saturating_to()),
            "etch" => {
                self.etched.extend(
                    account
                        .account()
                        .info
                        .is_empty_code_hash()
                        .then_some(address),
                );
                account.set_code_and_hash_slow(bytecode(
                    arguments[1].as_bytes().unwrap_or_default().to_vec().into(),
                ));
            }
            // All loaded slots stand in for those read since `record`. That is safe, because
            // forge-std tries each.
            "accesses" => {
                let mut slots = Vec::from_iter(account.account().storage.keys().copied());
                slots.sort_unstable();
                return Ok(vec![
                    DynSolValue::Array(
                        slots
                            .into_iter()
                            .map(|slot| B256::from(slot).into())
                            .collect(),
                    ),
                    DynSolValue::Array(Vec::new()),
                ]);
            }
            "load" => {
                self.reads_a_target |= self.targets.contains(&address);
                return Ok(vec![
                    journal
                        .sload(address, words[0])
                        .map_err(|error| error.to_string())?
                        .data
                        .into(),
                ]);
            }
            // DSTest reports a failure without reverting, by a store to the cheatcode address.
            _ if address == FOUNDRY_VM && !words[1].is_zero() => {
                _ = self
                    .failure
                    .get_or_insert_with(|| "an assertion has failed".into())
            }
            _ => {
                account.touch();
                journal
                    .sstore(address, words[0], words[1])
                    .map_err(|error| error.to_string())?;
            }
        }
        Ok(Vec::new())
    }

    fn answer(&mut self, context: &mut Context<'_>, caller: Address, input: &[u8]) -> Answer {
        let (name, kind) = match CHEATCODES.get(&selector_of(input)) {
            Some((name, Some(kind))) => (&**name, kind),
            known => {
                let name = known.map_or_else(
                    || hex::encode_prefixed(selector_of(input)),
                    |(name, _)| format!("vm.{name}"),
                );
                return self.refuse(format!("the cheatcode {name} is not supported"));
            }
        };
        let Some(arguments) = fields(kind, &input[4..]) else {
            return Answer::Revert(format!("the arguments of vm.{name} cannot be decoded"));
        };
        let word = |place: usize| {
            arguments
                .get(place)
                .and_then(DynSolValue::as_word)
                .map_or(U256::ZERO, Into::into)
        };
        let address = Address::from_word(word(0).into());
        let text = arguments
            .first()
            .and_then(DynSolValue::as_str)
            .unwrap_or_default();
        let results = match name {
            _ if name.starts_with("assert") => {
                return assertions::failure(name, &arguments).map_or(Answer::DONE, Answer::Revert);
            }
            "assume" if word(0).is_zero() => {
                return self.refuse("vm.assume is false, and history cannot be drawn again".into());
            }
            "warp" if self.is_judging && word(0) < context.block.timestamp => {
                return self.refuse(format!(
                    "vm.warp goes back to {}, before the transaction; leave it out on real history",
                    word(0)
                ));
            }
            "warp" => {
                context.block.timestamp = word(0);
                Vec::new()
            }
            "roll" => {
                context.block.number = context
                    .block
                    .number
                    .wrapping_sub(number_seen(context))
                    .wrapping_add(word(0));
                Vec::new()
            }
            "getBlockTimestamp" => vec![context.block.timestamp.into()],
            "getBlockNumber" => vec![number_seen(context).into()],
            "addr" => match crate::Key::address_of(word(0)) {
                Some(address) => vec![address.into()],
                None => return Answer::Revert("vm.addr: this is no private key".into()),
            },
            "prank" | "startPrank" | "stopPrank" => {
                let origin = arguments.get(1).and_then(DynSolValue::as_address);
                self.prank = (name != "stopPrank").then_some(Prank {
                    of: caller,
                    sender: address,
                    origin,
                    is_lasting: name == "startPrank",
                });
                Vec::new()
            }
            "deal" | "setNonce" | "etch" | "accesses" | "load" | "store" => {
                match self.on_account(context, name, address, [word(1), word(2)], &arguments) {
                    Ok(results) => results,
                    Err(missing) => {
                        return Answer::Revert(self.missing.get_or_insert(missing).clone());
                    }
                }
            }
            "toString" => vec![
                arguments[0]
                    .as_str()
                    .map_or_else(|| format_value(&arguments[0]), String::from)
                    .into(),
            ],
            "envOr" => vec![
                (self.environment.0)(text)
                    .and_then(|value| arguments[1].as_type()?.coerce_str(&value).ok())
                    .unwrap_or(arguments[1].clone()),
            ],
            // These mostly supply a fork's URL, which is not needed because the suite already runs
            // on the chain.
            "envString" | "rpcUrl" => {
                vec![(self.environment.0)(text).unwrap_or(REDACTED.into()).into()]
            }
            "createFork" | "createSelectFork" => vec![U256::ZERO.into()],
            _ if let Some(kind) = name.strip_prefix("env") => {
                match (self.environment.0)(text).and_then(|value| {
                    kind.to_lowercase()
                        .parse::<DynSolType>()
                        .ok()?
                        .coerce_str(&value)
                        .ok()
                }) {
                    Some(value) => vec![value],
                    None => {
                        return Answer::Revert(format!(
                            "vm.{name}: {text} is not set to such a value, or holds a key"
                        ));
                    }
                }
            }
            _ => Vec::new(),
        };
        Answer::Return {
            output: DynSolValue::Tuple(results).abi_encode_params(),
            gas: 0,
        }
    }

    /// Handles the events by which DSTest and Chimera log messages, and Echidna's
    /// `AssertionFailed`.
    fn read_event(&mut self, log: &Log) {
        for (name, parameters) in [
            ("log", "string"),
            ("Log", "string"),
            ("log_named_string", "string,string"),
            ("log_named_uint", "string,uint256"),
            ("log_named_int", "string,int256"),
            ("log_named_address", "string,address"),
            ("AssertionFailed", "string"),
            ("AssertionFailed", "uint256"),
            ("AssertionFailed", ""),
        ] {
            if log.topics().first() == Some(&keccak256(format!("{name}({parameters})"))) {
                let fields = format!("({parameters})")
                    .parse::<DynSolType>()
                    .ok()
                    .and_then(|kind| fields(&kind, &log.data.data));
                let line = Vec::from_iter(
                    fields
                        .iter()
                        .flatten()
                        .map(|own| own.as_str().map_or_else(|| format_value(own), String::from)),
                )
                .join(": ");
                if name == "AssertionFailed" {
                    _ = self
                        .failure
                        .get_or_insert(format!("AssertionFailed({line})"))
                } else {
                    self.log(&line)
                }
            }
        }
    }
}

fn fields(tuple: &DynSolType, data: &[u8]) -> Option<Vec<DynSolValue>> {
    Some(tuple.abi_decode_params(data).ok()?.as_fixed_seq()?.to_vec())
}

impl Observer for Cheatcodes<'_> {
    fn call(&mut self, context: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        if let Some(input) = input_for(FOUNDRY_VM, context, call) {
            return Some(self.answer(context, call.caller, &input).into_outcome(call));
        } else if let Some(input) = input_for(DEV_CONSOLE, context, call) {
            console::line(&input)
                .into_iter()
                .for_each(|line| self.log(&line));
            return Some(Answer::DONE.into_outcome(call));
        }
        let is_named = |target: &Address| {
            memchr::memmem::find(&call.input.as_bytes(context), &target[..]).is_some()
        };
        self.reads_a_target |= self.targets.contains(&call.target_address);
        self.asked_about_a_target.extend(
            self.targets
                .iter()
                .any(is_named)
                .then_some(call.target_address),
        );
        if call.scheme != CallScheme::DelegateCall {
            call.caller = self
                .pranked_sender(context, call.caller)
                .unwrap_or(call.caller);
        }
        None
    }

    fn creator(&mut self, context: &mut Context<'_>, caller: Address) -> Option<Address> {
        self.pranked_sender(context, caller)
    }

    fn logged(&mut self, context: &Context<'_>) {
        context
            .journaled_state
            .logs
            .last()
            .into_iter()
            .for_each(|log| self.read_event(log));
    }

    fn sees_opcodes(&self) -> bool {
        true
    }

    fn read_balance(&mut self, account: Address) {
        self.reads_a_target |= self.targets.contains(&account);
        self.balances_read.insert(account);
    }
}
