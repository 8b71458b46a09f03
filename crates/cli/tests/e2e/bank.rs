//! A bank with planted flaws, as a Foundry project with a history on Anvil.

use std::{fs, process::Command};

use serde_json::Value;
use xtask::{Anvil, Tx, root, tools};

use crate::common::{Project, Run, run};

pub(crate) struct Bank {
    pub(crate) project: Project,
    pub(crate) anvil: Anvil,
    pub(crate) address: String,
}

pub(crate) fn forge(project: &Project, words: &str) -> Run {
    run(Command::new(tools::foundry("forge"))
        .args(shlex::split(words).unwrap())
        .current_dir(&project.0))
}

/// A Foundry project with these sources, which needs no network.
pub(crate) fn foundry_project(sources: &[(&str, &str)]) -> Project {
    let project = Project(tempfile::tempdir_in(tools::folder()).unwrap());
    sources
        .iter()
        .for_each(|(name, text)| project.write(name, text));
    for name in ["foundry.toml", "solc.cjs"] {
        fs::copy(
            root().join("crates/cli/tests/e2e/clients").join(name),
            project.path(name),
        )
        .unwrap();
    }
    project
}

impl Bank {
    /// It is deployed in block 1.
    pub(crate) fn new() -> Self {
        let project = foundry_project(&[
            ("src/Bank.sol", include_str!("bank/Bank.sol")),
            ("src/Suites.sol", include_str!("bank/Suites.sol")),
        ]);
        forge(&project, "build --quiet --extra-output storageLayout").exits(0);
        let mut bank = Self {
            project,
            anvil: Anvil::start(&[]).unwrap(),
            address: String::new(),
        };
        bank.address = bank.deploy_on(&bank.anvil);
        bank
    }

    pub(crate) fn code(&self, name: &str, key: &str) -> String {
        let artifact: Value =
            serde_json::from_str(&self.project.read(&format!("out/Bank.sol/{name}.json"))).unwrap();
        artifact[key]["object"].as_str().unwrap().into()
    }

    pub(crate) fn deploy_on(&self, anvil: &Anvil) -> String {
        let receipts = anvil
            .mine(&[Tx {
                data: self.code("Bank", "bytecode"),
                ..Tx::default()
            }])
            .unwrap();
        receipts[0]["contractAddress"].as_str().unwrap().into()
    }

    pub(crate) fn deposit(&self, who: usize, wei: u128) -> Tx {
        Tx::call(who, &self.address, "deposit()", &[])
            .unwrap()
            .paying(wei)
    }

    pub(crate) fn withdraw(&self, who: usize, wei: u128) -> Tx {
        Tx::call(who, &self.address, "withdraw(uint256)", &[&wei.to_string()]).unwrap()
    }

    pub(crate) fn sweep(&self, who: usize) -> Tx {
        Tx::call(who, &self.address, "sweep()", &[]).unwrap()
    }

    /// Mines each in a block of its own, and returns their hashes.
    pub(crate) fn mine<const N: usize>(&self, transactions: [Tx; N]) -> [String; N] {
        transactions.map(|tx| {
            self.anvil.mine(&[tx]).unwrap()[0]["transactionHash"]
                .as_str()
                .unwrap()
                .into()
        })
    }

    /// A backtest of all that follows its deployment, in which `BANK` is its address.
    pub(crate) fn backtest(&self, flags: &str) -> Run {
        self.project.run(&format!(
            "backtest --from-block 2 --rpc-url {} {}",
            self.anvil.url,
            flags.replace("BANK", &self.address)
        ))
    }
}
