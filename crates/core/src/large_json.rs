//! Reads a JSON document of any size, with a limit on the size of each item.

use std::{
    cell::Cell,
    io::{self, BufReader, Read},
};

use serde::{Deserializer, de::Visitor};

/// The size limit of an item, which fits the largest response of a service in base64.
const MAX_ITEM_BYTES: usize = 384 << 20;
/// Documents below this size are read into memory, since serde parses a slice several times as fast
/// as a stream.
const READ_AT_ONCE: u64 = 64 << 20;

/// Counts the bytes of the current item, so that a single huge value cannot exhaust memory.
#[derive(Debug, Default)]
pub struct ItemBudget(Cell<usize>);

impl ItemBudget {
    /// Resets the count at the end of an item.
    pub fn renew(&self) {
        self.0.set(0);
    }
}

struct Budgeted<'a, R> {
    source: R,
    budget: &'a ItemBudget,
}

impl<R: Read> Read for Budgeted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.budget.0.update(|taken| taken + length);
        if self.budget.0.get() > MAX_ITEM_BYTES {
            return Err(io::Error::other(format!(
                "an item is larger than {} MiB",
                MAX_ITEM_BYTES >> 20
            )));
        }
        Ok(length)
    }
}

/// Passes the JSON object in `source` to `visitor`, after any byte order mark. The visitor must
/// renew the budget after each item.
pub fn read_large_json<V>(
    source: &mut dyn Read,
    likely_size: u64,
    budget: &ItemBudget,
    visitor: V,
) -> serde_json::Result<()>
where
    V: for<'de> Visitor<'de, Value = ()>,
{
    let mut start = Vec::with_capacity(likely_size.min(READ_AT_ONCE) as usize + 1);
    source
        .take(READ_AT_ONCE)
        .read_to_end(&mut start)
        .map_err(serde_json::Error::io)?;
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
    if (start.len() as u64) < READ_AT_ONCE {
        let mut json = serde_json::Deserializer::from_slice(text);
        return json.deserialize_map(visitor).and_then(|()| json.end());
    }
    let reader = BufReader::with_capacity(
        1 << 16,
        Budgeted {
            source: text.chain(source),
            budget,
        },
    );
    let mut json = serde_json::Deserializer::from_reader(reader);
    json.deserialize_map(visitor).and_then(|()| json.end())
}
