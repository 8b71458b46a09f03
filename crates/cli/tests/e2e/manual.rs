//! The commands and links of the manual.

use std::{env, fs, path::PathBuf, process::Command};

use serde_json::json;
use xtask::{Exchange, robbed_vault, root, tools};

use crate::common::{Project, run};

const FORK_TEST: &str = r#"pragma solidity 0.8.28;
interface Vm { function envString(string calldata) external returns (string memory); function createSelectFork(string calldata, uint256) external; }
contract VaultTest {
    Vm constant VM = Vm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
    function testBalance() external {
        VM.createSelectFork(VM.envString("RPC_URL"), 4);
        require(0x5FbDB2315678afecb367f032d93F642f64180aa3.balance == 15 ether);
    }
}"#;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths =
        docs.chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| root().join(name)));
    paths
        .filter(|path| path.extension().unwrap() == "md")
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The checkout's demo, which is also a Foundry project, and a folder of Tycho packages.
fn project() -> Project {
    let project = Project(tempfile::tempdir_in(tools::folder()).unwrap());
    for (from, to) in [
        ("fixtures", "fixtures"),
        ("config", "config"),
        ("fixtures/artifacts", "out/built"),
        ("fixtures/protocol", "my-dex"),
    ] {
        tools::copy_folder(&root().join(from), &project.path(to)).unwrap();
    }
    for name in ["foundry.toml", "solc.cjs"] {
        fs::copy(
            root().join("crates/cli/tests/e2e/clients").join(name),
            project.path(name),
        )
        .unwrap();
    }
    project.write("test/Vault.t.sol", FORK_TEST);
    project
}

#[test]
fn every_command_exits_as_the_manual_says() {
    let (vault_node, vault) = robbed_vault().unwrap();
    let exchange = Exchange::start(false).unwrap();
    let theft = vault_node
        .rpc("eth_getBlockByNumber", json!(["0x9", false]))
        .unwrap()["transactions"][1]
        .clone();
    let programs = [
        env!("CARGO_BIN_EXE_chaintape").into(),
        tools::foundry("forge"),
        tools::foundry("cast"),
        tools::foundry("anvil"),
    ];
    let usual = env::var_os("PATH").unwrap();
    let path = env::join_paths(
        programs
            .iter()
            .map(|program| program.parent().unwrap().into())
            .chain(env::split_paths(&usual)),
    )
    .unwrap();
    let mut ran = 0;
    for (page, text) in pages()
        .into_iter()
        .filter(|(_, text)| text.contains("```sh"))
    {
        let project = project();
        let node = if page.ends_with("from-tycho.md") {
            &exchange.anvil
        } else {
            &vault_node
        };
        let blocks = text
            .split("```sh\n")
            .skip(1)
            .map(|block| block.split("```").next().unwrap().replace("\\\n", ""));
        let script = blocks
            .collect::<String>()
            .replace("cargo run --release --", "chaintape");
        // `.ci/run` itself tests and installs with cargo.
        for line in script.lines().filter(|line| !line.starts_with("cargo ")) {
            if line == "chaintape init" {
                fs::remove_dir_all(project.path("config")).unwrap();
            }
            let mut shell = Command::new("sh");
            shell
                .args(["-c", line])
                .current_dir(&project.0)
                .env_clear()
                .env("PATH", &path)
                .env("HOME", project.0.path());
            let ended = run(shell
                .envs(["RPC_URL", "DEMO_RPC_URL"].map(|name| (name, &node.url)))
                .env("VAULT", &vault)
                .env("HASH", theft.as_str().unwrap()));
            let expected = line
                .split_once("# exits with ")
                .map_or(0, |(_, code)| code.parse().unwrap());
            assert_eq!(
                ended.code,
                expected,
                "{}: {line}\n{}\n{}",
                page.display(),
                ended.stdout,
                ended.stderr
            );
            ran += 1;
        }
    }
    assert!(ran > 30, "only {ran} commands were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let slug = |line: &str| {
        line.trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
