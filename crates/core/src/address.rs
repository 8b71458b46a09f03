//! EVM addresses as users type them.

use crate::ParseError;
use alloy_primitives::Address;
use serde::{Deserialize, Deserializer, de::Error};

/// The address in `text`. One in mixed case must have the checksum of EIP-55.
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

/// Refuses a text in which any address has a wrong checksum.
pub fn check_addresses(text: &str) -> Result<(), ParseError> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words
        .filter(|word| word.parse::<Address>().is_ok())
        .try_for_each(|word| parse_address(word).map(drop))
}

/// An address that deserialises as [`parse_address`] reads it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TypedAddress(pub Address);

impl<'de> Deserialize<'de> for TypedAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_address(&String::deserialize(deserializer)?)
            .map(Self)
            .map_err(Error::custom)
    }
}
