//! YAML, JSON and tables, however editors and spreadsheets save or damage them.

use chaintape_scenario::Outcome;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{Folder, lending, says};

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn state_after(folder: &Folder, name: &str, text: &str) -> String {
    let transcript = folder.ends(Outcome::Passed, name, text).transcript.unwrap();
    transcript
        .lines()
        .filter(|line| !line.starts_with(|c: char| c.is_ascii_digit()))
        .collect()
}

#[test]
fn files_mean_the_same_however_they_were_saved() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let folder = Folder::with(|bindings| windows(&bindings));
    let table = lending("ledger.csv");
    for name in ["ledger.csv", "cascade.yaml", "two-depositors.json"] {
        assert_eq!(
            state_after(&folder, &name.to_uppercase(), &windows(&lending(name))),
            state_after(&folder, name, &lending(name))
        );
    }
    let (header, rows) = table.split_once('\n').unwrap();
    let european = rows
        .replace(',', ";")
        .replace('.', ",")
        .replace("1499,5", "1.499,5")
        .replace("2000", "2\u{a0}000");
    for variant in [
        table.replace(',', ";"),
        table.replace(',', "\t"),
        table.replace(',', " , "),
        table.replace('\n', ",\n,,,,\n\n"),
        format!(
            "Ledger, 2026\n\n{}\n{rows}",
            header
                .to_uppercase()
                .replace("EXPECTREVERT", "Expect Revert")
                .replace("CASH", "Expect Cash")
        ),
        format!("sep=;\n{}\n{european}", header.replace(',', ";")),
        table.replace("1499.5 USD", "\"1,499.50 USD\""),
    ] {
        assert_eq!(
            state_after(&folder, "s.csv", &variant),
            state_after(&folder, "s.csv", &table),
            "{variant}"
        );
    }
}

#[test]
fn a_cell_that_could_mean_two_things_is_refused() {
    for (table, message) in [
        (
            "action;caller;amount\ndeposit;user1;1.500 USD",
            "s.csv:2:15: `1.500` is ambiguous",
        ),
        (
            "action,caller,amount\ndeposit,user1,\"1,500 USD\"",
            "`1,500` is ambiguous",
        ),
        (
            "action,caller,amount\ndeposit,user1,1,5 USD",
            "more cells than the header",
        ),
        (
            "action,caller,amount\ndeposit,user1,1.23457E+20",
            "may have rounded it",
        ),
        (
            "action,caller,amount,Amount\ndeposit,user1,1,2",
            "`amount` is given twice",
        ),
        (
            "action,caller,ammount\ndeposit,user1,1",
            "s.csv:1:15: unknown column `ammount`; did you mean `amount`?",
        ),
        ("deposit,user1,1", "needs a header"),
        (
            "action;caller;amount\ndeposit;user1;2 * 1.500 USD",
            "`1.500` is ambiguous",
        ),
        (
            "action,caller,description\nrepay,user1,\"first\nrepay,user2,second",
            "close its quote",
        ),
        (
            "deposit,user1,1\naction,caller,amount\ndeposit,user1,1",
            "above the header",
        ),
    ] {
        says(Folder::new().play("s.csv", table).unwrap_err(), &[message]);
    }
}

#[test]
fn a_decimal_is_exact_as_a_string_or_a_number() {
    let folder = Folder::new();
    proptest!(config(20), |(wei in 0..10u128.pow(30))| {
        let decimal = format!("{}.{:018}", wei / 10u128.pow(18), wei % 10u128.pow(18));
        let text = format!(r#"{{"bindings": {{}}, "expectedFinalState": {{"{wei}": "{decimal} ether", "{wei} + 0": {decimal}e18, "{wei} + 1": "!= {wei}"}}}}"#);
        folder.ends(Outcome::Passed, "s.json", &text);
    });
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let folder = Folder::new();
    let scraps = prop::sample::select(vec![
        "", "é", "\"", "[", "{", ": ", "\n- ", "*a", "&a ", ",", ";", "\0", "1e999", "±", "%",
    ]);
    let names = prop::sample::select(vec![
        "ledger.csv",
        "cascade.yaml",
        "two-depositors.json",
        "price-sweep.yaml",
    ]);
    proptest!(config(200), |(name in names, at: prop::sample::Index, cut in 0..9usize, scrap in scraps)| {
    let text = lending(name);
    let at = at.index(lending(name).len());
           let damaged = format!("{}{scrap}{}", &text[..at], text.get(at + cut..).unwrap_or_default());
           if let Err(error) = chaintape_scenario::Library::default().load(folder.write(name, &damaged)) {
               prop_assert!(error.place.is_some(), "{error}");
           }
       });
}
