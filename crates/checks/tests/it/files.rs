//! Tests of checks files and their error messages.

use alloy_primitives::Address;
use chaintape_checks::{ChecksFile, Scope};
use chaintape_document::Source;
use proptest::{prelude::*, test_runner::RngSeed};

const FILE: &str = "checks:
  - name: nothing is minted
    description: >
      The supply
      never grows.
    check: totalSupply() <= old(totalSupply())
  - on transfer: value > 0
  - during: totalSupply() > 0
  - decimals() == 18
";

fn names(text: &str) -> Result<Vec<String>, String> {
    let scope = Scope {
        target: Some(Address::ZERO),
        ..Scope::default()
    };
    let read = || {
        let file = ChecksFile::read(&Source::new("checks.yaml", text.into()).parse()?)?;
        file.checks
            .iter()
            .map(|check| Ok(check.parse(&scope, &[])?.name().to_owned()))
            .collect::<Result<_, _>>()
    };
    read().map_err(|error: chaintape_document::Diagnostic| error.to_string())
}

#[test]
fn a_check_goes_by_its_name_or_its_text_and_a_mistake_by_its_line() {
    assert_eq!(
        names(FILE).unwrap(),
        [
            "nothing is minted",
            "on transfer: value > 0",
            "during: totalSupply() > 0",
            "decimals() == 18"
        ]
    );
    for (from, to, message) in [
        (
            "old(totalSupply",
            "old(totalSuply",
            "checks.yaml:6:33: unknown function `totalSuply`",
        ),
        (
            "on transfer",
            "on transfre",
            "checks.yaml:7:8: unknown function `transfre`",
        ),
        (
            "value > 0",
            "valeu > 0",
            "checks.yaml:7:18: unknown name `valeu`",
        ),
        (
            "    check:",
            "    chek:",
            "checks.yaml:6:5: unknown key `chek`; did you mean `check`?",
        ),
        (
            "  - on transfer",
            "    on transfer",
            "checks.yaml:7:5: this check has an expression already",
        ),
        (
            "  - during:",
            "  - name: nothing is minted\n    during:",
            "checks.yaml:8:11: another check has this name",
        ),
        (
            "checks:",
            "version: 2\nchecks:",
            "checks.yaml:1:10: this chaintape reads version 1",
        ),
    ] {
        let error = names(&FILE.replace(from, to)).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
    assert!(
        names("checks: []")
            .unwrap_err()
            .contains("there is no check")
    );
}

#[test]
fn any_edit_gives_checks_or_a_message_that_names_the_file() {
    let config = ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(17),
        ..ProptestConfig::default()
    };
    proptest!(config, |(start in 0..FILE.len(), length in 0..6_usize, text in "[-:>'é on\n]{0,3}")| {
        let edited = format!("{}{text}{}", &FILE[..start], &FILE[(start + length).min(FILE.len())..]);
        prop_assert!(names(&edited).map_or_else(|error| error.starts_with("checks.yaml"), |names| !names.is_empty()));
    });
}

#[test]
fn every_standard_file_parses_with_nothing_but_a_target() {
    let scope = Scope {
        target: Some(Default::default()),
        ..Scope::default()
    };
    for standard in chaintape_checks::Standard::ALL {
        for check in standard.file().unwrap().checks {
            assert!(check.parse(&scope, &[]).unwrap().name().contains(": "));
        }
    }
}

#[test]
fn a_mistake_in_a_folded_check_points_at_its_line() {
    let text = "- check: >\n    totalSupply() > 0\n    && totalSuply() > 1\n";
    let file = ChecksFile::read(
        &chaintape_document::Source::new("c.yaml", text.into())
            .parse()
            .unwrap(),
    )
    .unwrap();
    let error = file.checks[0]
        .parse(
            &Scope {
                target: Some(Default::default()),
                ..Scope::default()
            },
            &[],
        )
        .unwrap_err();
    assert!(error.to_string().contains("c.yaml:3:8"), "{error}");
}
