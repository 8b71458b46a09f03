//! Real mainnet blocks from cassettes, beside bare revm.

use std::{
    fs::{self, File},
    io::Seek,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::Value;
use xtask::{Shared, run, target_dir};

use super::{
    chaintape,
    measure::{Cost, measure, median},
};

/// The blocks of one network in a folder, in order.
pub(super) fn block_files(folder: &Path, network: &str) -> Result<Vec<(u64, PathBuf)>> {
    let numbered = |path: PathBuf| {
        Some((
            path.file_name()?
                .to_str()?
                .strip_prefix(network)?
                .strip_prefix('-')?
                .split('.')
                .next()?
                .parse()
                .ok()?,
            path,
        ))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?
        .filter_map(|entry| numbered(entry.ok()?.path()))
        .collect();
    files.sort();
    Ok(files)
}

fn unpacked(file: &Path) -> Result<File> {
    let mut json = tempfile::tempfile()?;
    run(Command::new("gzip")
        .arg("-d")
        .stdin(File::open(file)?)
        .stdout(json.try_clone()?))?;
    json.rewind()?;
    Ok(json)
}

pub(super) fn read_block(file: &Path) -> Result<Value> {
    Ok(serde_json::from_str(&std::io::read_to_string(unpacked(
        file,
    )?)?)?)
}

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut offline = 0.0;
    let mut bare = 0.0;
    for (number, file) in block_files(&shared.path("data/ethereum/blocks"), "mainnet")? {
        let node = shared.archive_node(&file, &[])?;
        let cassette = folder.path().join(format!("{number}.tape"));
        let replay = || {
            chaintape(&format!(
                "replay --from-block {number} --to-block {number} --rpc-url {}",
                node.url
            ))
        };
        measure(
            replay()
                .args(["--mode", "record", "--cassette"])
                .arg(&cassette),
            &node,
            0,
        )?;
        offline +=
            median(|| Ok(measure(replay().arg("--cassette").arg(&cassette), &node, 0)?.0))?.seconds;
        let revm = || {
            let (_, seconds) = measure(
                Command::new(target_dir().join("release/bare-revm")).stdin(unpacked(&file)?),
                &node,
                0,
            )?;
            Ok(Cost {
                seconds: seconds.trim().parse()?,
                ..Cost::default()
            })
        };
        bare += median(revm)?.seconds;
    }
    println!(
        "mainnet, from cassettes: {offline:.3} s; bare revm: {bare:.3} s; {:.2} times its time",
        offline / bare
    );
    Ok(())
}
