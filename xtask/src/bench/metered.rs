//! Real blocks behind a provider that meters every call, on three kinds of node, beside `cast run`.

use std::{process::Command, thread, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use xtask::{NodeKind, Server, Shared, tools};

use super::{
    LATENCY, chaintape,
    mainnet::{block_files, read_block},
    measure::{Cost, measure},
};

const METERED: [&str; 4] = ["--rps", "10000", "--rps-in-units", "--cache"];
const FIRST_BUSY_BLOCK: u64 = 11_743_952;
/// `cast run` mostly waits, and one block after another would take a quarter of an hour.
const CASTS_AT_ONCE: usize = 7;

/// Consecutive blocks, and a provider of them for each kind of node.
struct Work {
    name: String,
    receipts: Vec<Vec<Value>>,
    providers: Vec<Server>,
    ours: Vec<Cost>,
    _node: Server,
}

impl Work {
    fn measure(shared: &Shared, name: String, node: Server, blocks: &[Value]) -> Result<Self> {
        let receipts: Vec<Vec<Value>> = blocks
            .iter()
            .map(|block| serde_json::from_value(block["receipts"].clone()))
            .collect::<Result<_, _>>()?;
        let [first, last] = [blocks.first(), blocks.last()].map(|block| {
            block
                .and_then(|block| block["block"]["number"].as_str())
                .unwrap_or_default()
        });
        let mut providers = Vec::new();
        let mut ours = Vec::new();
        for kind in NodeKind::ALL {
            let provider =
                shared.provider(&node.url, &[&LATENCY[..], &METERED, kind.denied()].concat())?;
            let mut replay = chaintape(&format!(
                "replay --from-block {first} --to-block {last} --rpc-url {} --no-cache",
                provider.url
            ));
            // Unmeasured, so that the provider answers from memory. Its allowance then fills up again.
            measure(&mut replay, &provider, 0)?;
            thread::sleep(Duration::from_millis(1300));
            let (cost, report) = measure(&mut replay, &provider, 0)?;
            let report: Value = serde_json::from_str(&report)?;
            let verified = report["transactions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|row| row["outcome"] == "verified");
            ensure!(
                verified.map(|row| &row["hash"]).eq(receipts
                    .iter()
                    .flatten()
                    .map(|receipt| &receipt["transactionHash"])),
                "a wrong verdict on {name}"
            );
            providers.push(provider);
            ours.push(cost);
        }
        Ok(Self {
            name,
            receipts,
            providers,
            ours,
            _node: node,
        })
    }

    /// `cast run` on the last transaction of each block, which replays all before it.
    fn cast(&self, kind: NodeKind) -> Result<Cost> {
        let provider = &self.providers[kind as usize];
        let mut total = Cost::default();
        for receipt in self.receipts.iter().filter_map(|receipts| receipts.last()) {
            let field = |name: &str| receipt[name].as_str().context("an incomplete receipt");
            let mut command = Command::new(tools::foundry("cast"));
            let home = tempfile::tempdir()?;
            command.args([
                "run",
                field("transactionHash")?,
                "--rpc-url",
                &provider.url,
                "--no-rate-limit",
                "--disable-labels",
            ]);
            let (cost, output) = measure(
                command
                    .env("HOME", home.path())
                    .env("FOUNDRY_OFFLINE", "true")
                    .current_dir(&home),
                provider,
                0,
            )?;
            let gas = u64::from_str_radix(field("gasUsed")?.trim_start_matches("0x"), 16)?;
            ensure!(
                output.contains(&format!("Gas used: {gas}")),
                "cast differs from the receipt of {}",
                field("transactionHash")?
            );
            (total.seconds, total.units) = (total.seconds + cost.seconds, total.units + cost.units);
        }
        Ok(total)
    }
}

fn casts(works: &[Work], kind: NodeKind, at_once: usize) -> Result<Vec<Cost>> {
    let mut costs = Vec::new();
    for works in works.chunks(at_once) {
        let ended: Vec<_> = thread::scope(|scope| {
            let running: Vec<_> = works
                .iter()
                .map(|work| scope.spawn(move || work.cast(kind)))
                .collect();
            running.into_iter().map(|thread| thread.join()).collect()
        });
        for cost in ended {
            costs.push(cost.map_err(|_| anyhow!("a thread panicked"))??);
        }
    }
    Ok(costs)
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

fn print(title: &str, works: &[Work], with_cast: bool) -> Result<()> {
    let mut theirs = Vec::new();
    for kind in NodeKind::ALL {
        // Cast makes no use of `eth_call`, so it costs the same with single reads only.
        if with_cast && kind != NodeKind::Call {
            theirs =
                casts(works, kind, works.len()).and_then(|_| casts(works, kind, CASTS_AT_ONCE))?;
        }
        println!("{title}, metered, {}", kind.name());
        let ours = || works.iter().map(|work| work.ours[kind as usize]);
        for (index, (work, cost)) in works.iter().zip(ours()).enumerate() {
            let rival = theirs
                .get(index)
                .map(|cast| format!("; cast run: {:.1} s, {} units", cast.seconds, cast.units));
            println!("  {:<22}{cost}{}", work.name, rival.unwrap_or_default());
        }
        let seconds = geometric_mean(ours().map(|cost| cost.seconds));
        let units = geometric_mean(ours().map(|cost| cost.units));
        println!("  geometric mean: {seconds:.2} s, {units:.0} units");
        if with_cast {
            let cast_seconds = geometric_mean(theirs.iter().map(|cost| cost.seconds));
            let cast_units = geometric_mean(theirs.iter().map(|cost| cost.units));
            let worst = ours()
                .zip(&theirs)
                .map(|(ours, cast)| cast.units / ours.units)
                .fold(f64::INFINITY, f64::min);
            println!("  cast run: {cast_seconds:.1} s, {cast_units:.0} units");
            println!(
                "  {:.1} times as fast, {:.2} times fewer units, and {worst:.2} at the worst",
                cast_seconds / seconds,
                cast_units / units
            );
        }
    }
    Ok(())
}

pub(super) fn bench(shared: &Shared, with_rivals: bool) -> Result<()> {
    let mut works = Vec::new();
    for (number, file) in block_files(&shared.path("data/ethereum/blocks"), "mainnet")? {
        if number >= FIRST_BUSY_BLOCK {
            works.push(Work::measure(
                shared,
                number.to_string(),
                shared.full_archive_node(&file, &[])?,
                &[read_block(&file)?],
            )?);
        }
    }
    print("busy mainnet blocks", &works, with_rivals)
}

pub(super) fn bench_runs(shared: &Shared, with_rivals: bool) -> Result<()> {
    let work = |name: &str, network| {
        let folder = shared.path(&format!("data/ethereum/runs/{name}/blocks"));
        let blocks = block_files(&folder, network)?
            .iter()
            .map(|(_, file)| read_block(file))
            .collect::<Result<Vec<_>>>()?;
        Work::measure(
            shared,
            name.into(),
            shared.full_archive_node(&folder, &["--network", network])?,
            &blocks,
        )
    };
    print(
        "runs of mainnet blocks",
        &[
            work("mainnet-into-cancun", "mainnet")?,
            work("mainnet-osaka", "mainnet")?,
        ],
        with_rivals,
    )?;
    print(
        "a run of OP Mainnet blocks",
        &[work("optimism", "optimism")?],
        false,
    )
}
