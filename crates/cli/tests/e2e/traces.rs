//! Traces, against what `cast run` shows of the same transactions.

use std::process::Command;

use serde_json::{Value, json};
use xtask::{Tx, tools};

use crate::{
    audits::{Audit, built_project},
    common::{Project, column, run},
    mainnet::{archive_node, data_of},
};

/// Returns our trace, which has each of cast's calls, events, addresses and failures.
fn compared_with_cast(project: &Project, hash: &str, url: &str) -> String {
    let mut cast = Command::new(tools::foundry("cast"));
    cast.args(["run", hash, "--rpc-url", url, "--no-rate-limit"])
        .env("FOUNDRY_OFFLINE", "true")
        .env("FOUNDRY_NO_STORAGE_CACHING", "true");
    let theirs = run(&mut cast).stdout.to_lowercase();
    let ours = project
        .run(&format!("replay --tx {hash} --trace -v --rpc-url {url}"))
        .exits(0)
        .stdout;
    let is_call = |line: &&str| {
        line.trim_start_matches([' ', '│', '├', '└', '─'])
            .starts_with('[')
    };
    let lines = |text: &str, part: &str| text.lines().filter(|line| line.contains(part)).count();
    let calls = Vec::from_iter(theirs.lines().filter(is_call));
    let context = format!("{ours}\n{theirs}");
    assert_eq!(
        lines(&ours, " gas]") + ours.matches(" via ").count(),
        calls.len(),
        "{context}"
    );
    assert_eq!(
        lines(&ours, "─ emit "),
        lines(&theirs, " emit "),
        "{context}"
    );
    assert_eq!(ours.contains('✗'), theirs.contains("[revert]"), "{context}");
    let addresses = theirs
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| word.len() == 42 && word.starts_with("0x"));
    addresses.for_each(|address| {
        assert!(
            ours.to_lowercase().contains(&address[2..]),
            "no {address} in {context}"
        )
    });
    // A hop that is folded has no figure of its own.
    for (gas, _) in calls
        .iter()
        .filter(|line| !line.contains("[delegatecall]"))
        .skip(1)
        .filter_map(|line| line.split_once('[')?.1.split_once(']'))
    {
        assert!(
            ours.contains(&format!("[{gas} gas]")),
            "no {gas} in {context}"
        );
    }
    println!("{context}");
    ours
}

#[test]
fn a_vaults_traces_have_all_of_casts_and_name_everything() {
    let audit = Audit::new();
    let project = built_project();
    // The project has its own compiler settings.
    for (address, name) in [
        (&audit.token, "Token.sol/Token"),
        (&audit.code, "Audited.sol/AuditedVault"),
        (&audit.visitor, "Audited.sol/Visitor"),
    ] {
        let artifact: Value =
            serde_json::from_str(&project.read(&format!("out/{name}.json"))).unwrap();
        audit
            .anvil
            .rpc(
                "anvil_setCode",
                json!([address, artifact["deployedBytecode"]["object"]]),
            )
            .unwrap();
    }
    audit.anvil.mine(&[]).unwrap();
    let transactions: [Tx; 5] = [
        audit.call(1, "deposit(uint256)", &["500"]),
        audit.call(2, "redeem(uint256)", &["300"]),
        audit.call(4, "redeem(uint256)", &["1"]),
        audit.through_visitor("deposit(uint256)", &["0"]),
        audit.call(4, "initialize(address)", &[&audit.vault]),
    ];
    let hashes = column(
        &audit.anvil.mine(&transactions).unwrap().into(),
        "transactionHash",
    );
    let traces = Vec::from_iter(
        hashes
            .iter()
            .map(|hash| compared_with_cast(&project, hash.as_str().unwrap(), &audit.anvil.url)),
    );
    let has = |place: usize, text: &str| {
        assert!(
            traces[place].contains(text),
            "no {text:?} in {}",
            traces[place]
        )
    };
    has(0, "via AuditedVault[");
    has(0, "deposit(500)");
    has(0, "emit Transfer(");
    has(0, &format!("{} loses 500", audit.anvil.accounts[1]));
    has(
        0,
        &format!(
            "balanceOf[{}]: 99999000 → 99998500",
            audit.anvil.accounts[1]
        ),
    );
    has(2, "at src/Audited.sol:");
    has(4, "[0].tick: 0 → -7");
}

#[test]
fn mainnet_traces_have_all_of_casts() {
    let node = archive_node();
    let data = data_of(18_426_253);
    let busy = data["receipts"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|receipt| receipt["logs"].as_array().unwrap().len() > 2);
    let traces = String::from_iter(busy.take(3).map(|receipt| {
        compared_with_cast(
            &Project::new(""),
            receipt["transactionHash"].as_str().unwrap(),
            &node.url,
        )
    }));
    assert!(
        traces.contains("Gains and losses:") && traces.contains("emit Swap("),
        "{traces}"
    );
}
