//! Parses EVM addresses that users type, and verifies their checksums.

use alloy_primitives::Address;
use serde::{Deserialize, Deserializer, de::Error};

use crate::ParseError;

/// Parses an address. One in mixed case must have a valid EIP-55 checksum.
pub fn parse_address(text: &str) -> Result<Address, ParseError> {
    let text = text.trim();
    let address: Address = text
        .parse()
        .map_err(|_| "expected an address: `0x` and 40 digits")?;
    let digits = &text[text.len() - 40..];
    let is_mixed = digits.contains(char::is_lowercase) && digits.contains(char::is_uppercase);
    if is_mixed && address.to_checksum(None)[2..] != *digits {
        return Err(format!(
            "{text} has a wrong checksum, so a digit is mistyped; copy the address again"
        )
        .into());
    }
    Ok(address)
}

/// Fails if any address in the text has a wrong checksum.
pub fn check_addresses(text: &str) -> Result<(), ParseError> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words
        .filter(|word| word.parse::<Address>().is_ok())
        .try_for_each(|word| parse_address(word).map(drop))
}

/// An address that deserialises through [`parse_address`], and so has its checksum verified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TypedAddress(pub Address);

impl<'de> Deserialize<'de> for TypedAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_address(&String::deserialize(deserializer)?)
            .map(Self)
            .map_err(Error::custom)
    }
}
