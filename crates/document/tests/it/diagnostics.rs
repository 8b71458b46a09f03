//! How a mistake is shown.

use chaintape_document::Diagnostic;

use crate::{read, yaml};

#[test]
fn a_mark_stands_under_its_cause_and_columns_count_characters() {
    let node = yaml("# prêt\n{ é: 1, acters: 2 }");
    assert_eq!(
        node.only(&["é", "actors"]).unwrap_err().to_string(),
        "a.yaml:2:9: unknown key `acters`; did you mean `actors`?\n  | { é: 1, acters: 2 }\n  |         ^^^^^^"
    );
    let node = read("a.json", "{\n\"é\": \"x\" }").unwrap();
    let place = node.need("é").unwrap().number().unwrap_err().place.unwrap();
    assert_eq!([place.line, place.column], [2, 6]);
}

#[test]
fn a_part_of_a_value_is_found_in_quotes_and_in_a_folded_block() {
    for (text, expected) in [
        ("check: 'a + typo'", [1, 13]),
        ("check: >\n  a +\n  typo\n", [3, 3]),
    ] {
        let error = yaml(text)
            .need("check")
            .unwrap()
            .error_within(4..8, "unknown");
        assert!(error.to_string().ends_with(" ^^^^"), "{error}");
        let place = error.place.unwrap();
        assert_eq!([place.line, place.column], expected);
    }
}

#[test]
fn an_excerpt_shows_no_key_and_no_control_character_and_is_short() {
    let shown = |line: &str| {
        Diagnostic::new("a.toml", "wrong")
            .at(line, 0..1)
            .to_string()
    };
    for line in [
        "url = 'https://node.example/CANARY'",
        "api_key = 'CANARY'",
        "headers = { a = 'CANARY' }",
    ] {
        assert!(!shown(line).contains("CANARY"), "{line}");
    }
    assert!(shown("a\x1b[2J").contains(r"a\u{1b}[2J"));
    assert!(shown(&"x".repeat(100_000)).len() < 200);
    // In a document, a token is one on the chain.
    let error = yaml("{ token: usdc, url: 'https://node.example/CANARY' }")
        .error("wrong")
        .to_string();
    assert!(
        error.contains("token: usdc") && !error.contains("CANARY"),
        "{error}"
    );
}
