//! Real clients through the proxy, and real replies through a cassette.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use chaintape_core::RawJson;
use serde_json::{Value, json};
use tempfile::TempDir;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};
use xtask::{Anvil, DexChain, Server, solana, tools};

use crate::{
    common::{Run, chaintape, line, run, word},
    dex_chain::{assert_finds_the_planted, backtest_of},
    shared,
};

/// A copy of `clients/`, the facts that its programs need, and a cassette.
struct Clients {
    folder: TempDir,
    facts: Vec<(&'static str, String)>,
}

impl Clients {
    fn new() -> Self {
        // Below the tools, so that Node finds their packages.
        let folder = tempfile::tempdir_in(tools::folder()).unwrap();
        run(Command::new("cp")
            .arg("-R")
            .arg(xtask::root().join("crates/cli/tests/e2e/clients/."))
            .arg(folder.path()))
        .exits(0);
        Self {
            folder,
            facts: Vec::new(),
        }
    }

    fn on(chain: &DexChain) -> Self {
        let last = chain.manifest["touching"]
            .as_array()
            .unwrap()
            .last()
            .unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let facts = vec![
            ("BLOCK", last["block"].to_string()),
            ("PAIR", text(&chain.manifest["target"])),
            ("RESERVE0", text(&last["after"]["reserve0"])),
        ];
        Self {
            facts,
            ..Self::new()
        }
    }

    fn fact(&self, name: &str) -> &str {
        &self.facts.iter().find(|(key, _)| *key == name).unwrap().1
    }

    /// Runs `chaintape vcr` with a home folder, and so with caches, called `home`.
    fn vcr(&self, home: &str, arguments: &str, client: &str) -> Run {
        let mut command = line(&format!(
            "vcr {arguments} --cassette c.vcr.json -- {client}"
        ));
        run(command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path().join(home))
            .envs(self.facts.clone()))
    }

    /// Records twice, so that any cache is warm the second time, and that recording is the one to be replayed.
    fn record(&self, upstream: &str, client: &str) -> Run {
        self.vcr("warm", &format!("record --upstream {upstream}"), client)
            .exits(0);
        self.vcr("warm", &format!("record --upstream {upstream}"), client)
            .exits(0)
    }

    fn replay(&self, client: &str) -> Run {
        let _ = fs::remove_dir_all(self.folder.path().join("cold"));
        self.vcr("cold", "replay", client).exits(0)
    }
}

fn foundry(name: &str) -> String {
    word(tools::foundry(name))
}

#[test]
fn a_forge_fork_test_replays_twenty_times_with_no_node() {
    let chain = shared().dex_chain(10).unwrap();
    let project = Clients::on(&chain);
    let forge = format!("{} test", foundry("forge"));
    project.record(&chain.node.url, &forge).says("2 passed");
    drop(chain);
    for _ in 0..20 {
        project.replay(&forge).says("2 passed");
    }
    project.vcr("cold", "prune", &forge).exits(0);
    for _ in 0..5 {
        project.replay(&forge).says("2 passed");
    }
}

#[test]
fn a_forge_fork_test_records_through_a_bad_provider_that_lacks_account_info() {
    let chain = shared().dex_chain(10).unwrap();
    let faults = [
        "--fault-rate",
        "0.1",
        "--rps",
        "25",
        "--deny",
        "eth_getAccountInfo",
        "--key",
        "CANARY-key",
    ];
    let provider = shared().provider(&chain.node.url, &faults).unwrap();
    let project = Clients::on(&chain);
    let forge = format!("{} test", foundry("forge"));
    project.record(&provider.url, &forge).never_says("CANARY");
    drop((provider, chain));
    for _ in 0..5 {
        project.replay(&forge).says("2 passed");
    }
}

#[test]
fn a_viem_script_with_batching_replays() {
    let chain = shared().dex_chain(10).unwrap();
    let project = Clients::on(&chain);
    project.record(&chain.node.url, "node viem.mjs");
    drop(chain);
    assert_eq!(
        project.replay("node viem.mjs").stdout.trim(),
        project.fact("RESERVE0")
    );
}

