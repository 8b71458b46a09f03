//! Tests of error classes, files, secrets, block ranges and text.

mod errors;
mod files;
mod keys;

use chaintape_core::{Span, SpanError, text::printable};

#[test]
fn a_range_is_exactly_that_many_blocks_and_never_reaches_genesis() {
    assert_eq!(
        Span::ending_at(31_336_940, 100),
        Ok(Span::Blocks(31_336_841..=31_336_940))
    );
    assert_eq!(Span::ending_at(5, 1), Ok(Span::Blocks(5..=5)));
    assert_eq!(Span::ending_at(5, u64::MAX), Ok(Span::Blocks(1..=5)));
    assert_eq!(Span::ending_at(5, 0), Err(SpanError::Empty));
    assert_eq!(Span::between(6, 5), Err(SpanError::Reversed(6, 5)));
}

#[test]
fn a_terminal_gets_no_escapes() {
    assert_eq!(
        printable("é \x1b[2J\n\u{202e}\u{9b}"),
        r"é \u{1b}[2J\n\u{202e}\u{9b}"
    );
}
