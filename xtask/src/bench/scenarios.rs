//! A thousand scenario files of ten steps each, on the demo lending protocol.

use std::{fs, time::Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::chaintape;

const FILES: u32 = 1000;

pub(super) fn bench() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut files = Vec::new();
    for amount in 1..=FILES {
        let step = |action: &str, amount: String| {
            format!("  - {{ action: {action}, caller: user1, params: {{ amount: {amount} }} }}\n")
        };
        let round = [
            ("deposit", 400),
            ("pledge", 400),
            ("borrow", 200),
            ("repay", 200),
            ("withdraw", 100),
        ];
        let round = round
            .map(|(action, share)| step(action, format!("{}e15", amount * share)))
            .concat();
        let path = files.push_mut(folder.path().join(format!("{amount}.yaml")));
        fs::write(
            path,
            format!(
                "actions:\n{round}{round}expectedFinalState: {{ totalDeposits: {}e15 }}\n",
                amount * 600
            ),
        )?;
    }
    for jobs in [1, 2] {
        let mut command = chaintape(&format!(
            "scenario -j {jobs} --bindings fixtures/scenarios/lending/bindings.yaml"
        ));
        let started = Instant::now();
        let output = command.args(&files).output()?;
        let seconds = started.elapsed().as_secs_f64();
        let report: Value = serde_json::from_slice(&output.stdout)?;
        ensure!(
            output.status.success()
                && report["tests"].as_array().map(Vec::len) == Some(files.len()),
            "a wrong verdict"
        );
        println!("{FILES} scenarios of ten steps, -j {jobs}: {seconds:.2} s");
    }
    Ok(())
}