#[test]
fn a_hardhat_fork_replays() {
    let chain = shared().dex_chain(10).unwrap();
    let mut project = Clients::on(&chain);
    // Or it would ask about telemetry, and look for its own news.
    project.facts.push(("CI", "true".into()));
    let hardhat = format!(
        "{} run --no-compile hardhat-sync.cjs",
        word(tools::npm_bin("hardhat"))
    );
    project.record(&chain.node.url, &hardhat);
    drop(chain);
    fs::remove_dir_all(project.folder.path().join("cache")).unwrap();
    assert_eq!(
        project.replay(&hardhat).stdout.trim(),
        project.fact("RESERVE0")
    );
}

#[test]
fn subscriptions_replay_for_viem_ethers_and_web3() {
    let python = word(
        tools::python("clients", &["web3==8.0.0"])
            .unwrap()
            .join("python"),
    );
    for client in [
        "node watch-viem.mjs",
        "node watch-ethers.mjs",
        &format!("{python} watch_web3.py"),
    ] {
        let anvil = Anvil::start(&[]).unwrap();
        let project = Clients {
            facts: vec![("TOKEN", anvil.deploy("Token").unwrap())],
            ..Clients::new()
        };
        anvil.rpc("evm_setAutomine", json!([true])).unwrap();
        let expected = "block 2, transfer 1\nblock 3, transfer 2\nblock 4, transfer 3\n";
        let record = format!("record --upstream {}", anvil.url.replace("http", "ws"));
        assert_eq!(
            project.vcr("warm", &record, client).exits(0).stdout,
            expected
        );
        drop(anvil);
        assert_eq!(project.replay(client).stdout, expected, "{client}");
    }
}

#[test]
fn a_solana_client_replays() {
    let node = solana::Surfpool::start().unwrap();
    node.send_samples().unwrap();
    let project = Clients {
        facts: vec![("ACCOUNT", solana::address(3))],
        ..Clients::new()
    };
    project.record(&node.url, "node solana.mjs");
    drop(node);
    let replayed = project.replay("node solana.mjs").stdout;
    let mut amounts: Vec<_> = replayed.split_whitespace().collect();
    amounts.sort_unstable();
    assert_eq!(amounts, ["400000000", "500000000", "600000000"]);
}

#[test]
fn an_anvil_fork_starts_from_a_cassette() {
    let chain = shared().dex_chain(10).unwrap();
    let project = Clients::on(&chain);
    let reserve_on_a_fork = |home: &str, mode: &str| {
        let mut command = line(&format!(
            "vcr {mode} --cassette c.vcr.json -- {} --port 0 --fork-url {{rpc_url}}",
            foundry("anvil")
        ));
        command
            .args(["--fork-block-number", project.fact("BLOCK")])
            .current_dir(&project.folder)
            .env("HOME", project.folder.path().join(home));
        let fork = Server::start(&mut command).unwrap();
        let reserves = fork
            .rpc(
                "eth_call",
                json!([{ "to": project.fact("PAIR"), "data": "0x0902f1ac" }, "latest"]),
            )
            .unwrap();
        assert!(fork.stop("TERM").unwrap().success());
        u128::from_str_radix(&reserves.as_str().unwrap()[2..66], 16)
            .unwrap()
            .to_string()
    };
    for _ in 0..2 {
        assert_eq!(
            reserve_on_a_fork("warm", &format!("record --upstream {}", chain.node.url)),
            project.fact("RESERVE0")
        );
    }
    drop(chain);
    assert_eq!(
        reserve_on_a_fork("cold", "replay"),
        project.fact("RESERVE0")
    );
}

