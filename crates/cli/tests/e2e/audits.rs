//! A vault behind a proxy, with a planted flaw for each kind of check.

use std::{collections::BTreeMap, fs};

use alloy_primitives::{U256, hex};
use serde_json::{Value, json};
use xtask::{Anvil, Tx, calldata, root};

use crate::{
    bank::{forge, foundry_project},
    common::{Project, column, word},
};

/// A Foundry project of the contracts, built with their layouts and syntax trees.
pub(crate) fn built_project() -> Project {
    let project = foundry_project(&[]);
    for name in ["Audited", "Guarded", "Token", "Probe"] {
        let source =
            fs::read_to_string(root().join(format!("fixtures/contracts/test/{name}.sol"))).unwrap();
        project.write(&format!("src/{name}.sol"), &source);
    }
    forge(&project, "build --quiet --ast --extra-output storageLayout").exits(0);
    project
}

pub(crate) struct Audit {
    pub(crate) anvil: Anvil,
    pub(crate) vault: String,
    pub(crate) code: String,
    pub(crate) token: String,
    pub(crate) visitor: String,
}

impl Audit {
    /// Three accounts hold shares by block 6, and its history begins after that.
    pub(crate) fn new() -> Self {
        let anvil = Anvil::start(&[]).unwrap();
        let [token, code, vault, visitor] =
            ["Token", "AuditedVault", "Proxy", "Visitor"].map(|name| anvil.deploy(name).unwrap());
        let audit = Self {
            anvil,
            vault,
            code,
            token,
            visitor,
        };
        let mint = |who: usize| {
            Tx::call(
                0,
                &audit.token,
                "mint(address,uint256)",
                &[&audit.anvil.accounts[who], "100000000"],
            )
            .unwrap()
        };
        let upgrade = audit.call(0, "upgradeTo(address)", &[&audit.code]);
        audit
            .anvil
            .mine(&[
                upgrade,
                audit.call(0, "initialize(address)", &[&audit.token]),
                mint(1),
                mint(2),
                mint(3),
            ])
            .unwrap();
        audit
            .anvil
            .rpc("anvil_setBalance", json!([audit.vault, "0x100"]))
            .unwrap();
        audit
            .anvil
            .mine(&[1, 2, 3].map(|who| audit.call(who, "deposit(uint256)", &["1000"])))
            .unwrap();
        audit
    }

    pub(crate) fn call(&self, who: usize, signature: &str, arguments: &[&str]) -> Tx {
        Tx::call(who, &self.vault, signature, arguments).unwrap()
    }

    pub(crate) fn through_visitor(&self, signature: &str, arguments: &[&str]) -> Tx {
        let data = hex::encode_prefixed(calldata(signature, arguments).unwrap());
        Tx::call(
            0,
            &self.visitor,
            "forward(address,bytes)",
            &[&self.vault, &data],
        )
        .unwrap()
    }

    /// Mines a transaction that must succeed in a block of its own, and returns its hash.
    pub(crate) fn mine(&self, tx: Tx) -> Value {
        let receipt = self.anvil.mine(&[tx]).unwrap().remove(0);
        assert_eq!(receipt["status"], "0x1");
        receipt["transactionHash"].clone()
    }

    fn ask(&self, signature: &str, arguments: &[&str], block: u64) -> U256 {
        let call = json!({ "to": self.vault, "data": hex::encode_prefixed(calldata(signature, arguments).unwrap()) });
        serde_json::from_value(
            self.anvil
                .rpc("eth_call", json!([call, format!("{block:#x}")]))
                .unwrap(),
        )
        .unwrap()
    }

    /// The calls of a transaction to the vault with this signature, by the node's `callTracer`.
    fn traced(&self, hash: &Value, signature: &str) -> Vec<Value> {
        let start = hex::encode_prefixed(&alloy_primitives::keccak256(signature)[..4]);
        let mut pending = vec![
            self.anvil
                .rpc(
                    "debug_traceTransaction",
                    json!([hash, { "tracer": "callTracer" }]),
                )
                .unwrap(),
        ];
        let mut found = Vec::new();
        while let Some(call) = pending.pop() {
            pending.extend(call["calls"].as_array().cloned().unwrap_or_default());
            found.extend(
                (call["to"] == self.vault && call["input"].as_str().unwrap().starts_with(&start))
                    .then_some(call),
            );
        }
        found
    }

