//! Finds secrets in URLs, headers, environment variables and commands, and redacts them from text.
//!
//! A value counts as a secret by its name or by its shape. Redaction matches each secret byte by
//! byte, and accepts a percent or JSON escape for any byte, since services echo keys in many
//! encodings.

use std::{borrow::Cow, fmt};

use alloy_primitives::U256;
use base64::{Engine, engine::general_purpose as b64};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::credential::{REDACTED, is_address, is_credential};
use crate::secret_names::{
    is_mnemonic, is_random, is_wallet_secret, key_digits, names_a_public_value,
};

/// The shortest key that is redacted from response bodies. A shorter one could also be real data,
/// so it is redacted only from messages.
const MIN_KEY_BYTES_IN_DATA: usize = 8;

/// Common words in providers' URLs, which are never API keys.
const URL_WORDS: &str = "\
    v0 v1 v2 v3 api rpc json jsonrpc graphql ogrpc http https public archive node full ext bc c \
    wallet walletsolidity eth ethereum mainnet testnet devnet beta sepolia hoodi holesky op \
    optimism base arbitrum one polygon avalanche bsc gnosis solana sui tron true false";

/// Like [`is_credential`], for a client's request, where a parameter called `token` or `key` may be
/// a symbol or a name. Redacting that would make different requests look the same.
pub fn is_clients_credential(name: &str, value: &str) -> bool {
    let is_symbol = value.len() <= 8
        && value.bytes().all(|b| b.is_ascii_alphabetic() || b == b'.')
        && !says_key(value);
    let is_plain = ["token", "key"]
        .iter()
        .any(|plain| name.eq_ignore_ascii_case(plain));
    is_credential(name, value) && !(is_plain && (is_symbol || is_plain_words(value)))
}

fn words(part: &str) -> impl Iterator<Item = &str> {
    part.split(['-', '_', '.'])
}

fn is_url_word(word: &str) -> bool {
    URL_WORDS
        .split(' ')
        .any(|known| known.eq_ignore_ascii_case(word))
}

fn says_key(part: &str) -> bool {
    ["key", "secret", "pass"]
        .iter()
        .any(|word| part.to_ascii_lowercase().contains(word))
}

fn is_plain_words(part: &str) -> bool {
    let is_plain = |word: &str| {
        is_url_word(word)
            || word.len() <= 2
            || (word.len() < 16 && word.bytes().all(|b| b.is_ascii_lowercase()))
    };
    words(part).all(is_plain) && !says_key(part)
}

