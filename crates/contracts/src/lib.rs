//! What is known about a contract: its compiler's artifact, its ABI and storage [`Layout`], the libraries that it links, and the project that
//! holds it. A [`Decoder`] turns calls and reverts into words by those ABIs. Nothing here executes code.
//!
//! ```
//! use chaintape_contracts::Artifact;
//!
//! let artifact = Artifact::parse(r#"{
//!     "abi": [{ "type": "constructor", "inputs": [{ "name": "cap", "type": "uint8" }], "stateMutability": "nonpayable" }],
//!     "bytecode": "0x6000"
//! }"#)?;
//! let creation_code = artifact.creation_code(&["7".into()])?;
//! assert_eq!((creation_code.len(), creation_code.last()), (2 + 32, Some(&7)));
//! # Ok::<(), chaintape_contracts::ArtifactError>(())
//! ```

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