    /// Honest use with each flaw between it. Returns the transactions that each check must fail on.
    fn plant(&self) -> BTreeMap<&'static str, Vec<Value>> {
        let account = |who: usize| &*self.anvil.accounts[who];
        let mut planted = BTreeMap::new();
        let honest = || self.mine(self.call(1, "transfer(address,uint256)", &[account(2), "1"]));
        let mut plant = |name, flaw: Tx, mend: Option<Tx>| {
            let mut failing = vec![self.mine(flaw)];
            let later = [honest(), honest()];
            failing.extend(later.into_iter().filter(|_| mend.is_some()));
            mend.map(|mend| self.mine(mend));
            self.anvil.rpc("anvil_mine", json!(["0x2"])).unwrap();
            planted.insert(name, failing);
        };
        let set = |signature, value| self.call(0, signature, &[value]);
        let seal = self
            .anvil
            .rpc("eth_getStorageAt", json!([self.vault, "0x5", "latest"]))
            .unwrap();
        self.mine(self.through_visitor("flashLoan(uint256,bool)", &["2700", "true"]));
        self.mine(self.call(2, "redeem(uint256)", &["10"]));
        self.mine(self.call(4, "borrow(uint128)", &["100"]));
        plant(
            "the fee is capped",
            set("setFee(uint16)", "1001"),
            Some(set("setFee(uint16)", "1000")),
        );
        plant(
            "debts are within limits",
            self.call(4, "borrow(uint128)", &["1"]),
            None,
        );
        plant(
            "it is never frozen",
            set("setStatus(uint8)", "2"),
            Some(set("setStatus(uint8)", "1")),
        );
        plant(
            "changes wait a year",
            set("setDelay(uint32)", "31535999"),
            Some(set("setDelay(uint32)", "31536000")),
        );
        let blank = format!("0x{:064}", 0);
        plant(
            "the seal is intact",
            set("reseal(bytes32)", &blank),
            Some(set("reseal(bytes32)", seal.as_str().unwrap())),
        );
        plant(
            "recipients have a balance",
            self.call(1, "transfer(address,uint256)", &[account(7), "0"]),
            None,
        );
        plant("ether stays", set("refund(uint256)", "1"), None);
        // Account 3 is named only before the range, and its balance changes with no log.
        let correct = |value| self.call(0, "correct(address,uint256)", &[account(3), value]);
        plant("balances add up", correct("1001"), Some(correct("1000")));
        let whale = self.call(3, "deposit(uint256)", &["1000000"]);
        plant(
            "nobody is a whale",
            whale,
            Some(self.call(3, "redeem(uint256)", &["1000000"])),
        );
        let batch = format!(
            "[{}]",
            hex::encode_prefixed(calldata("setFee(uint16)", &["5"]).unwrap())
        );
        plant(
            "only the owner sets the fee",
            self.through_visitor("multicall(bytes[])", &[&batch]),
            None,
        );
        plant(
            "the share price never dips",
            self.through_visitor("flashLoan(uint256,bool)", &["2700", "false"]),
            None,
        );
        let pull = Tx::call(
            5,
            &self.token,
            "move(address,address,uint256)",
            &[&self.vault, account(5), "7"],
        )
        .unwrap();
        plant("assets leave only by withdrawal", pull, None);
        self.anvil.rpc("anvil_mine", json!(["0x10"])).unwrap();
        planted
    }
}

