//! Inspects a deployed contract: the implementations behind it, and its name, symbol and decimals.

use std::collections::BTreeSet;

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, Bytes, U256, keccak256};
use chaintape_contracts::{Bytecode, instructions};
use chaintape_core::text::{printable, shorten};
use chaintape_evm::{Context, Observer, Rules, State, StateError, observed_view};
use revm::{
    bytecode::opcode,
    interpreter::{CallInputs, CallOutcome, CallScheme, Gas, InstructionResult, InterpreterResult},
};

use serde::{Deserialize, Serialize};

use super::TokenKind;

/// The longest chain of proxies that is followed.
const MAX_HOPS: usize = 4;
const MAX_FACETS: usize = 256;
/// The first bytes of EIP-1167's minimal proxy and its variants, including the one with `PUSH0`.
const MINIMAL_STARTS: [&[u8]; 3] = [
    b"\x36\x3d\x3d\x37",
    b"\x3d\x3d\x3d\x3d\x36",
    b"\x5f\x5f\x36\x5f",
];

/// The mechanism by which an address runs another account's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum ProxyKind {
    Eip1967,
    Beacon,
    Minimal,
    Diamond,
    Eip7702,
    /// Any other contract that delegates calls, such as a Safe.
    Other,
}

/// Displays with its indefinite article, such as "a beacon proxy".
impl std::fmt::Display for ProxyKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Eip1967 => "an EIP-1967 proxy",
            Self::Beacon => "a beacon proxy",
            Self::Minimal => "a minimal proxy",
            Self::Diamond => "a diamond",
            Self::Eip7702 => "an EIP-7702 account",
            Self::Other => "a proxy",
        })
    }
}

/// What the state at one block shows about a contract.
#[derive(Debug, Clone, Default)]
pub struct Deployment {
    /// The contract's own code, followed by that of its implementations or facets, each with its
    /// address.
    pub codes: Vec<(Address, Bytes)>,
    /// The kind of proxy, if the contract is one.
    pub proxy: Option<ProxyKind>,
    /// The result of `name()`, made safe for a terminal.
    pub name: Option<String>,
    /// The result of `symbol()`, made safe for a terminal.
    pub symbol: Option<String>,
    /// The result of `decimals()`.
    pub decimals: Option<u8>,
    /// The behaviour of the contract's balances, if it is a fungible token.
    pub token: Option<TokenKind>,
}

/// Records the addresses that a call is delegated to, and stops it after `most` of them.
struct DelegateCallTracer {
    input: Bytes,
    found: Vec<Address>,
    most: usize,
}

impl Observer for DelegateCallTracer {
    fn call(&mut self, context: &mut Context<'_>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        if inputs.scheme != CallScheme::DelegateCall
            || !inputs.input.as_bytes(context).starts_with(&self.input)
        {
            return None;
        }
        self.found.push(inputs.bytecode_address);
        let stop = InterpreterResult::new(
            InstructionResult::Stop,
            Bytes::new(),
            Gas::new(inputs.gas_limit),
        );
        (self.found.len() >= self.most)
            .then(|| CallOutcome::new(stop, inputs.return_memory_offset.clone()))
    }
}

fn may_delegate(code: &[u8]) -> bool {
    instructions(code).any(|(own, _)| own == opcode::DELEGATECALL)
}

/// Calls a function without arguments, and returns its output if it succeeds.
pub(super) fn ask(
    rules: &Rules,
    state: &dyn State,
    contract: Address,
    signature: &str,
) -> Option<Bytes> {
    let call = (contract, Bytes::copy_from_slice(&keccak256(signature)[..4]));
    observed_view(rules, state, call, &mut ())
        .ok()
        .filter(|result| result.is_success())?
        .into_output()
}

