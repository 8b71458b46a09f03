//! Finds the networks of a Hardhat project. Its configuration is a program, which is searched with
//! regular expressions and never run.

use std::{path::Path, sync::LazyLock};

use chaintape_core::fs::{FileError, read_text};
use regex::Regex;

const ENDINGS: [&str; 6] = ["ts", "js", "cjs", "mjs", "cts", "mts"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)(?:^|\s)(?://.*$|/\*(?s:.*?)\*/)"));
/// Captures the name of an object, and the expression for its `url`.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"([\w-]+)["']?\s*[:=]\s*\{(?:[^{}]|\{[^{}]*\})*?\burl["']?\s*:\s*((?:`[^`]*`|\([^)]*\)|[^,}`(])+)"#,
    )
});
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:\benv\s*(?:\.|\[\s*["'])|configVariable\(\s*["']|(vars\.get)\(\s*["'])(\w+)"#)
});
static LITERAL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"["'`]((?:http|ws)s?://[^"'`]*)"#));
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W*([A-Za-z_]\w*)"));

/// A network of a Hardhat project. Its `Debug` form omits the URL, which may contain an API key.
#[derive(Clone, PartialEq, Eq)]
pub struct HardhatNetwork {
    /// The network's name, or `forking`.
    pub name: String,
    /// The environment variable that holds the whole URL.
    pub variable: Option<String>,
    /// The URL to use if there is no such variable, or if it is not set.
    pub url: Option<String>,
}

impl std::fmt::Debug for HardhatNetwork {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HardhatNetwork")
            .field("name", &self.name)
            .field("variable", &self.variable)
            .finish()
    }
}

impl HardhatNetwork {
    /// Finds the networks in the nearest `hardhat.config.*` in `folder` or its ancestors.
    pub fn find_all(folder: &Path) -> Result<Vec<Self>, FileError> {
        let folder = folder
            .join(".")
            .canonicalize()
            .map_err(FileError::on("read", folder))?;
        let mut files = folder
            .ancestors()
            .flat_map(|folder| ENDINGS.map(|end| folder.join(format!("hardhat.config.{end}"))));
        files
            .find(|file| file.is_file())
            .map_or(Ok(Vec::new()), |file| Ok(Self::all_in(&read_text(&file)?)))
    }

    /// Finds the networks in the text of a configuration. Every other environment variable that it
    /// reads also counts as a network of that name, since a helper function may build one from it.
    pub fn all_in(text: &str) -> Vec<Self> {
        let text = COMMENT.replace_all(text, "");
        let mut networks: Vec<_> = URL
            .captures_iter(&text)
            .map(|found| Self::of(&found[1], &found[2], &text))
            .collect();
        for found in VARIABLE.captures_iter(&text) {
            let other = Self::of(&found[2], &found[0], "");
            if networks
                .iter()
                .all(|network| network.variable != other.variable)
            {
                networks.push(other);
            }
        }
        networks
    }

    fn of(name: &str, expression: &str, text: &str) -> Self {
        let literal = LITERAL.captures(expression);
        // A variable inside a URL literal is only the API key, so only the text before the literal
        // is searched.
        let start = &expression[..literal
            .as_ref()
            .and_then(|found| found.get(0))
            .map_or(expression.len(), |found| found.start())];
        let url = literal.map(|found| found[1].to_owned());
        if let Some(found) = VARIABLE.captures(start) {
            let prefix = if found.get(1).is_some() {
                "HARDHAT_VAR_"
            } else {
                ""
            };
            return Self {
                name: name.into(),
                variable: Some(format!("{prefix}{}", &found[2])),
                url,
            };
        }
        let Some(constant) = NAME.captures(start).map(|found| found[1].to_owned()) else {
            return Self {
                name: name.into(),
                variable: None,
                url,
            };
        };
        let definition = pattern(&format!(
            r"(?:const|let|var)\s+{constant}\b[^=;]*=\s*((?:[^;\n]|\n\s+)+)"
        ));
        let destructured = pattern(&format!(
            r"\{{[^{{}}]*\b{constant}\b[^{{}}]*\}}\s*=\s*process\.env"
        ));
        match definition
            .captures(text)
            .map(|found| Self::of(name, &found[1], ""))
        {
            Some(defined) => Self {
                url: defined.url.clone().or(url),
                ..defined
            },
            None => Self {
                name: name.into(),
                variable: destructured.is_match(text).then_some(constant),
                url,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_url_is_found() {
        let networks = HardhatNetwork::all_in(
            r#"const { BASE, KEY } = process.env;
            const optimism: string =
                process.env.OP ?? "https://op.example";
            export default { networks: {
                hardhat: { chains: { 1: {} }, forking: { blockNumber: 1, url: process.env.MAINNET! } },
                // old: { url: process.env.OLD },
                base: { accounts: { mnemonic }, url: BASE || "" },
                "op-mainnet": { url: optimism },
                keyed: { url: `https://a.example/${process.env.KEY}` },
                three: { type: "http", url: configVariable("THREE") },
                two: { url: vars.get("TWO", "https://two.example") },
            } };"#,
        );
        let found: Vec<_> = networks
            .iter()
            .map(|own| (&*own.name, own.variable.as_deref(), own.url.as_deref()))
            .collect();
        assert_eq!(
            found,
            [
                ("forking", Some("MAINNET"), None),
                ("base", Some("BASE"), None),
                ("op-mainnet", Some("OP"), Some("https://op.example")),
                ("keyed", None, Some("https://a.example/${process.env.KEY}")),
                ("three", Some("THREE"), None),
                ("two", Some("HARDHAT_VAR_TWO"), Some("https://two.example")),
                ("KEY", Some("KEY"), None),
            ]
        );
    }
}
