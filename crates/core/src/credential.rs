//! Recognises credentials by the name of their parameter or header.

/// The text that replaces a secret.
pub const REDACTED: &str = "[redacted]";

/// Whether this query parameter or header carries a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let suffixes = [
        "apikey",
        "apitoken",
        "accesskey",
        "accesstoken",
        "authtoken",
        "secret",
        "password",
        "authorization",
    ];
    suffixes.iter().any(|suffix| name.ends_with(suffix))
        || ["dkey", "auth", "cookie", "xtoken", "xkey", "projectid"].contains(&name.as_str())
        || (["token", "key"].contains(&name.as_str()) && value.len() > 5 && !is_address(value))
}

pub(crate) fn is_address(value: &str) -> bool {
    let is_base58 = |b: u8| b.is_ascii_alphanumeric() && !b"0OIl".contains(&b);
    let is_tron_address = value.len() == 34
        && value.starts_with('T')
        && value.contains(|c: char| c.is_ascii_lowercase());
    value.starts_with("0x")
        || ((is_tron_address || matches!(value.len(), 43 | 44)) && value.bytes().all(is_base58))
}
