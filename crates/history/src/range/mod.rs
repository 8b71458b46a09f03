//! Ranges of blocks as users write them: by number, tag, date or length.

mod resolve;

use std::{fmt, str::FromStr};

use alloy_primitives::B256;
use chaintape_core::ParseError;
use chaintape_core::text::suggest;
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::Offset,
};

pub use self::resolve::{Resolved, UnresolvedRange};

/// One end of a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockRef {
    /// The block with this number.
    Number(u64),
    /// The node's newest block.
    Latest,
    /// The node's `safe` block.
    Safe,
    /// The node's `finalized` block.
    Finalized,
    /// The block in which the first of the contracts got its code.
    Deployment,
    /// A whole day in UTC.
    Day(Date),
    /// A point in time, to the second.
    Time(Timestamp),
}

/// How far back a range goes from its end.
#[derive(Debug, Clone, Copy)]
pub enum Lookback {
    /// A number of blocks.
    Blocks(u64),
    /// A duration, counted back from the timestamp of the range's last block.
    Time(jiff::Span),
}

/// The part of history that a user has asked for.
#[derive(Debug, Clone, Copy)]
pub enum BlockRange {
    /// The blocks from one end to the other, both included.
    Between(BlockRef, BlockRef),
    /// The blocks that lead up to this end.
    Last(Lookback, BlockRef),
    /// One transaction.
    Transaction(B256),
}

const WORDS: [(&str, BlockRef); 5] = [
    ("latest", BlockRef::Latest),
    ("safe", BlockRef::Safe),
    ("finalized", BlockRef::Finalized),
    ("deployment", BlockRef::Deployment),
    ("earliest", BlockRef::Number(0)),
];

/// Parses a decimal or `0x` number. Underscores are ignored.
pub fn parse_number(text: &str) -> Result<u64, ParseError> {
    let digits = text.replace('_', "");
    let parsed = digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| "expected a whole number below 2^64".into())
}

fn is_number(text: &str) -> bool {
    text.starts_with("0x")
        || text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'_')
}

fn parse_date(text: &str) -> Result<BlockRef, ParseError> {
    let parts: Vec<_> = text.split(['-', '/', '.', ' ', 't']).collect();
    match parts[..] {
        [year, month, day] if year.len() == 4 => Date::strptime("%Y-%m-%d", format!("{year}-{month}-{day}"))
            .map(BlockRef::Day)
            .map_err(|_| "there is no such day".into()),
        [year, _, _, _, ..] if year.len() == 4 => {
            let text = text.trim_end_matches("utc").trim_end().replace('/', "-");
            let time = text.parse::<Timestamp>().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
            // A bracketed time zone is refused, since the parser would silently ignore it.
            time.ok()
                .filter(|_| !text.contains('['))
                .map(BlockRef::Time)
                .ok_or_else(|| "expected a time such as 2024-05-31T14:00, in UTC, or with +02:00".into())
        }
        [first, second, year, ..] if is_number(first) && is_number(second) && is_number(year) => {
            let orders = [(second, first), (first, second)].into_iter();
            let dates = orders.filter(|(month, _)| month.parse().is_ok_and(|month: u8| month <= 12));
            let dates =
                dates.map(|(month, day)| format!("{year}-{month:0>2}-{day:0>2}")).collect::<Vec<_>>().join(" or ");
            Err(format!(
                "such a date can be ambiguous, as some write the day first and some the month; start with a year of four digits: {dates}"
            ).into())
        }
        _ => Err(
            "expected a block's number, a whole date such as 2024-05-31, `latest`, `safe`, `finalized` or `deployment`"
                .into(),
        ),
    }
}

impl FromStr for BlockRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_ascii_lowercase();
        match WORDS.iter().find(|(word, _)| *word == text) {
            Some((_, block)) => Ok(*block),
            None if is_number(&text) => parse_number(&text).map(Self::Number),
            None if text.starts_with(|first: char| first.is_ascii_digit()) => parse_date(&text),
            None => Err(format!(
                "this is no number and no date{}",
                suggest(&text, WORDS.map(|(word, _)| word))
            )
            .into()),
        }
    }
}

impl fmt::Display for BlockRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Day(day) => day.fmt(f),
            Self::Time(time) => time.fmt(f),
            _ => f.write_str(
                WORDS
                    .iter()
                    .find(|(_, block)| block == self)
                    .map_or("", |(word, _)| word),
            ),
        }
    }
}

impl FromStr for Lookback {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let blocks = text.trim_end_matches("blocks").trim_end();
        if is_number(blocks) {
            return parse_number(blocks).map(Self::Blocks);
        } else if text
            .strip_suffix(['m', 'M'])
            .is_some_and(|amount| is_number(amount.trim_end()))
        {
            return Err("this may be minutes or months; write `min` or `mo`".into());
        }
        let time = text
            .to_ascii_lowercase()
            .parse()
            .ok()
            .filter(|time: &jiff::Span| time.is_positive());
        time.map(Self::Time).ok_or_else(|| {
            "expected a number of blocks, or a time such as 90min, 24h, 7d, 2w, 3mo or 1y".into()
        })
    }
}

impl fmt::Display for Lookback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocks(count) => count.fmt(f),
            Self::Time(time) => write!(f, "{time:#}"),
        }
    }
}

impl fmt::Display for BlockRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(first, last) => write!(f, "from {first} to {last}"),
            Self::Last(length, last) => write!(f, "{length} up to {last}"),
            Self::Transaction(hash) => write!(f, "transaction {hash}"),
        }
    }
}
