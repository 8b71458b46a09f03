//! The checks of a backtest, run on a scenario's transactions.

use chaintape_scenario::{Library, Outcome, Report};

use crate::{Folder, fixtures, says};

const BINDINGS: &str = "
actors: { alice: }
contracts:
  token: { artifact: ../../artifacts/Token.json }
  vault: { artifact: ../../artifacts/AuditedVault.json }
  visitor: { artifact: ../../artifacts/Visitor.json }
setup:
  - call: vault.initialize(token)
  - call: token.mint(alice, 5000)
  - { caller: alice, call: vault.deposit(1000) }
invariants:
  - vault.feeBps <= 1000
  - sum(token.holders, token.balanceOf(holder)) == token.totalSupply()
  - on vault.setFee: msg.sender == owner
checks:
  - { file: checks.yaml, target: vault }
";

const CHECKS: &str = "
- name: balances add up
  check: sum(holders, balanceOf(holder)) == totalSupply()
- name: assets leave only by withdrawal
  check: outflow(asset()) - inflow(asset()) <= sum(Withdraw.assets)
- name: the share price never dips
  during: convertToAssets(1e6) >= old(convertToAssets(1e6))
";

#[test]
fn each_check_fails_on_its_own_flaw() {
    let folder = Folder::with(|_| BINDINGS.into());
    folder.write("checks.yaml", CHECKS);
    let honest = "actions:\n  - { caller: deployer, call: vault.setFee(5) }\n  - { caller: alice, call: vault.redeem(10), check: 'inflow(token, alice) == 10' }\n";
    folder.ends(Outcome::Passed, "honest.yaml", honest);
    let forward = |signature: &str, arguments: &str| {
        let selector = alloy_primitives::hex::encode(&alloy_primitives::keccak256(signature)[..4]);
        format!(
            "visitor.forward(vault, abi.encodePacked(uint32(0x{selector}), abi.encode({arguments})))"
        )
    };
    for (call, name) in [
        ("vault.setFee(1001)".into(), "vault.feeBps <= 1000"),
        (forward("setFee(uint16)", "5"), "on vault.setFee"),
        ("vault.correct(alice, 1)".into(), "balances add up"),
        (
            "token.move(vault, alice, 1)".into(),
            "assets leave only by withdrawal",
        ),
        (
            forward("flashLoan(uint256,bool)", "900, false"),
            "the share price never dips",
        ),
    ] {
        says(
            folder.ends(
                Outcome::Failed,
                "flawed.yaml",
                &format!("{honest}  - {{ caller: deployer, call: '{call}' }}\n"),
            ),
            &[name, "Step 3"],
        );
    }
    says(
        folder.ends(
            Outcome::NothingChecked,
            "idle.yaml",
            "actions: { caller: alice, call: vault.redeem(10) }",
        ),
        &["on vault.setFee"],
    );
}

#[test]
fn a_variable_is_written_by_its_name_and_its_neighbours_stay() {
    let folder = Folder::with(|_| {
        BINDINGS
            .split("checks:")
            .next()
            .unwrap()
            .replace("  - on vault.setFee: msg.sender == owner", "")
    });
    let store = |values: &str| {
        format!(
            "actions:\n  - store: {{ vault: {{ {values} }} }}\n    check: vault.owner == deployer\n"
        )
    };
    folder.ends(
        Outcome::Passed,
        "a.yaml",
        &(store("feeBps: 1000") + "    expect: { vault.feeBps: 1000 }"),
    );
    says(
        folder.ends(Outcome::Failed, "a.yaml", &store("feeBps: 1001")),
        &["vault.feeBps <= 1000"],
    );
    says(
        folder.ends(Outcome::Failed, "a.yaml", &store("feeBps: 65536")),
        &["65536 is not a uint16"],
    );
    says(
        folder.play("a.yaml", &store("feeBsp: 1")).unwrap_err(),
        &["did you mean `feeBps`?"],
    );
    // The invariant is broken in the third round, although the last would mend it.
    let rounds =
        "actions: [{ repeat: 4, store: { vault: { feeBps: '(vault.feeBps + 400) % 1600' } } }]";
    folder.ends(Outcome::Failed, "a.yaml", rounds);
}

#[test]
fn a_patch_that_no_step_runs_has_checked_nothing() {
    let folder = Folder::new();
    let outcome = |step: &str| {
        let patch = format!(
            "lending={}",
            fixtures().join("artifacts/Lending.json").display()
        );
        let library = Library::default()
            .with_override(&patch, &fixtures())
            .unwrap();
        let scenario = format!("actions:\n  - {{ call: '{step}', caller: user1 }}\n");
        folder
            .play_with(library, "patched.yaml", &scenario)
            .unwrap()
            .remove(0)
    };
    let unreached = outcome("usd.approve(lending, 1)");
    assert_eq!(unreached.outcome, Outcome::NothingChecked);
    says(unreached, &["Never ran: the new code of lending"]);
    assert_eq!(outcome("lending.deposit(0)").outcome, Outcome::Passed);
}

/// Plays a scenario on the demo vault, patched. Its one check is optional, and only `rescue` triggers it.
fn on_a_patched_vault(rest: &str) -> Report {
    let folder = Folder::new();
    folder.write("c.yaml", "optional: true\nchecks:\n  - { name: nobody rescues, target: vault, on rescue: 'false' }\n");
    let bindings = "
bindings:
  contracts: { vault: { artifact: ../../artifacts/Vault.json } }
  checks: [c.yaml]
  actions: { put: { call: vault.deposit(deployer) } }
";
    let library = Library::default()
        .with_override("vault=artifacts/PatchedVault.json", &fixtures())
        .unwrap();
    folder
        .play_with(library, "s.yaml", &format!("{bindings}{rest}"))
        .unwrap()
        .remove(0)
}

#[test]
fn a_patch_that_runs_is_no_check() {
    for rest in [
        "actions: [{ action: put, caller: deployer }]",
        "random: { actions: [put], callers: [deployer], runs: 2, steps: 3 }",
    ] {
        let report = on_a_patched_vault(rest);
        assert_eq!(report.outcome, Outcome::NothingChecked, "{report}");
        assert!(report.checks[1].count.ran > 0);
    }
}

#[test]
fn no_spelling_of_an_upgrade_undoes_a_patch() {
    let report = on_a_patched_vault(
        "actions: [{ upgrade: { 'address(vault)': ../../artifacts/Vault.json } }]",
    );
    assert_eq!(report.outcome, Outcome::Invalid, "{report}");
    says(report, &["would undo --override"]);
}