#[test]
fn cast_run_of_a_mainnet_transaction_replays() {
    let node = shared()
        .archive_node(
            &shared().path("data/ethereum/blocks/mainnet-22615247.json.gz"),
            &[],
        )
        .unwrap();
    let receipts = node.rpc("eth_getBlockReceipts", json!(["latest"])).unwrap();
    let last = receipts.as_array().unwrap().last().unwrap();
    let gas = format!(
        "Gas used: {}",
        u64::from_str_radix(&last["gasUsed"].as_str().unwrap()[2..], 16).unwrap()
    );
    // Or it would ask a signature service for names.
    let project = Clients {
        facts: vec![("FOUNDRY_OFFLINE", "true".into())],
        ..Clients::new()
    };
    let cast = format!(
        "{} run {} --disable-labels",
        foundry("cast"),
        last["transactionHash"]
    );
    project.record(&node.url, &cast).says(&gas);
    drop(node);
    project.replay(&cast).says(&gas);
}

#[test]
fn the_ethers_and_alloy_examples_replay() {
    let chain = shared().dex_chain(10).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let hash = chain
        .node
        .rpc("eth_getBlockByNumber", json!(["0x1", false]))
        .unwrap()["hash"]
        .take();
    let example = |name: &str| {
        let mut command = Command::new(
            Path::new(env!("CARGO_BIN_EXE_chaintape"))
                .with_file_name("examples")
                .join(name),
        );
        command.arg(folder.path().join(name));
        command
    };
    let recorded = ["ethers", "alloy"].map(|name| {
        (
            name,
            run(example(name).arg(&chain.node.url))
                .exits(0)
                .says(hash.as_str().unwrap()),
        )
    });
    drop(chain);
    for (name, live) in recorded {
        assert_eq!(run(&mut example(name)).exits(0).stdout, live.stdout);
    }
}

fn files_under(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| {
        if path.is_dir() {
            files_under(&path, extension)
        } else {
            vec![path]
        }
    });
    files
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

/// A real reply, the path that serves it, and the JSON-RPC call that it answers.
struct Sample {
    path: String,
    call: Option<String>,
    reply: String,
}

