//! A call tree as text.

use alloy_primitives::hex;
use chaintape_contracts::Decoder;
use chaintape_core::text::printable;
use chaintape_evm::{CallTree, Frame};

/// Deeper frames are drawn at this depth, with their own depth as a number.
const DEEPEST_INDENT: usize = 40;

/// One line for each frame, fit for a terminal. Data that is not decoded is cut short unless `in_full`.
pub fn trace_lines(calls: &CallTree, decoder: &Decoder, in_full: bool) -> Vec<String> {
    let frames = calls.frames();
    // Whether another frame follows each one under the same parent.
    let mut has_sibling = vec![false; frames.len()];
    let mut later_at_depth = Vec::new();
    for (index, frame) in frames.iter().enumerate().rev() {
        later_at_depth.resize(frame.depth + 1, false);
        has_sibling[index] = std::mem::replace(&mut later_at_depth[frame.depth], true);
    }
    let mut rails = Vec::new();
    let line = |(frame, has_sibling): (&Frame, bool)| {
        rails.truncate(frame.depth);
        let indent: String =
            rails.iter().skip(1).take(DEEPEST_INDENT).map(|&goes_on| if goes_on { "│  " } else { "   " }).collect();
        let branch = match (frame.depth, has_sibling) {
            (0, _) => String::new(),
            (depth, _) if depth > DEEPEST_INDENT => format!("[{depth}] "),
            (_, true) => "├─ ".into(),
            (_, false) => "└─ ".into(),
        };
        rails.push(has_sibling);
        format!("{indent}{branch}{}", describe_frame(frame, decoder, in_full))
    };
    frames.iter().zip(has_sibling).map(line).collect()
}

/// A frame on one line, fit for a terminal.
pub fn describe_frame(frame: &Frame, decoder: &Decoder, in_full: bool) -> String {
    let data = |bytes: &[u8]| match bytes.get(..36) {
        Some(start) if !in_full && bytes.len() > 36 => {
            format!("{}… ({} bytes)", hex::encode_prefixed(start), bytes.len())
        }
        _ => hex::encode_prefixed(bytes),
    };
    let callee = frame.kind.is_call().then_some(frame.to);
    let mut line = format!("{} {:#x} → {:#x}", frame.kind, frame.from(), frame.to);
    if !frame.value.is_zero() {
        line += &format!(" value {}", frame.value);
    }
    if !frame.input.is_empty() {
        line +=
            &format!(" {}", callee.and_then(|to| decoder.call(to, &frame.input)).unwrap_or_else(|| data(&frame.input)));
    }
    let ending = match (&frame.error, frame.output.is_empty()) {
        (None, true) => String::new(),
        (None, false) => format!(
            " ⇒ {}",
            callee
                .and_then(|to| decoder.output(to, &frame.input, &frame.output))
                .unwrap_or_else(|| data(&frame.output))
        ),
        (Some(error), true) => format!(" ✗ {error}"),
        (Some(_), false) => format!(" ✗ {}", decoder.revert(&frame.output)),
    };
    printable(&decoder.with_labels(&format!("{line} [{} gas]{ending}", frame.gas_used))).into_owned()
}