#[test]
fn each_check_catches_its_own_flaw_and_nothing_else() {
    let audit = Audit::new();
    let project = built_project();
    let planted = audit.plant();
    let checks = word(root().join("fixtures/checks/audited-vault.yaml"));
    let backtest = format!(
        "backtest --target {} --abi AuditedVault --checks {checks} --from-block 7",
        audit.vault
    );
    let node = format!("--rpc-url {}", audit.anvil.url);
    let live = project.run(&format!("{backtest} {node} --json")).exits(1);
    let report = live.json();
    let rows = report["transactions"].as_array().unwrap();
    let failing = |name: &str| {
        let fails = |row: &&Value| {
            row["failures"]
                .as_array()
                .is_some_and(|all| all.iter().any(|own| own["check"] == name))
        };
        rows.iter()
            .filter(fails)
            .map(|row| row["hash"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        json!([
            report["unknownErrors"],
            report["gaps"],
            column(&report["checks"], "name").len()
        ]),
        json!([0, [], planted.len()])
    );
    assert_eq!(column(&report["episodes"], "check").len(), planted.len());
    for (name, hashes) in &planted {
        assert_eq!(&failing(name), hashes, "{name}");
        let episode = report["episodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|episode| episode["check"] == *name)
            .unwrap();
        assert_eq!(
            json!([
                episode["firstHash"],
                episode["lastHash"],
                episode["transactions"]
            ]),
            json!([hashes[0], hashes.last(), hashes.len()])
        );
    }

    // The node's own word on every transaction.
    for row in rows {
        let block = row["block"].as_u64().unwrap();
        let hash = &row["hash"];
        let fails = |name: &str| failing(name).contains(hash);
        let slot = audit
            .anvil
            .rpc(
                "eth_getStorageAt",
                json!([audit.vault, "0x0", format!("{block:#x}")]),
            )
            .unwrap();
        let slot: U256 = serde_json::from_value(slot).unwrap();
        assert_eq!(
            fails("the fee is capped"),
            u16::from_le_bytes([slot.byte(20), slot.byte(21)]) > 1000
        );
        assert_eq!(fails("it is never frozen"), slot.byte(22) == 2);
        let balances = audit
            .anvil
            .accounts
            .iter()
            .map(|account| audit.ask("balanceOf(address)", &[account], block));
        assert_eq!(
            fails("balances add up"),
            balances.clone().sum::<U256>() != audit.ask("totalSupply()", &[], block)
        );
        assert_eq!(
            fails("nobody is a whale"),
            balances.max().unwrap() > U256::from(1_000_000)
        );
        let price = audit.ask("convertToAssets(uint256)", &["1000000"], block - 1);
        let is_lower =
            |call: &Value| serde_json::from_value::<U256>(call["output"].clone()).unwrap() < price;
        assert_eq!(
            fails("the share price never dips"),
            audit
                .traced(hash, "convertToAssets(uint256)")
                .iter()
                .any(is_lower)
        );
        let sets_the_fee = !audit.traced(hash, "setFee(uint16)").is_empty();
        let sender = &audit
            .anvil
            .rpc("eth_getTransactionByHash", json!([hash]))
            .unwrap();
        assert_eq!(
            fails("only the owner sets the fee"),
            sets_the_fee && sender["to"] == audit.visitor
        );
        assert_eq!(row["from"], sender["from"]);
    }

    for source in [
        format!("{node} --exhaustive"),
        format!("{node} --cassette c.tape --mode record"),
        "--cassette c.tape".into(),
    ] {
        assert_eq!(
            project.run(&format!("{backtest} {source} --json")).stdout,
            live.stdout,
            "{source}"
        );
    }
    let text = project
        .run(&format!(
            "{backtest} --cassette c.tape --markdown r.md --html r.html"
        ))
        .exits(1)
        .says("at most 10%");
    assert_eq!(text.stdout.matches("FAILED").count(), planted.len());
    let story = format!(
        "by {}, false for 3 transactions, restored in block",
        planted["the fee is capped"][0].as_str().unwrap()
    );
    assert!(
        [&text.stdout, &project.read("r.md"), &project.read("r.html")]
            .iter()
            .all(|text| text.matches(&story).count() == 1)
    );
    for rerun in text
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("rerun: chaintape "))
    {
        project.run(rerun).exits(1);
    }

    // Episodes cross the borders of the parts, and some parts have no transaction at all.
    for jobs in [3, 17] {
        let part = |job| {
            project.write(
                &format!("{job}.json"),
                &project
                    .run(&format!(
                        "{backtest} --cassette c.tape --job {job}/{jobs} --json"
                    ))
                    .stdout,
            );
            format!("{job}.json ")
        };
        let files: String = (1..=jobs).rev().map(part).collect();
        assert_eq!(
            project
                .run(&format!("report {files} --json"))
                .exits(1)
                .stdout,
            live.stdout
        );
        project
            .run(&format!("report {files} --markdown m.md --html m.html"))
            .exits(1);
        assert!(
            project.read("m.md") == project.read("r.md")
                && project.read("m.html") == project.read("r.html")
        );
    }

    let test = format!(
        "target = '{}', abi = 'AuditedVault', checks = {checks:?}, from_block = 7",
        audit.vault
    );
    project.write(
        "chaintape.toml",
        &format!("[[tests]]\nname = 'audit'\ncassette = './c.tape'\nbacktest = {{ {test} }}\n"),
    );
    project.run("test").exits(1).says(&story);
}

#[test]
fn several_targets_and_assertions_take_one_pass() {
    let (anvil, vault) = xtask::robbed_vault().unwrap();
    let project = Project::new("");
    let second = anvil.deploy("Vault").unwrap();
    anvil
        .mine(&[Tx::call(1, &second, "deposit(address)", &[&second])
            .unwrap()
            .paying(5)])
        .unwrap();
    let common = format!(
        "--from-block 4 --rpc-url {} --artifacts {} --json",
        anvil.url,
        word(root().join("fixtures/artifacts"))
    );
    let checks = format!(
        "--abi Vault --check 'this.balance >= totalDeposits()' --assertion {vault}=VaultSolvency"
    );
    let report = project
        .run(&format!(
            "backtest --target {vault} --target {second} {checks} {common}"
        ))
        .exits(1)
        .json();
    let counts: Vec<_> = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| json!([own["kind"], own["ran"], own["failed"]]))
        .collect();
    // Ten of the first vault's transactions succeed, and it is short from the theft on. The second is made, and paid once.
    assert_eq!(
        counts[1..],
        [json!(["check", 10, 4]), json!(["check", 2, 0])]
    );
    assert_eq!(json!([counts[0][0], counts[0][2]]), json!(["assertion", 1]));

    project.write("checks.yaml", &format!("contracts:\n  old: {{ address: {vault}, abi: Vault }}\n  new: {{ address: {second}, abi: Vault }}\nchecks:\n  - {{ target: new, check: totalDeposits() < old.totalDeposits() }}\n"));
    project
        .run(&format!("backtest --checks checks.yaml {common}"))
        .exits(0);
    project
        .run(&format!(
            "backtest --checks checks.yaml --target {vault} {common}"
        ))
        .exits(2)
        .says("nothing is checked on the target");
}