/// Whether a part of a URL reads as the name of a network or a service, such as `arbitrum-mainnet`.
pub fn names_a_network(part: &str) -> bool {
    is_plain_words(part) && words(part).any(|word| word.len() > 2 && is_url_word(word))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn is_evm_address(text: &str) -> bool {
    text.starts_with("0x") && text.len() == 42
}

/// A set of secrets, to be redacted from any text that came from a service.
///
/// A secret is found verbatim, percent-encoded, JSON-escaped, and in base64.
#[derive(Clone, Default)]
pub struct Secrets {
    /// The secrets, longest first, so that one that contains another is redacted whole.
    keys: Vec<String>,
    /// URL segments that look like names or addresses. Real data contains those too, so they are
    /// redacted only from messages.
    names: Vec<String>,
}

impl Secrets {
    /// Adds one secret.
    pub fn add(&mut self, key: &str) {
        let mut forms = vec![key.to_owned()];
        if key.len() >= MIN_KEY_BYTES_IN_DATA {
            forms.extend([
                b64::STANDARD_NO_PAD.encode(key),
                b64::URL_SAFE_NO_PAD.encode(key),
            ]);
        }
        // Forge prints a private key as a number.
        for digits in key.split([',', ' ', '"', '[', ']']).filter_map(key_digits) {
            forms.extend([
                digits.to_ascii_lowercase(),
                digits.to_ascii_uppercase(),
                digits.into(),
            ]);
            let number = U256::from_str_radix(digits, 16)
                .ok()
                .filter(|number| number.bit_len() > 128);
            forms.extend(number.map(|number| number.to_string()));
        }
        self.keys
            .extend(forms.into_iter().filter(|form| !form.is_empty()));
        self.keys
            .sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.keys.dedup();
    }

    /// Adds the secret in a header, whose value may be `KEY` or `Scheme KEY`.
    pub fn add_header(&mut self, name: &str, value: &str) {
        let key = value.rsplit(' ').next().unwrap_or(value);
        if is_credential(name, value) {
            self.add(key);
        } else if !["accept", "content-type", "user-agent", "origin", "referer"].contains(&name) {
            self.add_unnamed(key);
        }
    }

    /// Adds any secrets in an environment variable, judging by its name and its value.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_uppercase().replace('-', "_");
        let value = value.trim();
        let url = Url::parse(value).ok().filter(Url::has_host);
        let is_public = is_evm_address(value)
            || (is_address(value) && value.contains("::"))
            || (is_address(value) && !value.starts_with("0x") && name.ends_with("_TOKEN"))
            || ["PUBLIC_KEY", "POOL_KEY", "CACHE_KEY"]
                .iter()
                .any(|end| name.ends_with(end));
        let is_key = ["_TOKEN", "_KEY", "_PASS", "PASSWD"]
            .iter()
            .any(|end| name.ends_with(end))
            && !is_public;
        if is_credential(&name, value)
            || is_key
            || (url.is_none() && !is_evm_address(value) && is_wallet_secret(&name, value))
        {
            return self.add(value);
        }
        let Some(url) = url else { return };
        if ["RPC", "NODE", "PROVIDER", "ENDPOINT", "WEBHOOK", "FORK"]
            .iter()
            .any(|word| name.contains(word))
        {
            return self.add_url(&url);
        }
        // Most of any other URL is ordinary text, which snapshots must still compare.
        url.password()
            .into_iter()
            .chain(url.path().split('/').filter(|part| is_random(part)))
            .for_each(|key| self.add(&decode(key)));
        url.query_pairs()
            .filter(|(name, value)| is_credential(name, value))
            .for_each(|(_, key)| self.add(&key));
    }

    /// Like [`add_variable`](Self::add_variable), for a file such as `.env`, in which any variable
    /// may be a secret.
    pub fn add_private_variable(&mut self, name: &str, value: &str) {
        self.add_variable(name, value);
        if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
            self.add_url(&url);
        } else if !names_a_public_value(name, value)
            && (key_digits(value).is_some() || (is_random(value) && !is_address(value)))
        {
            self.add(value);
        }
    }

    /// Adds the secrets in a command line: in URLs, after flags such as `--private-key`, and in
    /// `NAME=VALUE`.
    pub fn add_command(&mut self, words: &[String]) {
        // An argument may be a shell script, with its own quotes.
        let mut parts = Vec::new();
        for word in words {
            for quoted in word.split(['"', '\'']) {
                match quoted.split_once('=') {
                    _ if is_mnemonic(quoted) => parts.push(quoted),
                    Some((_, value)) if is_mnemonic(value) => parts.push(quoted),
                    _ => parts.extend(
                        quoted
                            .split([' ', '\n', '\t', ';', '(', ')'])
                            .filter(|part| !part.is_empty()),
                    ),
                }
            }
        }
        let mut name = "";
        for part in parts {
            let (own, value) = part
                .split_once('=')
                .filter(|(own, _)| !own.contains(['/', ':']))
                .unwrap_or((name, part));
            let is_flag = value.starts_with('-');
            match own {
                _ if is_flag || value.starts_with('$') => {}
                // These are Foundry's short flags for an RPC URL and an explorer's API key.
                "-r" | "-f" | "-e" => self.add_private_variable(own, value),
                "-u" | "--user" => self.add(value.split_once(':').unwrap_or_default().1),
                _ => self.add_variable(own.trim_start_matches('-'), value),
            }
            name = match value {
                "" => own,
                "Bearer" | "Basic" => "authorization",
                "wallet" => value,
                _ if !is_flag && (key_digits(value).is_some() || own == "wallet") => own,
                _ if is_flag || value.ends_with(':') => value.trim_end_matches(':'),
                _ => "",
            };
        }
    }

    /// Adds a value that may be a secret, although no name marks it as one.
    fn add_unnamed(&mut self, part: &str) {
        let is_chain_id = part.len() <= 8 && part.bytes().all(|b| b.is_ascii_digit());
        if is_chain_id || words(part).all(is_url_word) {
            return;
        }
        if is_plain_words(part) || is_evm_address(part) {
            self.names.push(part.into());
        } else {
            self.add(part);
        }
    }

    /// Adds the user info of a URL, and each part of its path and query that is not a well-known
    /// word.
    pub(crate) fn add_url(&mut self, url: &Url) {
        let user = decode(url.username());
        let password = decode(url.password().unwrap_or_default());
        if !user.is_empty() || !password.is_empty() {
            self.add(&b64::STANDARD_NO_PAD.encode(format!("{user}:{password}")));
        }
        self.add(&password);
        // Without a password, the user name is the API key.
        if password.is_empty() {
            self.add(&user)
        } else {
            self.add_unnamed(&user)
        }
        url.path()
            .split('/')
            .for_each(|segment| self.add_unnamed(&decode(segment)));
        for (name, value) in url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').unwrap_or(("", pair)))
        {
            // Form decoding reads `+` as a space, and a key may mean either.
            for value in [decode(value), decode(&value.replace('+', " "))] {
                if is_credential(name, &value) {
                    self.add(&value)
                } else {
                    self.add_unnamed(&value)
                }
            }
        }
    }

    /// Adds all secrets of `other`.
    pub fn extend(&mut self, other: &Self) {
        self.keys.extend(other.keys.iter().cloned());
        self.names.extend(other.names.iter().cloned());
        self.add("");
    }

    /// Whether the set has no keys.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Redacts all secrets from an error message.
    pub fn scrub_message(&self, text: &str) -> String {
        let scrubbed = scrub(text.as_bytes(), self.keys.iter().chain(&self.names));
        String::from_utf8_lossy(&scrubbed).into_owned()
    }

    /// Redacts secrets from a body, and leaves every other byte unchanged.
    pub fn scrub_data<'a>(&self, data: &'a [u8]) -> Cow<'a, [u8]> {
        scrub(
            data,
            self.keys
                .iter()
                .filter(|key| key.len() >= MIN_KEY_BYTES_IN_DATA),
        )
    }
}

