//! Forks on Anvil and on Surfpool's node.

use std::{fs, path::Path, thread};

use alloy_primitives::U256;
use chaintape_core::Chain;
use chaintape_runner::{Mode, Setup, TestEnvironment};
use serde_json::{Value, json};
use xtask::{
    Anvil, Tx,
    solana::{Surfpool, address},
    tools,
};

use crate::{
    common::{Project, Run, column, run, word},
    shared,
};

/// Funds `payer`, who has nothing, and simulates its transfer before and after: live, and then from the cassette.
async fn fund_and_simulate(
    chain: Chain,
    program: &Path,
    upstream: &str,
    payer: &str,
    transfer: &[u8],
    stop_upstream: impl FnOnce(),
) {
    let folder = tempfile::tempdir().unwrap();
    let mut setup = Setup::in_mode(chain, Mode::Fork)
        .cassette(folder.path().join("fork.json"))
        .upstream(upstream);
    setup.fork.program = Some(program.into());
    let mut stop_upstream = Some(stop_upstream);
    for records_fork in [true, false] {
        let environment = TestEnvironment::start(&Setup {
            records_fork,
            ..setup.clone()
        })
        .await
        .unwrap();
        let fork = environment.fork_manager().unwrap();
        assert!(fork.simulate(transfer).await.unwrap().error.is_some());
        // More wei than 64 bits hold.
        let amount = if chain == Chain::Ethereum {
            U256::from(10).pow(U256::from(24))
        } else {
            U256::from(5_000_000_000u64)
        };
        fork.fund_account(payer, amount).await.unwrap();
        let height = async || {
            let call = chaintape_core::RpcCall::new("eth_blockNumber", serde_json::json!([]));
            if chain == Chain::Ethereum {
                environment.client().call(call).await.ok()
            } else {
                None
            }
        };
        let before = height().await;
        for _ in 0..2 {
            let simulation = fork.simulate(transfer).await.unwrap();
            assert_eq!(
                (simulation.error, simulation.units),
                (
                    None,
                    Some(if chain == Chain::Ethereum {
                        21_000
                    } else {
                        150
                    })
                )
            );
        }
        assert_eq!(
            (before.is_some(), height().await),
            (chain == Chain::Ethereum, before)
        );
        environment.finish().await.unwrap();
        stop_upstream.take().into_iter().for_each(|stop| stop());
    }
    if chain == Chain::Solana {
        let cassette: Value =
            serde_json::from_slice(&fs::read(folder.path().join("fork.json")).unwrap()).unwrap();
        let reads_accounts = |pair: &&Value| {
            pair["request"]["method"]
                .as_str()
                .unwrap()
                .contains("Account")
        };
        let reads: Vec<_> = cassette["interactions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(reads_accounts)
            .collect();
        assert!(
            !reads.is_empty()
                && reads
                    .iter()
                    .all(|pair| pair["response"]["result"]["context"]["slot"].is_u64())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn anvil_forks_funds_and_simulates_live_and_from_a_cassette() {
    let upstream = Anvil::start(&[]).unwrap();
    let key = format!("0x{:064x}", 77);
    let cast = |arguments: &[&str]| {
        run(std::process::Command::new(tools::foundry("cast"))
            .args(arguments)
            .args(["--private-key", &key]))
        .exits(0)
        .stdout
    };
    let payer = cast(&["wallet", "address"]).trim().to_owned();
    let fees = [
        "--nonce",
        "0",
        "--gas-limit",
        "21000",
        "--gas-price",
        "9gwei",
        "--priority-gas-price",
        "1",
        "--chain",
        "31337",
        "--rpc-url",
        &upstream.url,
    ];
    let transfer = alloy_primitives::hex::decode(
        cast(
            &[
                &["mktx", &upstream.accounts[0], "--value", "30ether"][..],
                &fees,
            ]
            .concat(),
        )
        .trim(),
    )
    .unwrap();
    let url = upstream.url.clone();
    fund_and_simulate(
        Chain::Ethereum,
        &tools::foundry("anvil"),
        &url,
        &payer,
        &transfer,
        || {
            assert_eq!(
                upstream
                    .rpc("eth_getBalance", json!([payer, "latest"]))
                    .unwrap(),
                "0x0"
            );
            assert_eq!(upstream.rpc("eth_blockNumber", json!([])).unwrap(), "0x0");
            drop(upstream);
        },
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn surfpool_forks_funds_and_simulates_live_and_from_a_cassette() {
    let upstream = Surfpool::start().unwrap();
    let transfer = upstream.transfer(9, 3, 1_000_000_000, false).unwrap();
    let url = upstream.url.clone();
    fund_and_simulate(
        Chain::Solana,
        &tools::surfpool().unwrap(),
        &url,
        &address(9),
        &transfer,
        || {
            let balances = [9, 3].map(|account| {
                upstream
                    .rpc("getBalance", json!([address(account)]))
                    .unwrap()["value"]
                    .take()
            });
            assert_eq!(balances, [0, 10_000_000_000u64]);
            drop(upstream);
        },
    )
    .await;
}

pub(crate) fn with_nodes(project: &Project, words: &str) -> Run {
    run(project
        .line(words)
        .env("PATH", tools::path_with_nodes().unwrap()))
}

#[test]
fn the_frameworks_configuration_records_and_then_passes_and_forks_offline() {
    let chain = shared().dex_chain(10).unwrap();
    let surfpool = Surfpool::start().unwrap();
    let sent = surfpool.send_samples().unwrap();
    let seed = fs::read_to_string(shared().path("seeds/001_3678950b9ef488a3.txt")).unwrap();
    let configuration = seed[seed.find("[general]").unwrap()..seed.find("\nBenefits").unwrap()]
        .replace("\"helius\"", "\"rpc\"")
        .replace("\"etherscan\"", "\"rpc\"")
        .replace("https://api.mainnet-beta.solana.com", &surfpool.url)
        .replace("https://eth-mainnet.alchemyapi.io", &chain.node.url)
        .replace("JUP6LkbZbjS1jKKwapdHNy74zcZ3tLUZoi5QNyVTaV4", &address(3))
        .replace(
            "0x88e6A0c2dDD26FEEb64F039a2c41296FcB3f5640",
            chain.manifest["target"].as_str().unwrap(),
        );
    let project = Project::new(&configuration);
    project.run("test --mode record").exits(0).says("2 passed");
    with_nodes(&project, "test --mode fork --record-forks --require-forks").exits(0);
    drop((chain, surfpool));

    project.run("test").exits(0).says("2 passed");
    with_nodes(&project, "test --mode fork --require-forks")
        .exits(0)
        .says("on the state before it")
        .says("3 succeed when simulated on current state");
    let fetched = project
        .run(&format!(
            "fetch solana --address {} --cassette fixtures/jupiter_sol_usdc.vcr.json --json",
            address(3)
        ))
        .exits(0)
        .json();
    let mut raws = column(&fetched["transactions"], "raw");
    raws.reverse();
    assert_eq!(
        raws,
        sent.iter()
            .map(|raw| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, raw))
            .collect::<Vec<_>>()
    );

    let with_parser = |parser: &str| {
        project.write(
            "chaintape.toml",
            &configuration.replace(
                "[ethereum]",
                &format!("[ethereum]\nparser = ['echo', '{parser}']"),
            ),
        )
    };
    with_parser("amount: 1");
    project.run("test --update-snapshots").exits(0);
    with_parser("amount: 2");
    project
        .run("test")
        .exits(1)
        .says("-amount: 1")
        .says("+amount: 2");
    assert!(
        project
            .read("snapshots/Uniswap-V3-USDC-WETH.snap")
            .contains("amount: 1")
    );
}

#[test]
fn eight_forks_start_at_once_ten_times_and_leave_nothing_behind() {
    let upstream = Anvil::start(&[]).unwrap();
    (0..8).for_each(|_| {
        drop(
            upstream
                .mine(&[Tx {
                    to: Some(upstream.accounts[1].clone()),
                    data: "0x".into(),
                    ..Tx::default()
                }])
                .unwrap(),
        )
    });
    let project = Project::new("");
    let provider = shared()
        .provider(&upstream.url, &["--key", "CANARY-key"])
        .unwrap();
    let programs = format!(
        "--program {} -- {} block-number",
        word(tools::foundry("anvil")),
        word(tools::foundry("cast"))
    );
    let mark = format!("FORKS_OF_{}", std::process::id());
    for _ in 0..10 {
        thread::scope(|scope| {
            for block in 1..=8 {
                let mut fork = project.line(&format!(
                    "fork ethereum --block {block} --fund '0x{block:040}=1.5 ether' {programs}"
                ));
                fork.env("RPC_URL", &provider.url).env(&mark, "1");
                scope.spawn(move || {
                    assert_eq!(
                        run(&mut fork).exits(0).never_says("CANARY").stdout.trim(),
                        block.to_string()
                    )
                });
            }
        });
    }
    let environments = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|process| fs::read(process.path().join("environ")).ok());
    assert_eq!(
        environments
            .filter(|environment| String::from_utf8_lossy(environment).contains(&mark))
            .count(),
        0
    );
}

#[test]
fn a_creation_and_what_follows_it_are_simulated() {
    let anvil = xtask::Anvil::start(&[]).unwrap();
    let creation = xtask::Tx {
        data: xtask::solidity::creation_code("Dial").unwrap(),
        ..xtask::Tx::default()
    };
    let dial = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
    // The last reverts, but only if the first has left code there.
    let calls = [(1, "build()"), (2, "absent()")]
        .map(|(from, function)| xtask::Tx::call(from, dial, function, &[]).unwrap());
    let receipts = json!(anvil.mine(&[&[creation][..], &calls].concat()).unwrap());
    assert_eq!(column(&receipts, "status"), ["0x1", "0x1", "0x0"]);
    let project = Project::new(&format!(
        "[ethereum]\napi_provider = 'rpc'\nrpc_url = '{0}'\nfork_rpc = '{0}'\n[[ethereum.tests]]\nname = 't'\ntransactions = {1}",
        anvil.url,
        json!(column(&receipts, "transactionHash"))
    ));
    with_nodes(&project, "test --mode fork --require-forks")
        .exits(0)
        .says("ended as on the chain");
}

#[test]
fn the_flag_outranks_the_configured_upstream_even_if_the_variable_says_the_same() {
    let configured = xtask::Anvil::start(&[]).unwrap();
    let flagged = xtask::Anvil::start(&["--chain-id", "7"]).unwrap();
    let project = Project::new(&format!("[ethereum]\nfork_rpc = '{}'", configured.url));
    let mut line = project.line(&format!(
        "fork ethereum --rpc-url {} -- cast chain-id",
        flagged.url
    ));
    let run = run(line
        .env("PATH", tools::path_with_nodes().unwrap())
        .env("RPC_URL", &flagged.url));
    assert_eq!(run.exits(0).stdout, "7\n");
}
