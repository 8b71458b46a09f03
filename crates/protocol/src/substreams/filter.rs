//! The query of a block filter, over the keys that an index module gives for a block.
//!
//! Keys are joined by `&&` or a space, which binds tighter, and by `||`. A key may be quoted, and parentheses group.

use std::{collections::HashSet, iter::Peekable, vec::IntoIter};

const MAX_DEPTH: usize = 100;

#[derive(Debug, PartialEq)]
pub(super) enum Query {
    Key(String),
    All(Vec<Query>),
    Any(Vec<Query>),
}

#[derive(Debug, PartialEq)]
enum Token {
    Key(String),
    And,
    Or,
    Open,
    Close,
}

const QUOTES: [char; 2] = ['"', '\''];

fn tokens(mut text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let (token, length) = match text.chars().next() {
            None => return Ok(tokens),
            Some('(') => (Token::Open, 1),
            Some(')') => (Token::Close, 1),
            Some('-') => return Err("Substreams has no `-` in a block filter".into()),
            Some('"' | '\'') => {
                let length = text[1..].find(QUOTES).ok_or("a quote is not closed")?;
                (Token::Key(text[1..=length].into()), length + 2)
            }
            _ if text.starts_with("&&") => (Token::And, 2),
            _ if text.starts_with("||") => (Token::Or, 2),
            _ => {
                let length = text
                    .find(|c: char| c.is_whitespace() || "()\"'".contains(c))
                    .unwrap_or(text.len());
                (Token::Key(text[..length].into()), length)
            }
        };
        tokens.push(token);
        text = &text[length..];
    }
}

fn alternatives(tokens: &mut Peekable<IntoIter<Token>>, depth: usize) -> Result<Query, String> {
    let mut any = Vec::new();
    let mut all = Vec::new();
    loop {
        all.push(match tokens.next() {
            Some(Token::Key(key)) => Query::Key(key),
            Some(Token::Open) if depth >= MAX_DEPTH => {
                return Err(format!("it nests more than {MAX_DEPTH} deep"));
            }
            Some(Token::Open) => {
                let inner = alternatives(tokens, depth + 1)?;
                tokens.next().map(|_| inner).ok_or("a `(` is not closed")?
            }
            _ => return Err("a key is missing".into()),
        });
        let is_last = matches!(tokens.peek(), None | Some(Token::Close));
        if is_last
            || tokens.next_if(|token| matches!(token, Token::And | Token::Or)) == Some(Token::Or)
        {
            any.push(Query::All(std::mem::take(&mut all)));
        }
        if is_last {
            return Ok(Query::Any(any));
        }
    }
}

impl Query {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut tokens = tokens(text)?.into_iter().peekable();
        let query = alternatives(&mut tokens, 0)?;
        tokens
            .next()
            .map_or(Ok(query), |_| Err("a `)` closes nothing".into()))
    }

    pub(super) fn matches(&self, keys: &HashSet<String>) -> bool {
        match self {
            Self::Key(key) => keys.contains(key),
            Self::All(parts) => parts.iter().all(|part| part.matches(keys)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(keys)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(22), ..ProptestConfig::default() })]

        #[test]
        fn it_binds_as_rust_does(a: bool, b: bool, c: bool) {
            let present = [("a", a), ("b:0x1-2", b), ("c d", c)].into_iter().filter(|(_, is_there)| *is_there);
            let keys = present.map(|(key, _)| key.to_owned()).collect();
            for (text, expected) in [
                ("a || b:0x1-2 && 'c d'", a || b && c),
                ("a b:0x1-2 || \"c d\"", a && b || c),
                ("(a || b:0x1-2)('c d')", (a || b) && c),
            ] {
                prop_assert_eq!(Query::parse(text).unwrap().matches(&keys), expected);
            }
        }

        #[test]
        fn any_text_is_a_query_or_has_a_cause(text in r#"[aé ()&|'"-]{0,12}"#) {
            if let Err(cause) = Query::parse(&text) {
                prop_assert!(!cause.is_empty());
            }
        }
    }

    #[test]
    fn what_is_incomplete_is_refused() {
        for text in [
            "",
            "a &&",
            "|| a",
            "(a",
            "a)",
            "-a",
            "'a",
            &"(".repeat(100_000),
        ] {
            assert!(Query::parse(text).is_err());
        }
    }
}
