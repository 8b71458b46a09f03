//! A Forge suite on two forks, by itself and through the proxy, behind providers that meter every call.

use std::{fs, process::Command, time::Instant};

use anyhow::{Result, ensure};
use xtask::{Shared, TwoChains, target_dir, tools};

use super::{
    LATENCY,
    measure::{Cost, median},
};

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let project = TwoChains::start(
        shared,
        &[&LATENCY[..], &["--rps", "10000", "--rps-in-units"]].concat(),
    )?;
    let cassette = project.folder.path().join("c.json");
    let time = |vcr: Option<&str>, uses_cache: bool| {
        let mut command = Command::new(vcr.map_or(tools::foundry("forge"), |_| {
            target_dir().join("release/chaintape")
        }));
        if let Some(vcr) = vcr {
            command
                .args(["vcr", vcr, "--cassette", "c.json", "--"])
                .arg(tools::foundry("forge"));
        }
        command
            .arg("test")
            .env("FOUNDRY_FUZZ_SEED", "1")
            .env("FOUNDRY_NO_STORAGE_CACHING", (!uses_cache).to_string());
        let before = project.calls()?;
        let started = Instant::now();
        let output = project.enter(&mut command).output()?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
        Ok(Cost {
            seconds,
            calls: (project.calls()? - before) as f64,
            ..Cost::default()
        })
    };
    // Unmeasured: this compiles, and fills Forge's cache.
    time(None, true)?;
    let first_recording = || {
        drop(fs::remove_file(&cassette));
        time(Some("record"), false)
    };
    for (name, cost) in [
        ("Forge alone", median(|| time(None, false))?),
        ("vcr record", median(first_recording)?),
        ("vcr record, again", median(|| time(Some("record"), false))?),
        ("Forge, warm cache", median(|| time(None, true))?),
        ("vcr replay", median(|| time(Some("replay"), false))?),
    ] {
        println!("{name:<22}{:6.2} s {:6} calls", cost.seconds, cost.calls);
    }
    Ok(())
}
