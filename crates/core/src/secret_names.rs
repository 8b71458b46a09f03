//! Recognises wallet secrets by the name of their variable or the shape of their value.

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
/// Words in a name under which a 32-byte value is a private key. Under other names it is more
/// likely a hash.
const OWNER_WORDS: [&str; 11] = [
    "KEY", "KEYS", "PRIVATE", "SIGNER", "WALLET", "DEPLOYER", "ACCOUNT", "ACCOUNTS", "OWNER",
    "ADMIN", "SEED",
];
const PUBLIC_WORDS: [&str; 12] = [
    "PUBLIC", "COUNT", "POOL", "CACHE", "HASH", "ROLE", "SLOT", "SALT", "FUZZ", "PATH", "FILE",
    "INDEX",
];

/// Words in a name under which a 32-byte value is not a private key, even in a file such as `.env`.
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

/// Whether the name shows that a random-looking value is not a secret.
pub(crate) fn names_a_public_value(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_hash =
        name.ends_with("POOL_KEY") || name.split('_').any(|word| HASH_WORDS.contains(&word));
    name.ends_with("NAME") || (is_hash && value.starts_with("0x"))
}

/// The 64 hex digits of a text that is shaped like a private key, with or without `0x`.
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

/// Whether a URL segment or a value looks randomly generated.
pub(crate) fn is_random(part: &str) -> bool {
    let capitals = part.bytes().filter(u8::is_ascii_uppercase).count();
    let is_mixed = part.contains(|c: char| c.is_ascii_digit())
        || (part.len() / 4..part.len() * 3 / 4).contains(&capitals);
    part.len() >= 20 && is_mixed && !part.starts_with("0x") && !part.contains(['.', ' ', '/'])
}

/// Whether a variable holds a private key or a mnemonic. `name` must be in upper case.
pub(crate) fn is_wallet_secret(name: &str, value: &str) -> bool {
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
