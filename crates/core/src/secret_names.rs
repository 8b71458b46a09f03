//! Telling a wallet's secret by its name or its shape.

const WALLET_WORDS: [&str; 15] = [
    "MNEMONIC",
    "MNEMONICS",
    "PHRASE",
    "PASSPHRASE",
    "SEEDPHRASE",
    "PK",
    "PKS",
    "PKEY",
    "SK",
    "PRIV",
    "PRIVKEY",
    "PRIVATEKEY",
    "PRIVATEKEYS",
    "KEYPAIR",
    "SECRET",
];
/// Under these names a word of 32 bytes is a key. Under others it is more likely a hash.
const OWNER_WORDS: [&str; 11] = [
    "KEY", "KEYS", "PRIVATE", "SIGNER", "WALLET", "DEPLOYER", "ACCOUNT", "ACCOUNTS", "OWNER",
    "ADMIN", "SEED",
];
const PUBLIC_WORDS: [&str; 12] = [
    "PUBLIC", "COUNT", "POOL", "CACHE", "HASH", "ROLE", "SLOT", "SALT", "FUZZ", "PATH", "FILE",
    "INDEX",
];

/// Under these a word of 32 bytes is no key, even in a file that is there to keep keys.
const HASH_WORDS: [&str; 11] = [
    "PUBLIC",
    "HASH",
    "ROLE",
    "SLOT",
    "SALT",
    "FUZZ",
    "TX",
    "ROOT",
    "ID",
    "TOPIC",
    "SEPARATOR",
];

/// Whether the name says that a value which looks generated is no secret.
pub(crate) fn names_a_public_value(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_hash =
        name.ends_with("POOL_KEY") || name.split('_').any(|word| HASH_WORDS.contains(&word));
    name.ends_with("NAME") || (is_hash && value.starts_with("0x"))
}

/// The digits of a private key, with or without its `0x`.
pub(crate) fn key_digits(text: &str) -> Option<&str> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    (digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(digits)
}

pub(crate) fn is_mnemonic(text: &str) -> bool {
    let is_word =
        |word: &str| (3..=8).contains(&word.len()) && word.bytes().all(|b| b.is_ascii_lowercase());
    [12, 15, 18, 21, 24].contains(&text.split_whitespace().count())
        && text.split_whitespace().all(is_word)
}

/// Whether a part of a URL or a value looks generated, and not written.
pub(crate) fn is_random(part: &str) -> bool {
    let capitals = part.bytes().filter(u8::is_ascii_uppercase).count();
    let is_mixed = part.contains(|c: char| c.is_ascii_digit())
        || (part.len() / 4..part.len() * 3 / 4).contains(&capitals);
    part.len() >= 20 && is_mixed && !part.starts_with("0x") && !part.contains(['.', ' ', '/'])
}

/// Whether a variable of this name, in upper case, holds a wallet's secret.
pub(crate) fn is_wallets(name: &str, value: &str) -> bool {
    let words = || name.split(|c: char| !c.is_ascii_alphabetic());
    let has = |known: &[&str]| words().any(|word| known.contains(&word));
    let has_key = value
        .split([',', ' ', '"', '[', ']'])
        .any(|part| key_digits(part).is_some());
    let is_named = has(&WALLET_WORDS) || name.contains("PRIVATE_KEY") || name.contains("MNEMONIC");
    is_mnemonic(value)
        || ((is_named || (has_key && has(&OWNER_WORDS)))
            && (!has(&PUBLIC_WORDS) || (is_named && has_key)))
}
