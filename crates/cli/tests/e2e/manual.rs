//! The commands and links of the manual.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use xtask::{
    Exchange,
    manual::{Terminal, follow_tutorial},
    robbed_vault, root, tools,
};

use crate::{common::Project, mainnet::archive_node};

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
fn the_tutorial_runs_as_it_is_written() {
    follow_tutorial(Path::new(env!("CARGO_BIN_EXE_chaintape"))).unwrap();
}

#[test]
fn every_command_prints_and_exits_as_the_manual_says() {
    let (vault_node, vault) = robbed_vault().unwrap();
    let exchange = Exchange::start(false).unwrap();
    let mainnet = archive_node();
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
    let path = Vec::from_iter(
        programs
            .iter()
            .map(|program| program.parent().unwrap().into())
            .chain(env::split_paths(&usual)),
    );
    let mut commands = 0;
    let mut faults = Vec::new();
    for (page, _) in pages() {
        let node = match page.file_name().unwrap().to_str().unwrap() {
            "tutorial.md" => continue,
            "README.md" | "standards.md" => &mainnet.url,
            "protocol.md" => &exchange.anvil.url,
            _ => &vault_node.url,
        };
        let project = project();
        let terminal = Terminal {
            folder: project.0.path().into(),
            path: path.clone(),
            variables: vec![
                ("RPC_URL", node.clone()),
                ("DEMO_RPC_URL", node.clone()),
                ("VAULT", vault.clone()),
                ("HASH", theft.as_str().unwrap().into()),
            ],
        };
        match terminal.follow(&page) {
            Ok(count) => commands += count,
            Err(error) => faults.push(format!("{error:#}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(commands > 30, "only {commands} commands were found");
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
