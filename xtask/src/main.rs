//! The project's chores: `cargo xtask --help`.

mod bench;
mod fixtures;
mod library_uses;
mod lint;
mod packages;
mod protobuf;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use xtask::{SHARED_VARIABLE, Shared, cargo, run, tools};

#[derive(Parser)]
enum Chore {
    /// Install the pinned tools, and run the suite against real nodes and real chain data
    E2e {
        /// The folder with `data/` and `tools/`
        #[arg(long, env = SHARED_VARIABLE, default_value = "../shared")]
        shared: PathBuf,
        /// Passed on to the test binary, such as part of a test's name
        #[arg(last = true)]
        filter: Vec<String>,
    },
    /// Measure chaintape beside Foundry and bare revm
    Bench {
        /// The folder with `data/` and `tools/`
        #[arg(long, env = SHARED_VARIABLE, default_value = "../shared")]
        shared: PathBuf,
        /// Only this part
        only: Option<bench::Part>,
        /// Leave Foundry out, which takes most of the time
        #[arg(long)]
        alone: bool,
    },
    /// Compile the project's contracts and record their cassettes again
    Fixtures {
        /// Only compile
        #[arg(long)]
        contracts_only: bool,
        /// Record only this part
        only: Option<fixtures::Part>,
    },
    /// Lint what is not Rust, and check licences and unused dependencies
    Lint,
    /// Generate the Rust types of the .proto files
    Protobuf,
    /// Package the crates, check the dependency rule, and install and use them outside the checkout
    Packages {
        /// Also build each package by itself, and install the last commit from a git URL
        #[arg(long)]
        thorough: bool,
    },
}

fn main() -> Result<()> {
    let chore = Chore::parse();
    tools::install()?;
    match chore {
        Chore::E2e { shared, filter } => {
            let shared = Shared::at(&shared)?.path("");
            tools::cargo_insta()?;
            tools::surfpool()?;
            xtask::package::build()?;
            let everything = ["--locked", "--workspace", "--all-features"];
            run(cargo().args(["test", "--no-run"]).args(everything))?;
            run(cargo()
                .args(["test", "--test", "e2e"])
                .args(everything)
                .arg("--")
                .args(filter)
                .env(SHARED_VARIABLE, shared))
        }
        Chore::Bench {
            shared,
            only,
            alone,
        } => bench::bench(&Shared::at(&shared)?, only, !alone),
        Chore::Fixtures {
            contracts_only: true,
            ..
        } => fixtures::compile(),
        Chore::Fixtures { only, .. } => fixtures::compile().and_then(|()| fixtures::record(only)),
        Chore::Lint => protobuf::generate(true).and_then(|()| lint::lint()),
        Chore::Protobuf => protobuf::generate(false),
        Chore::Packages { thorough } => packages::check(thorough),
    }
}
