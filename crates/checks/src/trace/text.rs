//! Formats a trace as text that is safe for a terminal.

use std::collections::{BTreeMap, BTreeSet};

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, I256, Log, U256, hex};
use chaintape_contracts::{Decoder, Interface, format_value, well_known};
use chaintape_core::text::{printable, shorten};
use chaintape_evm::{CallTree, Frame, FrameKind, StorageChange};
use chaintape_history::Transfer;
use serde::{Deserialize, Serialize};

use super::{Token, Trace};
use crate::activity::subtree;

/// The deepest indentation. Deeper frames show their depth as a number.
const MAX_INDENT: usize = 40;
const MAX_VALUE_CHARS: usize = 500;
/// The token functions in which every number is an amount of the token.
const ABOUT_AMOUNTS: [&str; 6] = [
    "transfer",
    "transferFrom",
    "approve",
    "allowance",
    "balanceOf",
    "totalSupply",
];
const PRECOMPILES: [&str; 10] = [
    "ecrecover",
    "sha256",
    "ripemd160",
    "identity",
    "modexp",
    "ecAdd",
    "ecMul",
    "ecPairing",
    "blake2f",
    "pointEvaluation",
];
const MARK: &str = "◀ the check fails here";

pub(super) fn is_about_amounts(input: &[u8]) -> bool {
    let mut functions = ABOUT_AMOUNTS
        .iter()
        .filter_map(|name| well_known().function(name))
        .flatten();
    functions.any(|function| input.starts_with(&function.selector()[..]))
}

/// A trace, formatted as lines of text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceText {
    /// Each call and event, with its depth.
    pub calls: Vec<(usize, String)>,
    /// Each account's gains and losses, without gas fees.
    pub gains: Vec<String>,
    /// Each storage change.
    pub storage: Vec<String>,
    /// Each contract name that the other lines use, with its full address.
    pub contracts: Vec<String>,
}

struct TraceFormatter<'a> {
    trace: &'a Trace,
    decoder: &'a Decoder,
    /// Labels for the addresses that `decoder` has none for.
    names: Decoder,
    in_full: bool,
}

fn amount(raw: U256, token: Option<&Token>) -> String {
    match token {
        Some(token) if raw == U256::MAX => format!("{raw} (unlimited {})", token.symbol),
        Some(token) if !raw.is_zero() => format!("{raw} ({})", token.amount(raw)),
        _ => raw.to_string(),
    }
}

/// The index of the `DELEGATECALL` by which the frame at `place` forwards its call to an
/// implementation, if it does.
fn forwarded_to(frames: &[Frame], place: usize) -> Option<usize> {
    let frame = &frames[place];
    let below = subtree(frames, place);
    let last = below
        .iter()
        .rposition(|inner| inner.depth == frame.depth + 1)?;
    let hop = &below[last];
    let is_same = frame.input.starts_with(&hop.input) || hop.input.starts_with(&frame.input);
    (frame.kind.is_call()
        && hop.kind == FrameKind::DelegateCall
        && is_same
        && hop.selector() == frame.selector()
        && hop.output == frame.output)
        .then_some(place + last)
}

