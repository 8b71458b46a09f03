//! Reads what compilers and projects say about a contract: artifacts, ABIs, storage layouts and
//! source maps. Nothing here executes code.
//!
//! # Build creation code
//!
//! An [`Artifact`] loads from the output of solc, Vyper, Foundry or Hardhat, or from bare hex.
//! Constructor arguments are Solidity literals. [`locate_artifact`] finds an artifact by its
//! contract's name, and [`Artifact::load_linked`] links libraries.
//!
//! ```
//! use chaintape_contracts::Artifact;
//!
//! let artifact = Artifact::parse(r#"{
//!     "abi": [{ "type": "constructor", "inputs": [{ "name": "cap", "type": "uint8" }] }],
//!     "bytecode": "0x6000"
//! }"#)?;
//! let creation_code = artifact.creation_code(&["7".into()])?;
//! assert_eq!((creation_code.len(), creation_code.last()), (2 + 32, Some(&7)));
//! # Ok::<(), chaintape_contracts::ArtifactError>(())
//! ```
//!
//! # Decode calls, events and reverts
//!
//! A [`Decoder`] collects ABIs, each for one address or for any. For a contract without an ABI,
//! [`Bytecode`] recovers the selectors and the well-known functions from its code.
//!
//! ```
//! use alloy_primitives::{Address, U256, hex};
//! use chaintape_contracts::{Decoder, format_value, parse_abi};
//!
//! let mut decoder = Decoder::default();
//! decoder.add(None, &parse_abi("function withdraw(uint256 amount)")?);
//!
//! let calldata = [&hex!("2e1a7d4d")[..], &U256::from(5).to_be_bytes::<32>()].concat();
//! let call = decoder.call(Address::ZERO, &calldata, &format_value);
//! assert_eq!(call.as_deref(), Some("withdraw(5)"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Find a state variable
//!
//! An [`Interface`] holds a contract's ABI and its storage [`Layout`]. [`StorageType::read`]
//! decodes a variable from its slots, and [`Layout::collisions_with`] checks an upgrade.
//!
//! ```
//! use alloy_primitives::U256;
//! use chaintape_contracts::{Interface, Position, format_value};
//!
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let interface = Interface::load("fixtures/artifacts/Shapes.json")?;
//! let layout = interface.layouts().flatten().next().ok_or("no layout")?;
//!
//! // `int8 small` is packed after a `bool`.
//! let small = layout.variables.iter().find(|own| own.name == "small").ok_or("no variable")?;
//! assert_eq!(small.position, Position { slot: U256::ZERO, offset: 1 });
//!
//! let value = small.kind.read(small.position, &|_slot| Ok(U256::from(0xfb01)))?;
//! assert_eq!(format_value(&value), "-5");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Read a project's settings
//!
//! [`FoundryProject`] and [`HardhatNetwork`] read the RPC endpoints that a project configures.
//!
//! # Cargo features
//!
//! This crate has none.

mod abi;
mod artifact;
mod bytecode;
mod decode;
mod foundry;
mod hardhat;
mod interface;
mod layout;
mod linking;
mod output;
mod project;
mod revert;
mod source_map;

pub use abi::{load_abi, parse_abi};
pub use artifact::{Artifact, ArtifactError, Deployed};
pub use bytecode::{Bytecode, instructions, well_known};
pub use decode::{Decoder, Show};
pub use foundry::FoundryProject;
pub use hardhat::HardhatNetwork;
pub use interface::Interface;
pub use layout::{
    Compiler, Enum, Layout, LayoutError, Position, Preimages, StorageType, Variable, erc7201_slot,
};
pub use linking::{Library, Link};
pub use project::{artifacts_of, load_abis, locate_artifact, split_address};
pub use revert::{describe_revert, format_value};
pub use source_map::SourceMap;
