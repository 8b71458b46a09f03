//! Canonical JSON, so that requests which mean the same compare equal. Numbers keep their digits.

use std::{borrow::Cow, collections::BTreeMap};

use serde::de::Error;
use serde_json::value::RawValue;

/// The deepest nesting in a request.
const MAX_DEPTH: usize = 64;

/// `json` without white space, with sorted keys and with `0x` strings in lower case.
pub(super) fn canonical(json: &str) -> serde_json::Result<String> {
    let mut out = String::with_capacity(json.len());
    write(json.trim(), 0, &mut out)?;
    Ok(out)
}

fn write(json: &str, depth: usize, out: &mut String) -> serde_json::Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::custom(format!("nested more than {MAX_DEPTH} deep")));
    }
    match json.as_bytes().first() {
        Some(b'[') => {
            out.push('[');
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(json)?
                .into_iter()
                .enumerate()
            {
                out.push_str(if index > 0 { "," } else { "" });
                write(item.get(), depth + 1, out)?;
            }
            out.push(']');
        }
        Some(b'{') => {
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?;
            let members: BTreeMap<_, _> = members
                .into_iter()
                .map(|(key, value)| (fold_hex(key), value))
                .collect();
            out.push('{');
            for (index, (key, value)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                out.push_str(&serde_json::to_string(&key)?);
                out.push(':');
                write(value.get(), depth + 1, out)?;
            }
            out.push('}');
        }
        // Most strings are hex that is canonical already.
        Some(b'"') if is_lower_hex(json) => out.push_str(json),
        Some(b'"') => out.push_str(&serde_json::to_string(&fold_hex(serde_json::from_str(
            json,
        )?))?),
        _ => out.push_str(serde_json::from_str::<&RawValue>(json)?.get()),
    }
    Ok(())
}

fn is_lower_hex(json: &str) -> bool {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    matches!(json.as_bytes(), [b'"', b'0', b'x', digits @ .., b'"'] if digits.iter().all(is_digit))
}

/// Lower-cases a `0x` hex string. Base58 has no `0`, so it is never changed.
pub(super) fn fold_hex(mut text: String) -> String {
    if matches!(text.as_bytes(), [b'0', b'x' | b'X', digits @ ..] if digits.iter().all(u8::is_ascii_hexdigit))
    {
        text.make_ascii_lowercase();
    }
    text
}

/// Valid JSON without the white space between its tokens.
pub(super) fn minified(json: &str) -> Cow<'_, str> {
    // `min` has no early exit, so the compiler vectorises it.
    if json.bytes().min().is_none_or(|least| least > b' ') {
        return json.into();
    }
    let mut in_string = false;
    let mut escaped = false;
    let keep = |&c: &char| {
        let kept = in_string || !c.is_ascii_whitespace();
        in_string ^= c == '"' && !escaped;
        escaped = in_string && c == '\\' && !escaped;
        kept
    };
    json.chars().filter(keep).collect()
}