impl TraceFormatter<'_> {
    fn labelled(&self, text: &str) -> String {
        printable(&self.names.with_labels(&self.decoder.with_labels(text))).into_owned()
    }

    fn value(&self, value: &DynSolValue, token: Option<&Token>) -> String {
        match value {
            DynSolValue::Uint(raw, _) => amount(*raw, token),
            _ if self.in_full => format_value(value),
            _ => shorten(&format_value(value), MAX_VALUE_CHARS).into_owned(),
        }
    }

    fn data(&self, bytes: &[u8]) -> String {
        match bytes.get(..36) {
            _ if bytes.len() == 32 && bytes[..16] == [0; 16] => {
                U256::from_be_slice(bytes).to_string()
            }
            Some(start) if !self.in_full && bytes.len() > 36 => {
                format!("{}… ({} bytes)", hex::encode_prefixed(start), bytes.len())
            }
            _ => hex::encode_prefixed(bytes),
        }
    }

    /// The source line at which the frame at index `place` failed.
    fn source_line(&self, place: usize) -> Option<String> {
        let code = &self.trace.calls.frames()[place].code;
        let map = self
            .decoder
            .code(code)?
            .source_map()
            .filter(|map| map.fits(code))?;
        // With via-IR, the generated code that reverts is mapped to the whole contract.
        let is_statement = |(.., line): &(_, _, &str)| {
            !["contract ", "abstract contract ", "library "]
                .iter()
                .any(|word| line.starts_with(word))
        };
        let (file, number, line) = self
            .trace
            .details
            .branches
            .get(&place)?
            .iter()
            .rev()
            .filter_map(|&offset| map.line_at(offset))
            .find(is_statement)?;
        Some(format!("at {file}:{number}: {}", shorten(line, 200)))
    }

    /// Formats one call. `hops` holds the indexes of its frame and of the frames that it is
    /// forwarded to.
    fn call(&self, hops: &[usize]) -> String {
        let frames = self.trace.calls.frames();
        let frame = &frames[hops[0]];
        let last = &frames[hops[hops.len() - 1]];
        let token = self
            .trace
            .details
            .tokens
            .get(&frame.storage_address)
            .filter(|_| is_about_amounts(&frame.input));
        let code = frame
            .kind
            .is_call()
            .then(|| last.delegate.unwrap_or(last.to));
        let show = &|value: &_| self.value(value, token);
        let mut line = format!("{} {:#x} → {:#x}", frame.kind, frame.from(), frame.to);
        line.extend(
            hops[1..]
                .iter()
                .map(|&hop| frames[hop].to)
                .chain(last.delegate)
                .map(|code| format!(" via {code:#x}")),
        );
        if !frame.value.is_zero() {
            line += &format!(" value {}", amount(frame.value, Some(&Token::ether())));
        }
        if !frame.input.is_empty() {
            line += &format!(
                " {}",
                code.and_then(|code| self.decoder.call(code, &frame.input, show))
                    .unwrap_or_else(|| self.data(&frame.input))
            );
        }
        let output =
            || code.and_then(|code| self.decoder.output(code, &frame.input, &frame.output, show));
        let ending = match (&frame.error, frame.output.is_empty()) {
            (None, true) => String::new(),
            (None, false) => format!(
                " ⇒ {}",
                output().unwrap_or_else(|| self.data(&frame.output))
            ),
            (Some(error), true) => format!(" ✗ {error}"),
            (Some(_), false) => format!(" ✗ {}", self.decoder.revert(&frame.output)),
        };
        let is_marked = hops
            .iter()
            .any(|hop| self.trace.details.marks.contains(hop));
        format!(
            "{} {}",
            self.labelled(&format!("{line} [{} gas]{ending}", frame.gas_used)),
            if is_marked { MARK } else { "" }
        )
        .trim_end()
        .into()
    }

    fn event(&self, frame: &Frame, log: &Log) -> String {
        let is_amount = Transfer::of(log).is_some()
            || Transfer::is_wrapping(log)
            || well_known()
                .event("Approval")
                .is_some_and(|own| log.topics().first() == Some(&own[0].selector()));
        let token = self
            .trace
            .details
            .tokens
            .get(&log.address)
            .filter(|_| is_amount);
        let event = self
            .decoder
            .event(frame.delegate.unwrap_or(frame.to), log, &|value| {
                self.value(value, token)
            });
        self.labelled(&format!(
            "emit {event}{}",
            if frame.survived { "" } else { " (reverted)" }
        ))
    }

    fn calls(&self) -> Vec<(usize, String)> {
        let frames = self.trace.calls.frames();
        let mut logs = self.trace.details.logs.iter().peekable();
        // The depth at which each frame's children are drawn. `sources` holds the source lines to
        // print when their frames end.
        let mut depths = BTreeMap::<usize, usize>::new();
        let mut lines = Vec::new();
        let mut open = Vec::<(usize, usize)>::new();
        let mut sources = BTreeMap::new();
        for place in 0..=frames.len() {
            let mut end_up_to =
                |open: &mut Vec<(usize, usize)>, depth: usize, lines: &mut Vec<_>| {
                    let ended = open.split_off(depth.min(open.len()));
                    lines.extend(
                        ended
                            .into_iter()
                            .rev()
                            .filter_map(|(own, drawn)| Some((drawn, sources.remove(&own)?))),
                    );
                };
            while let Some((emitter, _, log)) = logs.next_if(|(_, begun, _)| *begun <= place) {
                let Some((frame, depth)) = frames.get(*emitter).zip(depths.get(emitter)) else {
                    continue;
                };
                end_up_to(&mut open, frame.depth + 1, &mut lines);
                lines.push((*depth, self.event(frame, log)));
            }
            end_up_to(
                &mut open,
                frames.get(place).map_or(0, |frame| frame.depth),
                &mut lines,
            );
            let Some(frame) = frames.get(place) else {
                break;
            };
            if !depths.contains_key(&place) {
                let hops = Vec::from_iter(std::iter::successors(Some(place), |&own| {
                    forwarded_to(frames, own)
                }));
                let depth = open.last().map_or(0, |own| own.1);
                lines.push((depth, self.call(&hops)));
                depths.extend(hops.iter().map(|&hop| (hop, depth + 1)));
            }
            // A frame that only bubbles up a revert is not its origin.
            let is_passed_on = || {
                subtree(frames, place)[1..].iter().any(|inner| {
                    inner.error.is_some()
                        && inner.output == frame.output
                        && !inner.output.is_empty()
                })
            };
            sources.extend(
                frame
                    .error
                    .as_ref()
                    .filter(|_| !is_passed_on())
                    .and_then(|_| Some((place, self.labelled(&self.source_line(place)?)))),
            );
            open.push((place, depths[&place]));
        }
        lines
    }

    fn gains(&self) -> Vec<String> {
        let line = |(&(token, account), gain): (&(Option<Address>, Address), &I256)| {
            let unit = token.map_or(Some(Token::ether()), |token| {
                self.trace.details.tokens.get(&token).cloned()
            });
            let raw = gain.unsigned_abs();
            let of = token
                .map(|token| format!(" of {token:#x}"))
                .unwrap_or_default();
            self.labelled(&format!(
                "{account:#x} {} {}{of}",
                if gain.is_negative() { "loses" } else { "gains" },
                amount(raw, unit.as_ref())
            ))
        };
        self.trace.details.gains.iter().map(line).collect()
    }

    /// The interface of each code that ran on an account's storage, with the implementation's
    /// first.
    fn interfaces_on(&self, account: Address) -> Vec<&Interface> {
        let mut seen = BTreeSet::new();
        let own = self
            .trace
            .calls
            .frames()
            .iter()
            .rev()
            .filter(|frame| frame.storage_address == account && seen.insert(frame.to));
        own.filter_map(|frame| self.decoder.code(&frame.code))
            .collect()
    }

    fn storage(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for changes in self.trace.storage.chunk_by(|a, b| a.address == b.address) {
            let address = changes[0].address;
            let interfaces = self.interfaces_on(changes[0].address);
            for change @ &StorageChange {
                slot,
                before,
                after,
                ..
            } in changes
            {
                let layouts = interfaces
                    .iter()
                    .flat_map(|interface| interface.layouts().flatten());
                let named = layouts
                    .map(|layout| {
                        layout.changes_in(slot, [before, after], &self.trace.details.preimages)
                    })
                    .find(|named| !named.is_empty());
                lines.extend(named.is_none().then(|| self.labelled(&change.to_string())));
                for (name, values) in named.into_iter().flatten() {
                    let is_amount = ["balance", "supply", "allowance"]
                        .iter()
                        .any(|word| name.to_lowercase().contains(word));
                    let [before, after] = values.map(|value| {
                        self.value(
                            &value,
                            self.trace
                                .details
                                .tokens
                                .get(&address)
                                .filter(|_| is_amount),
                        )
                    });
                    lines.push(self.labelled(&format!("{address:#x} {name}: {before} → {after}")));
                }
            }
        }
        lines
    }
}

