//! `init`, contracts by name, help and completions.

use std::{fs, process::Command};

use crate::common::{Project, chaintape, column, run};

const BACKTEST: &str = "backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --from-block 4 --to-block 12 \
    --cassette chaintape-example/vault.vcr.json";

fn empty() -> Project {
    Project(tempfile::tempdir().unwrap())
}

fn artifact(name: &str) -> String {
    fs::read_to_string(xtask::solidity::artifact(name)).unwrap()
}

#[test]
fn init_writes_what_passes_offline_and_replaces_nothing() {
    let project = empty();
    project.run("test").exits(2).says("chaintape init");
    let advice = project.run("init").exits(0).stdout.replace("\\\n", "");
    assert_eq!(
        column(
            &project.run("test --json").exits(0).json()["tests"],
            "outcome"
        ),
        ["skipped", "passed", "passed"]
    );
    project
        .run(advice.rsplit_once("  chaintape ").unwrap().1)
        .exits(1)
        .says("FAILED block 9, transaction 1");
    project.write("chaintape-example/deposit.yaml", "mine");
    project
        .run("init")
        .exits(2)
        .says("chaintape.toml exists already");
    fs::remove_file(project.path("chaintape.toml")).unwrap();
    project
        .run("init")
        .exits(2)
        .says("deposit.yaml exists already");
    assert_eq!(project.read("chaintape-example/deposit.yaml"), "mine");
}

#[test]
fn a_foundry_project_gives_its_artifacts_and_endpoints_but_no_key() {
    let project = empty();
    project.write(
        "foundry.toml",
        "\u{feff}[profile.default]\r\nout = 'build'\r\n[rpc_endpoints]\r\narbitrum = 'https://arb.example/v2/s3cret'\r\n\
         base = { endpoint = 'https://base.example/v2/${BASE_KEY}' }\r\nmainnet = '${MAINNET_URL}'\r\nop = 'https://u:s3cret@op.example'\r\nzk = 'https://s3cret.example'\r\n",
    );
    project.write(
        "build/Solvency.a.sol/VaultSolvency.json",
        &artifact("VaultSolvency"),
    );
    project.write("build/Vault.sol/Vault.0.8.28.json", &artifact("Vault"));
    project
        .run("init --assertion VaultSolvancy")
        .exits(2)
        .says("did you mean `VaultSolvency`?");
    project
        .run("init --assertion VaultSolvency")
        .exits(0)
        .never_says("s3cret");
    let written = project.read("chaintape.toml");
    for line in [
        "\nrpc_url = \"${MAINNET_URL}\"",
        "# rpc_url = \"https://base.example/v2/${BASE_KEY}\"",
        "artifacts = \"build\"",
    ] {
        assert!(
            written.contains(line) && !written.contains("s3cret"),
            "{written}"
        );
    }
    let own = written
        .replace("skip = \"it needs", "# ")
        .replace("my-contract.vcr.json", "chaintape-example/vault.vcr.json")
        .replace(
            &format!("{:040}", 0),
            "5FbDB2315678afecb367f032d93F642f64180aa3",
        )
        .replace("20000000\nblock_range = 100", "12\nblock_range = 9");
    project.write("chaintape.toml", &own);
    project
        .run("test --title 'my contract'")
        .exits(1)
        .says("ShortfallGrew");
    project
        .run(&format!(
            "{BACKTEST} --assertion VaultSolvency --abi Vault --watch 'totalDeposits()'"
        ))
        .exits(1);
    project
        .run("replay --from-block 1 --to-block 1 --rpc-url mainnet")
        .exits(2)
        .says("the variable MAINNET_URL");

    project.write(
        "build/Old.sol/VaultSolvency.json",
        &artifact("VaultSolvency"),
    );
    project
        .run(&format!("{BACKTEST} --assertion VaultSolvency"))
        .exits(2)
        .says("Old.sol")
        .says("give its path");
    let compiled =
        r#"{"metadata": {"settings": {"compilationTarget": {"src/v1/Old.sol": "VaultSolvency"}}},"#;
    project.write(
        "build/Old.sol/VaultSolvency.json",
        &artifact("VaultSolvency").replacen('{', compiled, 1),
    );
    project
        .run(&format!(
            "{BACKTEST} --assertion src/v1/Old.sol:VaultSolvency"
        ))
        .exits(1);
    project
        .run(&format!(
            "{BACKTEST} --assertion src/v2/Old.sol:VaultSolvency"
        ))
        .exits(2)
        .says("compile it");
    project
        .run(&format!("{BACKTEST} --assertion src/v1/Old.sol"))
        .exits(2)
        .says("source code");
    project
        .run("replay --from-block 1 --to-block 1 --rpc-url mainet")
        .exits(2)
        .says("did you mean `mainnet`?");
}

#[test]
fn every_command_has_help_with_an_example_of_itself() {
    let mut pending = vec![String::new()];
    while let Some(command) = pending.pop() {
        let help = chaintape(&format!("{command} --help")).exits(0).stdout;
        let examples = help
            .split_once("\nExample")
            .unwrap_or_else(|| panic!("`{command}` has no example"))
            .1;
        assert!(examples.contains(&format!("chaintape{command} ")), "{help}");
        let list = help
            .split_once("Commands:\n")
            .map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
        let names = list
            .lines()
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        pending.extend(
            names
                .filter(|name| !["", "help"].contains(name))
                .map(|name| format!("{command} {name}")),
        );
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = chaintape("completions bash").exits(0).stdout;
    let project = empty();
    let ask = r#"COMP_WORDS=(chaintape backtest --asse); COMP_CWORD=2; _chaintape chaintape --asse backtest; echo "${COMPREPLY[*]}""#;
    project.write("try", &format!("{script}\n{ask}"));
    assert_eq!(
        run(Command::new("bash").arg(project.path("try")))
            .exits(0)
            .stdout,
        "--assertion\n"
    );
}
