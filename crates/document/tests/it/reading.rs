//! What a text is read as. serde_json is the independent reader and writer.

use chaintape_document::Node;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use crate::{read, yaml};

fn value_of(node: &Node) -> Value {
    serde_json::from_str(&node.to_string()).unwrap()
}

#[test]
fn a_scalar_stays_the_text_that_was_written() {
    let largest = "115792089237316195423570985008687907853269984665640564039457584007913129639935";
    for name in ["a.yaml", "a.json"] {
        let list = read(
            name,
            &format!("[{largest}, 1.10, 1e18, 0x00ff, true, null, \"null\"]"),
        )
        .unwrap();
        assert_eq!(
            value_of(&list),
            json!([largest, "1.10", "1e18", "0x00ff", "true", null, "null"]),
            "{name}"
        );
    }
    assert_eq!(value_of(&yaml("[no, 010, ~]")), json!(["no", "010", null]));
}

#[test]
fn json_may_have_comments_and_trailing_commas_but_lacks_no_comma() {
    let node = read("a.JSONC", "// Amounts\n{ \"a\": [1, /* two */ 2,], }").unwrap();
    assert_eq!(value_of(&node), json!({ "a": ["1", "2"] }));
    assert!(read("a.json", "[1 000]").is_err());
}

#[test]
fn a_merge_gives_way_to_the_maps_own_keys_and_to_earlier_merges() {
    let node = yaml("a: &a { x: 1, y: 1 }\nb: &b { y: 2, z: 2 }\nc: { <<: [*a, *b], x: 3 }");
    assert_eq!(
        value_of(&node)["c"],
        json!({ "x": "3", "y": "1", "z": "2" })
    );
}

#[test]
fn what_would_lose_a_value_is_refused() {
    for (name, text, message) in [
        ("a.yaml", "a: 1\na: 2", "a.yaml:2:1: `a` is given twice"),
        (
            "a.json",
            r#"{"a": 1, "a": 2}"#,
            "a.json:1:10: `a` is given twice",
        ),
        ("a.yaml", "a: 1\n---\nb: 2", "a second document starts here"),
        ("a.yaml", "check: !paused()", "put the value in quotes"),
    ] {
        let error = read(name, text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(value_of(&yaml("---\na: 1\n---\n")), json!({ "a": "1" }));
}

#[test]
fn a_small_file_cannot_take_all_memory_or_stack() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for name in ["a.yaml", "a.json"] {
        assert!(read(name, &nested(32)).is_ok());
        assert!(
            read(name, &nested(40))
                .unwrap_err()
                .message
                .contains("nested more than 32 deep")
        );
        assert!(read(name, &nested(100_000)).is_err());
    }
    let aliases = |width: usize, levels: usize| {
        let level = |n: usize| format!("- &n{n} [{}]\n", format!("*n{},", n - 1).repeat(width));
        format!(
            "- &n0 x\n{}- end",
            String::from_iter((1..levels).map(level))
        )
    };
    for (text, message) in [
        (aliases(10, 10), "more than 1000000 values"),
        (aliases(1, 40), "nested more than 32 deep"),
        ("&a [*a]".into(), "inside what it names"),
    ] {
        assert!(
            read("a.yaml", &text).unwrap_err().message.contains(message),
            "{message}"
        );
    }
}

#[test]
fn values_are_read_as_numbers_truths_lists_and_paths() {
    let node = read(
        "dir/a.yaml",
        "n: 1_000\nbig: 18446744073709551616\nt: TRUE\nfile: b.json\nnone:",
    )
    .unwrap();
    let get = |key| node.need(key).unwrap();
    assert_eq!(get("n").number(), Ok(1000));
    assert!(get("big").number().is_err());
    assert_eq!(get("t").truth(), Ok(true));
    assert!(get("n").truth().is_err());
    assert_eq!(get("file").path(), Ok("dir/b.json".into()));
    assert_eq!(
        ["n", "none", "absent"].map(|key| node.items_of(key).len()),
        [1, 0, 0]
    );
    assert_eq!(
        node.need("none").unwrap_err().message,
        "`none` is missing here"
    );
}

#[test]
fn a_comment_is_the_one_beside_a_value_or_else_those_above() {
    let node = yaml("# Not this\na: 1 # Beside\n# Two\n# lines\nb: 2\nc: 3");
    let comments = ["a", "b", "c"].map(|key| node.need(key).unwrap().comment());
    assert_eq!(
        comments,
        [Some("Beside".into()), Some("Two lines".into()), None]
    );
}

/// Trees whose texts hold the signs of both languages.
fn any_tree() -> impl Strategy<Value = Value> {
    let text = r#"[a1 é💰"'\\\n\t:,#&*!\[\]{}-]{0,8}"#;
    let leaf = prop_oneof![Just(Value::Null), text.prop_map(Value::from)];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text, inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn json_reads_the_same_as_json_and_as_yaml(tree in any_tree()) {
        for name in ["a.json", "a.yaml"] {
            for text in [tree.to_string(), format!("{tree:#}")] {
                prop_assert_eq!(&value_of(&read(name, &text).unwrap()), &tree, "{}: {}", name, text);
            }
        }
    }

    #[test]
    fn any_text_is_read_or_refused_at_a_place_within_it(text in r#"([aé💰 \n\r\t"'\\:,#|>?!\[\]{}-]|: |- |&a |\*a|<<|---|//){0,16}"#) {
        for name in ["a.json", "a.yaml"] {
            match read(name, &text) {
                Ok(node) => prop_assert_eq!(value_of(&read("b.json", &node.to_string()).unwrap()), value_of(&node)),
                Err(error) => {
                    prop_assert!(error.to_string().ends_with('^'));
                    prop_assert!(error.place.unwrap().line <= text.split('\n').count());
                }
            }
        }
    }
}