impl Trace {
    /// Formats the trace. Data that cannot be decoded is truncated unless `in_full` is set.
    pub fn to_text(&self, decoder: &Decoder, in_full: bool) -> TraceText {
        let mut formatter = TraceFormatter {
            trace: self,
            decoder,
            names: Decoder::default(),
            in_full,
        };
        let mut contracts = Vec::new();
        let frames = self
            .calls
            .frames()
            .iter()
            .filter(|frame| frame.kind.is_call());
        let codes: BTreeMap<_, _> = frames
            .map(|frame| (frame.delegate.unwrap_or(frame.to), &frame.code))
            .collect();
        for (address, code) in codes
            .into_iter()
            .filter(|(address, _)| !decoder.is_labelled(*address))
        {
            let precompile = (1..=PRECOMPILES.len()).find(|&number| {
                address == Address::with_last_byte(number as u8) && code.is_empty()
            });
            // The implementation's name says more than the proxy's.
            let all = self.calls.frames();
            let behind = all
                .iter()
                .position(|frame| frame.to == address)
                .and_then(|place| forwarded_to(all, place));
            let names = behind
                .map(|hop| &all[hop].code)
                .into_iter()
                .chain([code])
                .filter_map(|code| decoder.code(code)?.name.clone());
            let name = self
                .details
                .tokens
                .get(&address)
                .map(|token| token.symbol.clone())
                .into_iter()
                .chain(names)
                .next();
            // Any contract can claim any name, so the start of its address is shown too.
            let name = name.map(|name| {
                format!(
                    "{}[{:.6}]",
                    printable(&shorten(&name, 40)),
                    format!("{address:#x}")
                )
            });
            if let Some(name) = precompile
                .map(|number| PRECOMPILES[number - 1].to_owned())
                .or(name)
            {
                contracts.push(format!("{name} is {address:#x}"));
                formatter.names.label(address, name);
            }
        }
        TraceText {
            calls: formatter.calls(),
            gains: formatter.gains(),
            storage: formatter.storage(),
            contracts,
        }
    }
}

