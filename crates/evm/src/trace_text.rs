//! A call tree as text.

use alloy_primitives::hex;
use chaintape_core::text::printable;

use crate::{CallTree, Decoder, Frame};

/// Deeper frames are drawn at this depth, with their own depth as a number.
const DEEPEST_INDENT: usize = 40;

impl CallTree {
    /// One line for each frame, fit for a terminal. Data that is not decoded is cut short unless `in_full`.
    pub fn lines(&self, decoder: &Decoder, in_full: bool) -> Vec<String> {
        let frames = self.frames();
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
            format!("{indent}{branch}{}", decoder.describe(frame, in_full))
        };
        frames.iter().zip(has_sibling).map(line).collect()
    }
}

impl Decoder {
    /// A frame on one line, fit for a terminal.
    pub fn describe(&self, frame: &Frame, in_full: bool) -> String {
        let data = |bytes: &[u8]| match bytes.get(..36) {
            Some(start) if !in_full && bytes.len() > 36 => {
                format!("{}… ({} bytes)", hex::encode_prefixed(start), bytes.len())
            }
            _ => hex::encode_prefixed(bytes),
        };
        let mut line = format!("{} {:#x} → {:#x}", frame.kind, frame.from(), frame.to);
        if !frame.value.is_zero() {
            line += &format!(" value {}", frame.value);
        }
        if !frame.input.is_empty() {
            line += &format!(" {}", self.call(frame).unwrap_or_else(|| data(&frame.input)));
        }
        let ending = match (&frame.error, frame.output.is_empty()) {
            (None, true) => String::new(),
            (None, false) => format!(" ⇒ {}", self.output(frame).unwrap_or_else(|| data(&frame.output))),
            (Some(error), true) => format!(" ✗ {error}"),
            (Some(_), false) => format!(" ✗ {}", self.revert(&frame.output)),
        };
        printable(&self.with_labels(&format!("{line} [{} gas]{ending}", frame.gas_used))).into_owned()
    }
}
