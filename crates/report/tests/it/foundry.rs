//! The text of the Foundry test of the theft. Forge runs one in the end-to-end suite.

use std::path::Path;

use chaintape_backtest::{Overrides, ReplayOptions, Repro, repro};
use chaintape_report::{FoundryTest, is_unedited};
use chaintape_runner::load_patch;

use crate::runs::{FIXTURES, THEFT, VAULT, assert_has, vault_history};

/// Anvil's fifth account.
const THIEF: &str = "0x15d34AAf54267DB7D7c367839AAf71A00a2C6A65";

async fn theft() -> Repro {
    let options = ReplayOptions::default();
    repro(
        vault_history().await,
        THEFT.parse().unwrap(),
        Overrides::default(),
        &options,
    )
    .await
    .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_state_is_that_just_before_the_transaction() {
    let written = FoundryTest::new(&theft().await, &Overrides::default()).unwrap();
    let [(name, state), (shared, _)] = &written.support;
    assert_eq!(
        [&written.name, &written.test.0, name, shared],
        [
            "Tx56e6bfc9Test",
            "Tx56e6bfc9.t.sol",
            "Tx56e6bfc9.state.sol",
            "Repro.sol"
        ]
    );
    // The vault has 20 ether when block 9 begins, and its first transaction deposits 4 more.
    assert_has(
        state,
        &[
            "vm.chainId(31337);",
            "vm.roll(9);",
            &format!("sent.from = {THIEF};"),
            &format!("saved({VAULT}, 24000000000000000000, hex\"6080"),
            &format!("stored({VAULT}, 0x1, {:#x});", 24 * 10_u128.pow(18)),
        ],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_is_named_as_forge_finds_it_and_a_name_cannot_end_its_string() {
    let theft = theft().await;
    let folder = tempfile::tempdir().unwrap();
    let patched_by = |name: &str| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::copy(
            Path::new(FIXTURES).join("artifacts/PatchedVault.json"),
            path,
        )
        .unwrap();
        let patch = load_patch(&[format!("{VAULT}={name}")], folder.path(), None, &[]).unwrap();
        FoundryTest::new(&theft, &patch)
    };
    for (artifact, name) in [
        ("out/Vault.sol/Fixed.json", "Vault.sol:Fixed"),
        ("artifacts/Fixed.json", "Fixed"),
    ] {
        assert_has(
            &patched_by(artifact).unwrap().test.1,
            &[&format!("replaceCode({VAULT}, \"{name}\");")],
        );
    }
    let error = patched_by("out/a\"b.sol/Fixed.json").unwrap_err();
    assert_has(
        &error.to_string(),
        &["name a contract of the Foundry project"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_noticed_and_other_line_endings_are_no_edit() {
    let (_, test) = FoundryTest::new(&theft().await, &Overrides::default())
        .unwrap()
        .test;
    assert!(is_unedited(&test));
    assert!(is_unedited(&test.replace('\n', "\r\n")));
    for edited in [
        test.replace("// Such as: ", ""),
        test + "// Mine\n",
        String::new(),
    ] {
        assert!(!is_unedited(&edited), "{edited}");
    }
}