fn scrub<'a, 'k>(data: &'a [u8], keys: impl Iterator<Item = &'k String>) -> Cow<'a, [u8]> {
    keys.fold(Cow::Borrowed(data), |data, key| {
        replace(&data, key).map_or(data, Cow::Owned)
    })
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

fn replace(data: &[u8], key: &str) -> Option<Vec<u8>> {
    // Short or all-hex keys occur by chance inside words and bytecode, so they match only as whole
    // words.
    let must_stand_alone = key.len() < MIN_KEY_BYTES_IN_DATA
        || (key.bytes().all(|b| b.is_ascii_hexdigit())
            && key_digits(key).is_none_or(|key| key.starts_with("00000000")));
    let first = *key.as_bytes().first()?;
    let mut out = Vec::new();
    let mut copied = 0;
    let mut at = 0;
    while let Some(skip) = data[at..]
        .iter()
        .position(|&b| b == first || b == b'%' || b == b'\\')
    {
        at += skip;
        match match_length(&data[at..], key) {
            Some(length)
                if !must_stand_alone || stands_alone(&data[..at], &data[at + length..]) =>
            {
                out.extend_from_slice(&data[copied..at]);
                out.extend_from_slice(REDACTED.as_bytes());
                at += length;
                copied = at;
            }
            _ => at += 1,
        }
    }
    (copied > 0).then(|| [&out, &data[copied..]].concat())
}

fn stands_alone(before: &[u8], after: &[u8]) -> bool {
    let after_escape = matches!(before, [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _]);
    (after_escape || !before.last().is_some_and(u8::is_ascii_alphanumeric))
        && !after.first().is_some_and(u8::is_ascii_alphanumeric)
}

/// The length of the match if `data` starts with `key`, any of whose bytes may be escaped.
fn match_length(data: &[u8], key: &str) -> Option<usize> {
    let hex_is = |digits: &[u8], byte: u8| {
        str::from_utf8(digits)
            .ok()
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
            == Some(byte)
    };
    key.bytes().try_fold(0, |at, byte| {
        let length = match data[at..] {
            [b'%', b'2', b'5', a, b, ..] if hex_is(&[a, b], byte) => 5,
            [b'%', a, b, ..] if hex_is(&[a, b], byte) => 3,
            [b'\\', b'u', b'0', b'0', a, b, ..] if hex_is(&[a, b], byte) => 6,
            [b'\\', escaped, ..] if escaped == byte && b"/\"\\".contains(&byte) => 2,
            [plain, ..] if plain == byte => 1,
            _ => return None,
        };
        Some(at + length)
    })
}