/// Draws lines as a tree, given the depth of each.
pub fn draw_tree(lines: &[(usize, String)]) -> Vec<String> {
    // Whether each line has a later sibling.
    let mut has_sibling = vec![false; lines.len()];
    let mut later_at_depth = Vec::new();
    for (index, &(depth, _)) in lines.iter().enumerate().rev() {
        later_at_depth.resize(depth + 1, false);
        has_sibling[index] = std::mem::replace(&mut later_at_depth[depth], true);
    }
    let mut rails = Vec::new();
    let line = |((depth, text), has_sibling): (&(usize, String), bool)| {
        rails.truncate(*depth);
        let indent: String = rails
            .iter()
            .skip(1)
            .take(MAX_INDENT)
            .map(|&goes_on| if goes_on { "│  " } else { "   " })
            .collect();
        let branch = match (*depth, has_sibling) {
            (0, _) => String::new(),
            (depth, _) if depth > MAX_INDENT => format!("[{depth}] "),
            (_, true) => "├─ ".into(),
            (_, false) => "└─ ".into(),
        };
        rails.push(has_sibling);
        format!("{indent}{branch}{text}")
    };
    lines.iter().zip(has_sibling).map(line).collect()
}

/// Draws a bare call tree, without events or storage changes.
pub fn trace_lines(calls: &CallTree, decoder: &Decoder, in_full: bool) -> Vec<String> {
    draw_tree(
        &Trace {
            calls: calls.clone(),
            ..Trace::default()
        }
        .to_text(decoder, in_full)
        .calls,
    )
}
