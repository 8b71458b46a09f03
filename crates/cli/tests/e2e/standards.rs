//! From a bare address to findings, on OpenZeppelin's contracts, on Uniswap's, and on mainnet.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::Address;
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};
use xtask::{Anvil, Tx, root, solidity::compile_folder};

use crate::{
    audits::{Audit, built_project},
    common::{Project, chaintape, column},
    dex_chain::assert_finds_the_planted,
    mainnet::{archive_node, data_of, numbers},
    shared,
};

struct Library(BTreeMap<String, String>, Anvil);

impl Library {
    fn new() -> Self {
        Self(
            compile_folder(&root().join("crates/cli/tests/e2e/standards")).unwrap(),
            Anvil::start(&[]).unwrap(),
        )
    }

    fn deploy(&self, name: &str) -> String {
        let artifact: Value = serde_json::from_str(&self.0[name]).unwrap();
        let creation = Tx {
            data: artifact["bytecode"]["object"].as_str().unwrap().into(),
            ..Tx::default()
        };
        self.1.mine(&[creation]).unwrap()[0]["contractAddress"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Mines such as `1 transfer(address,uint256) @2 5`, which is from account 1 and names account 2.
    fn send(&self, target: &str, step: &str) -> Value {
        let account = |word: &str| {
            word.strip_prefix('@').map_or(word.into(), |who| {
                self.1.accounts[who.parse::<usize>().unwrap()].clone()
            })
        };
        let words: Vec<_> = step.split(' ').map(account).collect();
        let arguments: Vec<_> = words[2..].iter().map(String::as_str).collect();
        let receipt = self
            .1
            .mine(&[Tx::call(words[0].parse().unwrap(), target, &words[1], &arguments).unwrap()])
            .unwrap()
            .remove(0);
        assert_eq!(receipt["status"], "0x1", "{step}");
        receipt["transactionHash"].clone()
    }

    /// Returns what was recognised.
    fn holds_until(&self, target: &str, honest: &[&str], flaw: &str) -> Value {
        let backtest = format!(
            "backtest --target {target} --from-block 1 --rpc-url {} --json",
            self.1.url
        );
        honest.iter().for_each(|step| drop(self.send(target, step)));
        chaintape(&backtest).exits(0);
        let flaw = self.send(target, flaw);
        let report = chaintape(&backtest).exits(1).json();
        assert_eq!(
            BTreeSet::from_iter(
                column(&report["episodes"], "firstHash")
                    .iter()
                    .map(Value::to_string)
            ),
            [flaw.to_string()].into()
        );
        report["recognised"][0].clone()
    }
}

const TOKEN: [&str; 4] = [
    "0 mint(address,uint256) @1 1000000",
    "1 transfer(address,uint256) @2 1000",
    "1 approve(address,uint256) @3 700",
    "3 transferFrom(address,address,uint256) @1 @4 700",
];

#[test]
fn each_kind_is_recognised_and_fails_on_its_flaw_alone() {
    let library = Library::new();
    let role = format!("0x{:064x}", 7);
    let [grant, revoke] =
        ["grant", "revoke"].map(|verb| format!("0 {verb}Role(bytes32,address) {role} @1"));
    let rebasing = [
        TOKEN[0],
        TOKEN[1],
        "0 rebase(uint256) 130",
        TOKEN[1],
        "0 rebase(uint256) 70",
        TOKEN[1],
    ];
    let collection = [
        "0 mint(address,uint256) @1 5",
        "0 mint(address,uint256) @1 666",
        "1 approve(address,uint256) @2 5",
        "2 transferFrom(address,address,uint256) @1 @3 5",
        "3 safeTransferFrom(address,address,uint256) @3 @3 5",
        "3 burn(uint256) 5",
    ];
    let vault = [
        "1 deposit(uint256,address) 1000000000 @1",
        "0 lose(uint256) 20",
        "0 takeFee()",
        "2 mint(uint256,address) 5000000 @2",
        "1 redeem(uint256,address,address) 900000000 @1 @1",
        "2 withdraw(uint256,address,address) 1000 @2 @2",
    ];
    let cases: [(_, &[&str], _, _); 7] = [
        ("Plain", &TOKEN, "1 flaw()", json!(["erc20"])),
        ("WithFee", &TOKEN, "1 flaw()", json!(["erc20-fee"])),
        (
            "Elastic",
            &rebasing,
            "1 transfer(address,uint256) @2 666",
            json!(["erc20-rebasing"]),
        ),
        (
            "Collection",
            &collection,
            "4 transferFrom(address,address,uint256) @1 @4 666",
            json!(["erc721"]),
        ),
        ("Strategy", &vault, "3 flaw()", json!(["erc20", "erc4626"])),
        (
            "Owned",
            &["0 transferOwnership(address) @1", "1 acceptOwnership()"],
            "2 flaw()",
            json!(["ownable"]),
        ),
        (
            "Roles",
            &[&grant, &revoke],
            "2 flaw()",
            json!(["access-control"]),
        ),
    ];
    for (name, honest, flaw, standards) in cases {
        assert_eq!(
            library.holds_until(&library.deploy(name), honest, flaw)["standards"],
            standards,
            "{name}"
        );
    }
}

#[test]
fn each_kind_of_proxy_is_seen_through() {
    let library = Library::new();
    let maker: Address = library.deploy("Proxies").parse().unwrap();
    let code = maker.create(1);
    let delegating = Address::repeat_byte(0x77);
    library
        .1
        .rpc(
            "anvil_setCode",
            json!([delegating, format!("0xef0100{code:x}")]),
        )
        .unwrap();
    let proxies = (3..)
        .map(|nonce| maker.create(nonce))
        .zip(["eip1967", "beacon", "minimal", "diamond"]);
    for (proxy, kind) in proxies.chain([(delegating, "eip7702")]) {
        let found = library.holds_until(&proxy.to_string(), &TOKEN, "1 flaw()");
        assert_eq!(
            json!([found["proxy"], found["implementations"], found["decimals"]]),
            json!([kind, [code], 18])
        );
    }
}

#[test]
fn an_upgrade_does_not_remove_the_checks_of_what_came_before() {
    let library = Library::new();
    let proxy = library
        .deploy("Proxies")
        .parse::<Address>()
        .unwrap()
        .create(3)
        .to_string();
    let flaw = library.send(&proxy, "1 flaw()");
    library.send(
        &proxy,
        &format!("1 upgrade(address) {}", library.deploy("Roles")),
    );
    library.1.rpc("anvil_mine", json!(["0x20"])).unwrap();
    for start in ["0", "deployment", "2"] {
        let run = chaintape(&format!(
            "backtest --target {proxy} --from-block {start} --rpc-url {} --json",
            library.1.url
        ));
        let report = run.exits(1).never_says("left out a call").json();
        assert_eq!(report["episodes"][0]["firstHash"], flaw);
        assert_eq!(
            report["recognised"][0]["standards"],
            json!(["erc20", "access-control", "proxy"])
        );
    }
}

#[test]
fn the_uniswap_pair_gives_the_planted_transactions_with_no_check_and_no_abi() {
    let chain = shared().dex_chain(10).unwrap();
    let project = Project::new("");
    let target = &chain.manifest["target"];
    let first = &chain.manifest["fromBlock"];
    let last = &chain.manifest["toBlock"];
    let backtest = format!(
        "backtest --target {target} --from-block {first} --to-block {last} --cassette c.tape"
    );
    let live = project
        .run(&format!(
            "{backtest} --json --mode record --rpc-url {}",
            chain.node.url
        ))
        .exits(1);
    assert_finds_the_planted(&chain, &live.json());
    assert_eq!(
        project.run(&format!("{backtest} --json")).stdout,
        live.stdout
    );
    let text = project
        .run(&backtest)
        .says("Uniswap V2 (UNI-V2, 18 decimals): an ERC-20 token; a Uniswap V2 pair");
    let rerun = text
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: chaintape "))
        .unwrap();
    project.run(rerun).exits(1);

    project.write(
        "pair.yaml",
        &project.run("standards uniswap-v2").exits(0).stdout,
    );
    assert_finds_the_planted(
        &chain,
        &project
            .run(&format!("{backtest} --json --checks pair.yaml"))
            .exits(1)
            .json(),
    );
    let test =
        format!("target = {target}, from_block = {first}, to_block = {last}, expect_failures = 3");
    project.write(
        "chaintape.toml",
        &format!("[[tests]]\nname = 'pair'\ncassette = './c.tape'\nbacktest = {{ {test} }}\n"),
    );
    project.run("test").exits(0);
}

/// The emitters of the logs in a block that have this first topic and so many in all.
fn emitters(number: u64, signature: &str, topics: usize) -> BTreeSet<String> {
    let data = data_of(number);
    let topic = json!(alloy_primitives::keccak256(signature));
    let logs = data["receipts"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|receipt| receipt["logs"].as_array().unwrap());
    let logs = logs.filter(|log| {
        log["topics"][0] == topic && log["topics"].as_array().unwrap().len() == topics
    });
    logs.map(|log| log["address"].as_str().unwrap().into())
        .collect()
}

#[test]
#[allow(clippy::print_stdout, reason = "docs/standards.md has these figures")]
fn on_mainnet_only_real_oddities_raise_an_alarm() {
    let node = archive_node();
    let mut alarms = BTreeSet::new();
    let mut counts = BTreeMap::<String, [u64; 3]>::new();
    for number in numbers() {
        let kinds = [
            ("Transfer(address,address,uint256)", 3),
            ("Transfer(address,address,uint256)", 4),
            (
                "Swap(address,address,int256,int256,uint160,uint128,int24)",
                3,
            ),
            ("ExecutionSuccess(bytes32,uint256)", 1),
        ];
        let targets = Vec::from_iter(
            kinds
                .into_iter()
                .flat_map(|(signature, topics)| emitters(number, signature, topics)),
        );
        if targets.is_empty() {
            continue;
        }
        let range = format!(
            "--from-block {number} --to-block {number} --rpc-url {}",
            node.url
        );
        let report = chaintape(&format!(
            "backtest --target {} {range} --allow-unexercised --json",
            targets.join(",")
        ))
        .json();
        assert_eq!(report["replayFailures"], 0);
        alarms.extend(
            column(&report["episodes"], "check")
                .iter()
                .map(|name| format!("{number} {}", name.as_str().unwrap())),
        );
        for check in report["checks"].as_array().unwrap() {
            let count = counts
                .entry(
                    check["name"]
                        .as_str()
                        .unwrap()
                        .split(" on 0x")
                        .next()
                        .unwrap()
                        .into(),
                )
                .or_default();
            let ran = check["ran"].as_u64().unwrap();
            *count = [count[0] + 1, count[1] + u64::from(ran > 0), count[2] + ran];
        }
        let is_token = |own: &&Value| {
            own["standards"]
                .as_array()
                .unwrap()
                .iter()
                .any(|name| name.as_str().unwrap().starts_with("erc20"))
        };
        let tokens = Vec::from_iter(
            report["recognised"]
                .as_array()
                .unwrap()
                .iter()
                .filter(is_token)
                .map(|own| own["address"].as_str().unwrap()),
        );
        let mut unknown = emitters(number, kinds[0].0, 3);
        unknown.retain(|emitter| !tokens.contains(&&**emitter));
        println!(
            "{number}: {} tokens, and not recognised: {unknown:?}",
            tokens.len()
        );
    }
    println!("contracts, those on which it ran, and verdicts: {counts:?}");
    // Fakes of USDT, ether and USDC, which log transfers and move nothing, to poison a wallet's list of addresses.
    let fakes = [
        "0736e526517e26a844b31f4094c505585e259de5",
        "d1f2f696e29f86ed9b4c56cfa84b0d889cc2729d",
        "db34577819bb598b25e65557872e269b285dfc1d",
    ];
    let fakes = fakes
        .map(|fake| format!("25229957 ERC-20: a transfer moves about what it says on 0x{fake}"));
    // This one mints, and logs that as a transfer from itself.
    let minter = "4370000 ERC-20: the supply follows mints and burns on 0x03df4c372a29376d2c8df33a1b5f001cd8d68b0e";
    assert_eq!(
        alarms,
        BTreeSet::from_iter(fakes.into_iter().chain([minter.into()]))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn names_come_from_the_project_from_sourcify_or_from_the_bytecode() {
    let audit = Audit::new();
    let built = built_project();
    let bare = Project::new("");
    let sourcify = MockServer::start().await;
    let artifact: Value =
        serde_json::from_str(&built.read("out/Audited.sol/AuditedVault.json")).unwrap();
    let code = audit.anvil.accounts[0]
        .parse::<Address>()
        .unwrap()
        .create(1);
    // Its metadata differ from the artifact's, as after a change to a comment.
    let mut deployed = artifact["deployedBytecode"]["object"]
        .as_str()
        .unwrap()
        .to_owned();
    deployed.replace_range(deployed.len() - 40..deployed.len() - 36, "abcd");
    audit
        .anvil
        .rpc("anvil_setCode", json!([code, deployed]))
        .unwrap();
    audit.anvil.rpc("evm_mine", json!([])).unwrap();
    audit.mine(audit.call(0, "setFee(uint16)", &["1001"]));
    let backtest = |check: &str| {
        format!(
            "backtest --target {} --from-block 8 --check '{check}'",
            audit.vault
        )
    };
    let private = backtest("feeBps <= 1000");
    let node = format!("--rpc-url {}", audit.anvil.url);
    built
        .run(&format!("{private} {node}"))
        .exits(1)
        .says("feeBps: 0 before, 1001 after");
    bare.run(&format!("{private} {node}"))
        .exits(2)
        .says("unknown name `feeBps`");
    bare.run(&format!(
        "{} {node}",
        backtest("convertToAssets(1e6) == 1e6 && asset().totalAssets() == 1000")
    ))
    .exits(0);

    // The shapes of both answers are those of Sourcify's `apiv2.yaml`.
    let verified = json!({ "match": "exact_match", "abi": artifact["abi"], "storageLayout": artifact["storageLayout"] });
    Mock::given(path(format!("/v2/contract/31337/{code:#x}")))
        .respond_with(ResponseTemplate::new(200).set_body_json(verified))
        .mount(&sourcify)
        .await;
    let unverified = ResponseTemplate::new(404)
        .set_body_json(json!({ "match": null, "creationMatch": null, "runtimeMatch": null }));
    Mock::given(wiremock::matchers::any())
        .respond_with(unverified)
        .mount(&sourcify)
        .await;
    let named = format!("{private} --explorer sourcify --cassette c.tape");
    let live = bare
        .run(&format!(
            "{named} --api-url {} --mode record {node}",
            sourcify.uri()
        ))
        .exits(1);
    let asked = sourcify.received_requests().await.unwrap();
    let contracts: std::collections::BTreeSet<_> =
        asked.iter().map(|request| request.url.path()).collect();
    assert_eq!(
        contracts.len(),
        asked.len(),
        "each contract is asked about once: {contracts:?}"
    );
    assert_eq!(bare.run(&named).exits(1).stdout, live.stdout);
    assert_eq!(
        sourcify.received_requests().await.unwrap().len(),
        asked.len()
    );
}