impl Sample {
    fn all() -> Vec<Self> {
        let mut samples = Vec::new();
        let mut add = |call, reply| {
            samples.push(Self {
                path: format!("/{}", samples.len()),
                call,
                reply,
            })
        };
        for file in files_under(&shared().path("data/ethereum/rpc"), "io") {
            let text = fs::read_to_string(file).unwrap();
            let marked = |mark| {
                text.lines()
                    .filter_map(move |line| line.strip_prefix(mark))
                    .map(String::from)
            };
            // A node that lags says the same, so these are never recorded.
            let is_kept = |reply: &str| {
                !reply.contains("01 not found") && !reply.contains("beyond current head")
            };
            marked(">> ")
                .zip(marked("<< "))
                .filter(|(_, reply)| is_kept(reply))
                .for_each(|(call, reply)| add(Some(call), reply));
        }
        for service in ["solana", "sui", "tron", "etherscan"] {
            let is_lasting = |file: &PathBuf| {
                !file.ends_with("error_overloaded.json") && !file.ends_with("error_rate_limit.json")
            };
            for file in files_under(&shared().path(&format!("data/{service}")), "json")
                .into_iter()
                .filter(is_lasting)
            {
                let reply = fs::read_to_string(file).unwrap();
                let is_rpc = service != "etherscan" && reply.contains("\"jsonrpc\"");
                add(
                    is_rpc.then(|| r#"{"jsonrpc":"2.0","id":1,"method":"sample"}"#.to_owned()),
                    reply,
                );
            }
        }
        samples
    }

    fn assert_served_by(&self, url: &str) {
        let url = format!("{url}{}", self.path);
        let Some(call) = &self.call else {
            return assert_eq!(
                ureq::get(url)
                    .call()
                    .unwrap()
                    .body_mut()
                    .read_to_string()
                    .unwrap(),
                self.reply
            );
        };
        let reply = ureq::post(url)
            .send(call)
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap();
        // As text, so that no number is rounded.
        let content = |reply: &str| {
            let members: std::collections::BTreeMap<String, RawJson> =
                serde_json::from_str(reply).unwrap();
            ["result", "error"].map(|name| {
                members
                    .get(name)
                    .map(|value| value.as_str().split_whitespace().collect::<String>())
            })
        };
        assert_eq!(content(&reply), content(&self.reply), "{call}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_captured_reply_comes_back_from_a_cassette_number_for_number() {
    let samples = Sample::all();
    let upstream = MockServer::start().await;
    let folder = tempfile::tempdir().unwrap();
    assert!(samples.len() > 120);
    for sample in &samples {
        Mock::given(path(&sample.path))
            .respond_with(
                ResponseTemplate::new(200).set_body_raw(sample.reply.clone(), "application/json"),
            )
            .mount(&upstream)
            .await;
    }
    let cassette = word(folder.path().join("c.json"));
    for mode in [
        format!("record --upstream {}", upstream.uri()),
        "replay".into(),
    ] {
        let proxy = Server::start(&mut line(&format!("vcr {mode} --cassette {cassette}"))).unwrap();
        samples
            .iter()
            .for_each(|sample| sample.assert_served_by(&proxy.url));
        assert!(proxy.stop("INT").unwrap().success());
        upstream.reset().await;
        // Or wiremock, when it is dropped, may spin on a task that has used up its budget.
        tokio::task::yield_now().await;
    }
}

#[test]
fn a_providers_bad_day_changes_no_report_and_leaks_no_key() {
    let chain = shared().dex_chain(10).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let clean = chaintape(&format!(
        "{} --rpc-url {}",
        backtest_of(&chain),
        chain.node.url
    ));
    assert_finds_the_planted(&chain, &clean.json());
    let faults = "--fault-rate 0.1 --rps 25 --max-batch 3 --shuffle-batch --max-log-range 3 --max-trace-range 3 --key CANARY-key --seed";
    thread::scope(|scope| {
        for seed in ["1", "2", "3"] {
            let chain = &chain;
            let clean = &clean;
            let cassette = folder.path().join(format!("{seed}.json"));
            scope.spawn(move || {
                let provider = shared()
                    .provider(
                        &chain.node.url,
                        &faults.split(' ').chain([seed]).collect::<Vec<_>>(),
                    )
                    .unwrap();
                let record = format!(
                    "{} --rpc-url {} --mode record --cassette {} -vvv",
                    backtest_of(chain),
                    provider.url,
                    word(&cassette)
                );
                assert_eq!(
                    chaintape(&record).exits(1).never_says("CANARY").stdout,
                    clean.stdout
                );
                assert!(!fs::read_to_string(cassette).unwrap().contains("CANARY"));
                assert_ne!(provider.stats().unwrap()["faults"], json!({}));
            });
        }
    });
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_cassette() {
    let node = shared()
        .archive_node(
            &shared().path("data/ethereum/blocks/mainnet-22615247.json.gz"),
            &[],
        )
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let cassette = folder.path().join("c.json");
    let replay = format!(
        "replay --from-block 22615247 --to-block 22615247 --cassette {}",
        word(&cassette)
    );
    let record = format!("{replay} --mode record --rpc-url {}", node.url);
    let started = std::time::Instant::now();
    chaintape(&record).exits(0);
    let duration = started.elapsed();
    let good = fs::read(&cassette).unwrap();

    let mut random = 1u64;
    for _ in 0..50 {
        random = random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        let mut recording = line(&record)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        thread::sleep(Duration::from_micros(
            (random >> 33) % duration.as_micros() as u64,
        ));
        recording.kill().unwrap();
        recording.wait().unwrap();
        // One that got to its end wrote the same bytes, since unchanged answers keep their dates.
        assert!(fs::read(&cassette).unwrap() == good);
    }
    chaintape(&format!("{record} --append")).exits(0);
    chaintape(&replay).exits(0);
}
