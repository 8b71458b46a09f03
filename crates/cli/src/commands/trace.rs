//! A call tree as text.

use std::io::{self, Write};

use alloy_primitives::hex;
use chaintape_core::text::printable;
use chaintape_evm::{CallTree, Frame, describe_revert};
use console::style;

/// Deeper frames are drawn at this depth, with their own depth as a number.
const DEEPEST_INDENT: usize = 40;

pub(super) fn write_tree(out: &mut dyn Write, calls: &CallTree, in_full: bool) -> io::Result<()> {
    let frames = calls.frames();
    // Whether another frame follows each one under the same parent.
    let mut has_sibling = vec![false; frames.len()];
    let mut later_at_depth = Vec::new();
    for (index, frame) in frames.iter().enumerate().rev() {
        later_at_depth.resize(frame.depth + 1, false);
        has_sibling[index] = std::mem::replace(&mut later_at_depth[frame.depth], true);
    }
    let mut rails = Vec::new();
    for (frame, has_sibling) in frames.iter().zip(has_sibling) {
        rails.truncate(frame.depth);
        let indent: String =
            rails.iter().skip(1).take(DEEPEST_INDENT).map(|&goes_on| if goes_on { "│  " } else { "   " }).collect();
        let branch = match (frame.depth, has_sibling) {
            (0, _) => String::new(),
            (depth, _) if depth > DEEPEST_INDENT => format!("[{depth}] "),
            (_, true) => "├─ ".into(),
            (_, false) => "└─ ".into(),
        };
        writeln!(out, "    {indent}{branch}{}", describe(frame, in_full))?;
        rails.push(has_sibling);
    }
    Ok(())
}

fn describe(frame: &Frame, in_full: bool) -> String {
    let data = |bytes: &[u8]| match bytes.get(..36) {
        Some(start) if !in_full && bytes.len() > 36 => {
            format!("{}… ({} bytes)", hex::encode_prefixed(start), bytes.len())
        }
        _ => hex::encode_prefixed(bytes),
    };
    let mut line = format!("{} {:#x} → {:#x}", style(frame.kind).cyan(), frame.from(), frame.to);
    if !frame.value.is_zero() {
        line += &format!(" value {}", frame.value);
    }
    if !frame.input.is_empty() {
        line += &format!(" {}", data(&frame.input));
    }
    line += &style(format!(" [{} gas]", frame.gas_used)).dim().to_string();
    match &frame.error {
        None if frame.output.is_empty() => line,
        None => format!("{line} ⇒ {}", data(&frame.output)),
        Some(error) if frame.output.is_empty() => format!("{line} {}", style(format!("✗ {error}")).red()),
        Some(_) => format!("{line} {}", style(format!("✗ {}", printable(&describe_revert(&frame.output, None)))).red()),
    }
}
