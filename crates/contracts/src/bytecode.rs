//! Analyses runtime bytecode: its selectors, the events that it may emit, and the artifact that it
//! was compiled as.

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use alloy_dyn_abi::DynSolType;
use alloy_json_abi::{AbiItem, JsonAbi};
use alloy_primitives::{Bytes, Selector, U256, hex, keccak256};
use evmole::{ContractInfoArgs, StateMutability, contract_info};

static WELL_KNOWN: LazyLock<JsonAbi> = LazyLock::new(|| {
    JsonAbi::parse(
        include_str!("well_known.txt")
            .lines()
            .filter(|line| !line.starts_with('#')),
    )
    .unwrap_or_default()
});

/// An ABI of the functions and events that many contracts have.
pub fn well_known() -> &'static JsonAbi {
    &WELL_KNOWN
}

/// Iterates over the opcodes in `code`, each with the bytes that it pushes.
pub fn instructions(mut code: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    const PUSH0: u8 = 0x5f;
    std::iter::from_fn(move || {
        let (&first, after) = code.split_first()?;
        let length = first
            .checked_sub(PUSH0)
            .filter(|&length| length <= 32)
            .unwrap_or(0);
        let (pushed, rest) = after.split_at_checked(length.into())?;
        code = rest;
        Some((first, pushed))
    })
}

/// All code that runs for one address: its own, and that of its implementation or facets.
#[derive(Debug, Clone, Default)]
pub struct Bytecode {
    codes: Vec<Bytes>,
    selectors: BTreeSet<Selector>,
}

impl Bytecode {
    /// Extracts the selectors from each code's dispatcher.
    pub fn new(codes: Vec<Bytes>) -> Self {
        let functions = codes
            .iter()
            .flat_map(|code| contract_info(ContractInfoArgs::new(code).with_selectors()).functions);
        Self {
            selectors: functions
                .flatten()
                .map(|function| function.selector.into())
                .collect(),
            codes,
        }
    }

    /// The selectors of the contract's functions.
    pub fn selectors(&self) -> &BTreeSet<Selector> {
        &self.selectors
    }

    /// Guesses which functions are views without arguments, and which can change state. Returns
    /// their selectors in that order.
    pub fn getters_and_actions(&self) -> [BTreeSet<Selector>; 2] {
        let mut found = [BTreeSet::new(), BTreeSet::new()];
        for code in &self.codes {
            let functions = contract_info(
                ContractInfoArgs::new(code)
                    .with_arguments()
                    .with_state_mutability(),
            )
            .functions;
            for function in functions.into_iter().flatten() {
                let is_view = matches!(
                    function.state_mutability,
                    Some(StateMutability::View | StateMutability::Pure)
                );
                if !is_view
                    || function
                        .arguments
                        .is_some_and(|arguments| arguments.is_empty())
                {
                    found[usize::from(!is_view)].insert(function.selector.into());
                }
            }
        }
        found
    }

    /// Guesses the state variables that the code uses. Each is a slot, and the byte range that the
    /// variable or a mapping's value takes, counted from the low end.
    pub fn variables(&self) -> Vec<(U256, Range<usize>)> {
        let records = self
            .codes
            .iter()
            .flat_map(|code| contract_info(ContractInfoArgs::new(code).with_storage()).storage);
        let variable = |record: evmole::StorageRecord| {
            let bytes = match record
                .r#type
                .rsplit("=> ")
                .next()
                .and_then(|kind| kind.trim_end_matches(')').parse().ok())
            {
                Some(DynSolType::Address) => 20,
                Some(DynSolType::Bool) => 1,
                Some(DynSolType::Uint(bits) | DynSolType::Int(bits)) => bits / 8,
                Some(DynSolType::FixedBytes(bytes)) => bytes,
                _ => 32,
            };
            (
                U256::from_be_bytes(record.slot),
                usize::from(record.offset)..usize::from(record.offset) + bytes,
            )
        };
        records.flatten().map(variable).collect()
    }

    /// Whether the code has the function with this signature, such as `balanceOf(address)`.
    pub fn has_function(&self, signature: &str) -> bool {
        self.selectors.contains(
            &keccak256(signature)[..4]
                .try_into()
                .unwrap_or(Selector::ZERO),
        )
    }

    /// Whether the code contains the topic of the event with this signature.
    pub fn has_event(&self, signature: &str) -> bool {
        // An optimiser may shift or adjust a constant, so the topic's outer bytes are ignored.
        let topic = keccak256(signature);
        self.codes
            .iter()
            .any(|code| code.windows(28).any(|window| *window == topic[2..30]))
    }

    /// An ABI of the [well-known](well_known) functions and events that the code has.
    pub fn abi(&self) -> JsonAbi {
        let is_there = |item: &AbiItem<'_>| match item {
            AbiItem::Function(function) => self.selectors.contains(&function.selector()),
            AbiItem::Event(event) => self.has_event(&event.signature()),
            _ => false,
        };
        let mut abi: JsonAbi = WELL_KNOWN.items().filter(is_there).collect();
        // ERC-721's events have the same topics, and index their third field too.
        if self.has_function("ownerOf(uint256)") {
            let events = abi
                .events
                .iter_mut()
                .filter(|(name, _)| ["Transfer", "Approval"].contains(&name.as_str()));
            for last in events
                .flat_map(|(_, overloads)| overloads)
                .filter_map(|event| event.inputs.last_mut())
            {
                last.name = "tokenId".into();
                last.indexed = true;
            }
        }
        abi
    }
}

/// Strips the compiler's trailing metadata from code in hex. The last two bytes give its length.
fn without_metadata(code: &str) -> &str {
    let length = code
        .len()
        .checked_sub(4)
        .and_then(|at| usize::from_str_radix(code.get(at..)?, 16).ok());
    let start = length.and_then(|length| code.len().checked_sub(2 * length + 4));
    // The metadata is a small CBOR map, whose first byte is `0xa_`.
    start
        .filter(|&start| code.get(start..start + 1) == Some("a"))
        .and_then(|start| code.get(..start))
        .unwrap_or(code)
}

/// Compares deployed code with an artifact's runtime code. Returns `None` if they differ, and
/// otherwise whether their metadata match too.
///
/// solc leaves zeros for immutables and underscores for libraries, and Vyper appends immutables to
/// the code.
pub(crate) fn compare(deployed: &[u8], artifact: &str, is_vyper: bool) -> Option<bool> {
    let whole = hex::encode(deployed);
    let written = artifact.trim_start_matches("0x").to_ascii_lowercase();
    if is_vyper {
        return (!written.is_empty() && whole.starts_with(&written)).then_some(true);
    }
    let real = without_metadata(&whole).as_bytes();
    let model = without_metadata(&written).as_bytes();
    let mut place = 0;
    while real.len() == model.len() && place < model.len() {
        let rest = &model[place..];
        let is_gap = |length: usize| {
            rest.get(2..2 + length)
                .is_some_and(|digits| digits.iter().all(|&digit| digit == b'0'))
        };
        place += match rest {
            [b'_', ..] => 40,
            _ if real[place..].get(..2) != rest.get(..2) => return None,
            [b'7', b'f', ..] if is_gap(64) => 66,
            // A library's code begins with its own address.
            [b'7', b'3', ..] if place == 0 && is_gap(40) => 42,
            _ => 2,
        };
    }
    (place > 0).then(|| whole.get(real.len()..) == written.get(model.len()..))
}
