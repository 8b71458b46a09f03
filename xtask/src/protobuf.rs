//! The Rust types of `crates/protocol/proto`. They are committed, so that no build needs a protobuf compiler.

use std::fs;

use anyhow::{Result, ensure};
use xtask::root;

const FILES: [(&str, &str); 3] = [
    ("ethereum.proto", "sf.ethereum.type.v2.rs"),
    ("substreams.proto", "sf.substreams.v1.rs"),
    ("tycho.proto", "tycho.evm.v1.rs"),
];

/// Writes them, or with `only_check` fails unless they are up to date.
pub(crate) fn generate(only_check: bool) -> Result<()> {
    let folder = root().join("crates/protocol");
    let scratch = tempfile::tempdir()?;
    let descriptors = protox::compile(FILES.map(|(source, _)| source), [folder.join("proto")])?;
    prost_build::Config::new()
        .btree_map(["."])
        .out_dir(scratch.path())
        .compile_fds(descriptors)?;
    // prost escapes the keyword in the name of one file.
    fs::rename(
        scratch.path().join("sf.ethereum.r#type.v2.rs"),
        scratch.path().join(FILES[0].1),
    )?;
    for (_, name) in FILES {
        let fresh = fs::read(scratch.path().join(name))?;
        let committed = folder.join("src/pb").join(name);
        if only_check {
            ensure!(
                fs::read(committed)? == fresh,
                "{name} is out of date; run `cargo xtask protobuf`"
            );
        } else {
            fs::write(committed, fresh)?;
        }
    }
    Ok(())
}
