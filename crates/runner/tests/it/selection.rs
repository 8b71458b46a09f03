use std::sync::Arc;

use chaintape_runner::{Expression, Job, Record, Records, Selection, Suite, Test};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::Even;

fn test(name: &str, file: &str, tags: &[&str]) -> Test {
    let mut test = Test::new(name, Arc::new(Even(2)));
    test.file = file.into();
    test.tags = tags.iter().map(ToString::to_string).collect();
    test
}

fn suite() -> Suite {
    let tests = vec![
        test("a", "tests/bootstrap.toml", &["rpc"]),
        test("b", "tests/bake.toml", &["bake"]),
        test("c", "tests/bake.toml", &["bake", "rpc", "file"]),
        test("d", "tests/bake.toml", &["bake", "slow"]),
        test("e", "tests/bake.toml", &["slow", "manual"]),
    ];
    Suite {
        tests,
        ..Suite::new(".")
    }
}

fn names(suite: &Suite, selection: &Selection) -> String {
    let mut records = Records::default();
    records.tests.insert(
        "d".into(),
        Record {
            milliseconds: 90_000,
            peak_memory: 5,
        },
    );
    selection
        .apply(suite, &records)
        .tests
        .iter()
        .map(|test| &*test.name)
        .collect()
}

fn asking(text: &str) -> Selection {
    Selection {
        expressions: vec![Expression::parse(text).unwrap()],
        ..Selection::default()
    }
}

#[test]
fn the_language_is_tezts() {
    for (text, expected) in [
        ("file = tests/bootstrap.toml || bake && /rpc", "abd"),
        ("(rpc || slow) && not bake", "ae"),
        ("not rpc && bake", "bd"),
        ("file", "c"),
        (r#"file =~ "^tests\/boot" || title = e"#, "ae"),
        ("title <> a && title =~! \"[bc]\" && !manual", "d"),
        ("duration > 60.5 || false", "d"),
        ("memory <= 0 && duration = 1 && true", "abce"),
    ] {
        assert_eq!(names(&suite(), &asking(text)), expected, "{text}");
    }
}

#[test]
fn an_error_points_at_its_place() {
    let error = |text: &str| Expression::parse(text).unwrap_err();
    assert_eq!(
        error("a && titel = b").to_string(),
        "selection:1:6: unknown variable `titel`; did you mean `title`?\n  | a && titel = b\n  |      ^^^^^"
    );
    for (text, column) in [
        ("a &&", 5),
        ("a b", 3),
        ("é & b", 3),
        ("a || (b", 6),
        ("title = \"x", 9),
        ("file =~ \"(\"", 9),
        ("duration < x", 12),
    ] {
        assert_eq!(error(text).place.unwrap().column, column, "{text}");
    }
    assert!(error(&"(".repeat(1_000_000)).message.contains("nested"));
}

#[test]
fn the_default_filter_holds_back_only_what_is_not_asked_for() {
    let suite = Suite {
        default_filter: Some(Expression::parse("/manual && /slow").unwrap()),
        ..suite()
    };
    for (selection, expected) in [
        (Selection::default(), "abc"),
        (asking("bake"), "bc"),
        (asking("/rpc"), "b"),
        (asking("slow"), "d"),
        (asking("manual"), "e"),
        (
            Selection {
                titles: vec!["a".into(), "e".into()],
                ..Selection::default()
            },
            "ae",
        ),
        (
            Selection {
                ignore_default_filter: true,
                skip: 1,
                only: Some(3),
                ..Selection::default()
            },
            "bcd",
        ),
    ] {
        assert_eq!(names(&suite, &selection), expected, "{selection:?}");
    }
}

/// An expression's text, and whether it holds for a test named `n` with the tags `a` and `é.b`.
fn any_expression() -> impl Strategy<Value = (String, bool)> {
    let leaves = [
        ("a", true),
        ("é.b", true),
        ("/a", false),
        ("c", false),
        (r#""not""#, false),
        ("true", true),
        ("title=n", true),
    ];
    let more = [
        (r#"title != "n \\ \" x""#, true),
        (r#"title =~ "^\w$""#, true),
        ("file !~ .", false),
        ("duration >= 1.5", false),
    ];
    let leaf = prop::sample::select([&leaves[..], &more].concat())
        .prop_map(|(text, value)| (text.to_owned(), value));
    leaf.prop_recursive(5, 40, 3, |inner| {
        prop_oneof![
            inner
                .clone()
                .prop_map(|(text, value)| (format!("not({text})"), !value)),
            (inner.clone(), inner.clone())
                .prop_map(|(a, b)| (format!("({} || {})", a.0, b.0), a.1 || b.1)),
            (inner.clone(), inner.clone(), inner).prop_map(|(a, b, c)| (
                format!("( {}||{} && {})", a.0, b.0, c.0),
                a.1 || (b.1 && c.1)
            )),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_expression_round_trips_and_keeps_its_meaning((text, value) in any_expression()) {
        let parsed = Expression::parse(&text).unwrap();
        let again = Expression::parse(&parsed.to_string()).unwrap();
        prop_assert_eq!(format!("{again:?}"), format!("{parsed:?}"));
        prop_assert_eq!(again.holds(&test("n", "f", &["a", "é.b"]), &Records::default()), value);
    }

    #[test]
    fn no_text_makes_the_parser_panic(text in r#"([ ()"\\/!=~<é\n]|&&|\|\||not|title|a){0,12}"#) {
        if let Err(error) = Expression::parse(&text) {
            prop_assert!(error.to_string().contains('^'));
        }
    }

    #[test]
    fn jobs_cover_a_suite_once_and_within_the_greedy_bound(weights in vec(prop_oneof![1..50u64, 1..100_000u64], 0..60), count in 1..12usize) {
        let names: Vec<_> = (0..weights.len()).map(|index| index.to_string()).collect();
        let tests: Vec<_> = names.iter().map(String::as_str).zip(weights.iter().copied()).collect();
        let shares: Vec<_> = (1..=count).map(|index| Job { index, count }.share(&tests)).collect();
        for place in 0..tests.len() {
            prop_assert_eq!(shares.iter().filter(|share| share[place]).count(), 1);
        }
        // Graham: no job has more than the mean, plus (1 - 1/N) of the heaviest test.
        let total = weights.iter().sum::<u64>();
        let heaviest = weights.iter().copied().max().unwrap_or(0);
        let jobs = count as u64;
        for share in &shares {
            let load: u64 = weights.iter().zip(share).filter(|(_, is_ours)| **is_ours).map(|(weight, _)| weight).sum();
            prop_assert!(load * jobs <= total + (jobs - 1) * heaviest);
        }
        let reversed: Vec<_> = tests.iter().rev().copied().collect();
        let first = Job { index: 1, count };
        prop_assert!(first.share(&reversed).into_iter().rev().eq(shares[0].iter().copied()));
    }
}
