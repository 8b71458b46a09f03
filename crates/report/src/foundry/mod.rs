//! Writes a past transaction as a Foundry test that needs neither a node nor chaintape.
//!
//! The state is written as Solidity too, since a test may read no file unless its project allows
//! that.

use std::fmt::{self, Write};

use alloy_primitives::{Address, U256, hex};
use chaintape_backtest::{NewCode, Overrides, Repro};
use chaintape_evm::revm::primitives::hardfork::SpecId;

use crate::checksum::with_checksum;

const HEAD: &str = "// SPDX-License-Identifier: UNLICENSED\npragma solidity >=0.8.4;\n";

/// The files of one Foundry test, each as its name and its content.
#[derive(Debug, Clone)]
pub struct FoundryTest {
    /// The name of the test contract.
    pub name: String,
    /// The test file, which people may edit.
    pub test: (String, String),
    /// The file with the saved state, and the base contract that all such tests share.
    pub support: [(String, String); 2],
}

/// The Solidity statement that installs the new code at `address`.
fn replacement(address: Address, new: &NewCode) -> Result<String, String> {
    let name = new
        .file
        .as_ref()
        .filter(|file| file.extension().is_some_and(|own| own == "json"))
        .and_then(|file| {
            let source = file.parent()?.file_name().unwrap_or_default().to_str()?;
            let contract = file.file_prefix()?.to_str()?;
            Some(if source.ends_with(".sol") {
                format!("{source}:{contract}")
            } else {
                contract.into()
            })
        });
    let name = name.filter(|name| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "_$.:- ".contains(c))
    });
    let name = name.ok_or_else(|| {
        format!("the test builds the code of {address:#x} anew each time, so name a contract of the Foundry project")
    })?;
    let arguments = new
        .arguments
        .as_ref()
        .map(|own| format!(r#", hex"{}""#, hex::encode(own)))
        .unwrap_or_default();
    Ok(format!(r#"replaceCode({address}, "{name}"{arguments});"#))
}

/// Writes the contract that sets up the block, the accounts and the transaction.
fn write_state(
    out: &mut String,
    name: &str,
    Repro {
        transaction: tx,
        rules,
        accounts,
        block_hashes,
        gas,
    }: &Repro,
) -> fmt::Result {
    let block = &rules.block;
    let price = tx.gas_price.unwrap_or_default();
    let price = tx
        .max_fee_per_gas
        .zip(tx.max_priority_fee_per_gas)
        .map_or(price, |(most, tip)| {
            most.min(tip.saturating_add(block.basefee.try_into().unwrap_or_default()))
        });
    writeln!(out, "{HEAD}\nimport {{Repro}} from \"./Repro.sol\";\n")?;
    writeln!(
        out,
        "/// Written by `chaintape repro`, which replaces this file.\nabstract contract {name}State is Repro {{"
    )?;
    writeln!(
        out,
        "    function transaction() internal pure override returns (Transaction memory sent) {{"
    )?;
    writeln!(out, "        sent.from = {};", tx.from)?;
    writeln!(
        out,
        "        sent.{};",
        tx.to
            .map_or("isCreation = true".into(), |to| format!("to = {to}"))
    )?;
    writeln!(
        out,
        "        (sent.value, sent.gas, sent.gasPrice) = ({}, {gas}, {price});",
        tx.value
    )?;
    let blobs = tx.blob_versioned_hashes.as_deref().unwrap_or_default();
    blobs.first().map_or(Ok(()), |_| {
        writeln!(out, "        sent.blobs = new bytes32[]({});", blobs.len())
    })?;
    blobs
        .iter()
        .enumerate()
        .try_for_each(|(place, hash)| writeln!(out, "        sent.blobs[{place}] = {hash};"))?;
    writeln!(
        out,
        "        sent.data = hex\"{}\";\n    }}\n\n    function setUp() public virtual {{",
        hex::encode(&tx.input)
    )?;
    let randomness = block
        .prevrandao
        .filter(|_| rules.spec() >= SpecId::MERGE)
        .unwrap_or(block.difficulty.into());
    let header = [
        format!("chainId({})", rules.cfg.chain_id),
        format!("roll({})", rules.number_seen()),
        format!("warp({})", block.timestamp),
        format!("coinbase({})", block.beneficiary),
        format!("fee({})", block.basefee),
        format!("prevrandao({randomness})"),
    ];
    let blob_fee = block
        .blob_excess_gas_and_price
        .map(|own| format!("blobBaseFee({})", own.blob_gasprice));
    let hashes = block_hashes
        .iter()
        .map(|(number, hash)| format!("setBlockhash({number}, {hash})"));
    header
        .into_iter()
        .chain(blob_fee)
        .chain(hashes)
        .try_for_each(|call| writeln!(out, "        vm.{call};"))?;
    // solc takes a hex literal of 39 to 41 digits for a malformed address, so those are padded.
    let word = |word: U256| {
        if (39..=41).contains(&word.bit_len().div_ceil(4)) {
            format!("{word:#066x}")
        } else {
            format!("{word:#x}")
        }
    };
    for (address, account) in accounts {
        writeln!(
            out,
            "\n        saved({address}, {}, hex\"{}\");",
            account.balance,
            hex::encode(&account.code)
        )?;
        account.nonce.map_or(Ok(()), |nonce| {
            writeln!(out, "        vm.setNonceUnsafe({address}, {nonce});")
        })?;
        account.storage.iter().try_for_each(|(slot, value)| {
            writeln!(
                out,
                "        stored({address}, {}, {});",
                word(*slot),
                word(*value)
            )
        })?;
    }
    writeln!(out, "    }}\n}}")
}

chaintape_core::message_error! {
    /// A patch cannot be named in a Foundry test.
    FoundryTestError
}

impl FoundryTest {
    /// Builds a test that the transaction of `repro` reverts with the project's current build of
    /// `patch`.
    pub fn new(repro: &Repro, patch: &Overrides) -> Result<Self, FoundryTestError> {
        let tx = &repro.transaction;
        let rules = &repro.rules;
        let name = format!("Tx{}", hex::encode(&tx.hash[..4]));
        let mut state = String::new();
        write_state(&mut state, &name, repro).map_err(|error| error.to_string())?;
        let mut statements = patch
            .codes()
            .map(|(address, new)| replacement(address, new))
            .collect::<Result<Vec<_>, _>>()?;
        if statements.is_empty() {
            statements.push(format!(
                r#"// Such as: replaceCode({}, "Vault.sol:Vault");"#,
                tx.to.unwrap_or_default()
            ));
        }
        // The test's own code is built for a recent EVM, on which older contracts run too.
        let version = format!("{:?}", rules.spec().max(SpecId::CANCUN)).to_lowercase();
        let hash = tx.hash;
        let from = tx.from;
        let statements = statements.join("\n        ");
        let number = rules.block.number;
        let chain = rules.cfg.chain_id;
        let test = format!(
            r#"{HEAD}
import {{{name}State}} from "./{name}.state.sol";

/// This fails for as long as transaction {hash} succeeds.
/// It was sent by {from}, in block {number} of chain {chain}.
/// forge-config: default.evm_version = "{version}"
contract {name}Test is {name}State {{
    function patch() internal override {{
        {statements}
    }}

    function test_transactionReverts() public {{
        expectThePatchToStopIt();
    }}
}}
"#
        );
        Ok(Self {
            test: (
                format!("{name}.t.sol"),
                with_checksum(&test, "// `chaintape repro`"),
            ),
            support: [
                (format!("{name}.state.sol"), state),
                ("Repro.sol".into(), include_str!("Repro.sol").into()),
            ],
            name: format!("{name}Test"),
        })
    }
}