impl Deployment {
    /// Finds all code that runs for `address`. Returns `None` if the address has no code.
    ///
    /// A proxy is detected by calling an unknown selector and tracing the `DELEGATECALL`, which
    /// works wherever it stores its implementation.
    pub fn locate(
        rules: &Rules,
        state: &dyn State,
        address: Address,
    ) -> Result<Option<Self>, StateError> {
        let code_of = |address| {
            Ok(state
                .account(address)?
                .and_then(|account| account.code)
                .unwrap_or_default())
        };
        let own = code_of(address)?;
        let mut deployment = Self {
            codes: vec![(address, own.original_bytes())],
            ..Self::default()
        };
        if own.original_bytes().is_empty() {
            return Ok(None);
        } else if let Some(delegate) = own.eip7702_address() {
            deployment
                .codes
                .push((delegate, code_of(delegate)?.original_bytes()));
            deployment.proxy = Some(ProxyKind::Eip7702);
        }
        let known = deployment.codes.len();
        for most in 1..=MAX_HOPS {
            let input = Bytes::copy_from_slice(&keccak256("chaintape()")[..4]);
            let mut hops = DelegateCallTracer {
                input: input.clone(),
                found: Vec::new(),
                most,
            };
            if deployment
                .codes
                .last()
                .is_some_and(|(_, code)| may_delegate(code))
            {
                drop(observed_view(rules, state, (address, input), &mut hops));
            }
            let Some(&next) = hops.found.get(most - 1) else {
                break;
            };
            deployment
                .codes
                .push((next, code_of(next)?.original_bytes()));
        }
        if deployment.codes.len() > known && deployment.proxy.is_none() {
            let is_set = |name| {
                let slot =
                    U256::from_be_bytes(keccak256(format!("eip1967.proxy.{name}")).0) - U256::ONE;
                state.storage(address, slot).map(|word| !word.is_zero())
            };
            deployment.proxy = Some(match own.original_byte_slice() {
                code if MINIMAL_STARTS.iter().any(|start| code.starts_with(start))
                    && code.len() < 64 =>
                {
                    ProxyKind::Minimal
                }
                _ if is_set("implementation")? => ProxyKind::Eip1967,
                _ if is_set("beacon")? => ProxyKind::Beacon,
                _ => ProxyKind::Other,
            });
        } else if may_delegate(own.original_byte_slice()) {
            let list = ask(rules, state, address, "facetAddresses()");
            let list = list.and_then(|list| {
                DynSolType::Array(Box::new(DynSolType::Address))
                    .abi_decode(&list)
                    .ok()
            });
            for facet in list
                .iter()
                .filter_map(DynSolValue::as_array)
                .flatten()
                .filter_map(DynSolValue::as_address)
                .take(MAX_FACETS)
            {
                deployment
                    .codes
                    .push((facet, code_of(facet)?.original_bytes()));
                deployment.proxy = Some(ProxyKind::Diamond);
            }
        }
        Ok(Some(deployment))
    }

    /// The contract's address.
    pub fn address(&self) -> Address {
        self.codes
            .first()
            .map(|(address, _)| *address)
            .unwrap_or_default()
    }

    /// The constants in the code that are long enough to be addresses.
    pub fn constants(&self) -> BTreeSet<U256> {
        let pushed = self
            .codes
            .iter()
            .flat_map(|(_, code)| instructions(code))
            .filter(|(_, bytes)| bytes.len() >= 19);
        pushed
            .map(|(_, bytes)| U256::from_be_slice(bytes))
            .collect()
    }

    /// The bytecode of the contract and its implementations together.
    pub fn bytecode(&self) -> Bytecode {
        Bytecode::new(self.codes.iter().map(|(_, code)| code.clone()).collect())
    }

    /// Classifies the contract as a token, by simulating a transfer.
    pub fn token_kind(
        &self,
        code: &Bytecode,
        rules: &Rules,
        state: &dyn State,
    ) -> Option<TokenKind> {
        let is_opaque = self
            .codes
            .last()
            .is_some_and(|(_, code)| may_delegate(code));
        TokenKind::of(code, rules, state, self.address(), is_opaque)
    }

    /// Reads only a contract's name, symbol and decimals.
    pub fn named(rules: &Rules, state: &dyn State, address: Address) -> Self {
        let answer =
            |signature| ask(rules, state, address, signature).filter(|answer| !answer.is_empty());
        let text = |answer: Bytes| {
            // Early tokens such as MKR return a `bytes32`.
            let short = || {
                String::from_utf8_lossy(&answer)
                    .trim_end_matches('\0')
                    .to_owned()
            };
            let text = if answer.len() == 32 {
                short()
            } else {
                DynSolType::String
                    .abi_decode(&answer)
                    .ok()?
                    .as_str()?
                    .into()
            };
            Some(printable(&shorten(text.trim(), 60)).into_owned()).filter(|text| !text.is_empty())
        };
        Self {
            name: answer("name()").and_then(text),
            symbol: answer("symbol()").and_then(text),
            decimals: answer("decimals()")
                .and_then(|word| U256::try_from_be_slice(&word)?.try_into().ok()),
            ..Self::default()
        }
    }
}
