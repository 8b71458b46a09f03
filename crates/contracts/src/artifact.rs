//! Loads compiled contracts, and encodes their constructor arguments.

use std::path::{Path, PathBuf};

use alloy_dyn_abi::{DynSolType, DynSolValue, Specifier};
use alloy_json_abi::{JsonAbi, Param};
use alloy_primitives::{Bytes, hex};
use chaintape_core::{
    check_addresses,
    fs::{FileError, read_text},
    text::{count, shorten},
};

use crate::{Library, linking::link, output::contract_in};

/// A contract's creation code, and its ABI if that is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Artifact {
    /// The ABI, or `None` if the artifact is bare hex.
    pub abi: Option<JsonAbi>,
    /// The creation code, without constructor arguments.
    pub bytecode: Bytes,
}

/// The reason why an artifact cannot be found, read or deployed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum ArtifactError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Self> },
    #[error(transparent)]
    Project(#[from] chaintape_document::Diagnostic),
    #[error("`{name}` is no file, and no contract in {}{hint}\ncompile it, or name the folder of \
        the artifacts", folder.display())]
    Unknown {
        name: String,
        folder: PathBuf,
        hint: String,
    },
    #[error("`{name}` may be {} or {}; give its path", first.display(), second.display())]
    Ambiguous {
        name: String,
        first: PathBuf,
        second: PathBuf,
    },
    #[error("{0} is source code; compile it, and give the contract's name or its artifact")]
    Source(String),
    #[error("item {0} of its ABI: {1}")]
    AbiItem(usize, String),
    #[error("it holds several contracts ({}); name the file after the one that you mean", .0.join(", "))]
    Several(Vec<String>),
    #[error("{0}")]
    Address(chaintape_core::ParseError),
    #[error("not a valid artifact: {}; compile it again", shorten(&.0.to_string(), 500))]
    Json(#[from] serde_json::Error),
    #[error(
        "neither a JSON artifact nor hex bytecode ({0}); give the compiler's output, such as \
         out/Name.sol/Name.json"
    )]
    Hex(hex::FromHexError),
    #[error(
        "it has no creation bytecode; it may be an interface, an abstract contract or only an ABI"
    )]
    NoBytecode,
    #[error(
        "its bytecode has placeholders for libraries; link them, as with `--libraries \
         FILE:NAME:ADDRESS`"
    )]
    Unlinked,
    #[error("it has no `deployedBytecode`")]
    NoRuntimeCode,
    #[error(
        "its constructor must fill in its immutables; write its arguments after it, as in Name({0})"
    )]
    Immutables(String),
    #[error(
        "hex is taken as deployed code, which takes no arguments; leave them out, or give a JSON \
         artifact"
    )]
    AlreadyDeployed,
    #[error(
        "it has no immutables, so its constructor does not run and the storage stays; leave out \
         the arguments"
    )]
    NoImmutables,
    #[error("arguments need an ABI; give a JSON artifact, or add them to the hex, already encoded")]
    NoAbi,
    #[error("it has no `abi`; give a JSON ABI, or an artifact that holds one")]
    AbiMissing,
    #[error("constructor({parameters}) takes {}, but got {given}", count(*expected, "argument"))]
    ArgumentCount {
        parameters: String,
        expected: usize,
        given: usize,
    },
    #[error("constructor argument {position} ({parameter}) cannot be `{value}`")]
    Argument {
        position: usize,
        parameter: String,
        value: String,
    },
}

impl ArtifactError {
    /// Returns a function that adds the file's path to an error, for `map_err`.
    pub fn in_file(path: &Path) -> impl Fn(Self) -> Self {
        |cause| Self::InFile {
            path: path.to_owned(),
            cause: Box::new(cause),
        }
    }
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

impl Artifact {
    /// Reads a JSON artifact or a file of hex.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ArtifactError> {
        let path = path.as_ref();
        Self::load_linked(path, &[])
    }

    /// Like [`load`](Self::load), and links these libraries.
    pub fn load_linked(path: &Path, libraries: &[Library]) -> Result<Self, ArtifactError> {
        Self::read(&link(read_text(path)?, libraries), Some(path))
            .map_err(ArtifactError::in_file(path))
    }

    /// Parses a JSON artifact, or bytecode in hex.
    pub fn parse(text: &str) -> Result<Self, ArtifactError> {
        Self::read(text, None)
    }

    pub(crate) fn read(text: &str, path: Option<&Path>) -> Result<Self, ArtifactError> {
        if is_json(text) {
            let contract = contract_in(serde_json::from_str(text)?, path)?;
            Ok(Self {
                abi: contract.abi()?,
                bytecode: decode_code(contract.creation_code().unwrap_or_default())?,
            })
        } else if text.trim_start().starts_with('[') {
            Err(ArtifactError::NoBytecode)
        } else {
            Ok(Self {
                abi: None,
                bytecode: decode_code(text)?,
            })
        }
    }

    /// Returns the creation code followed by the encoded constructor arguments. Each argument is a
    /// literal of its ABI type.
    pub fn creation_code(&self, arguments: &[String]) -> Result<Bytes, ArtifactError> {
        arguments
            .iter()
            .try_for_each(|text| check_addresses(text))
            .map_err(ArtifactError::Address)?;
        let Some(abi) = &self.abi else {
            return if arguments.is_empty() {
                Ok(self.bytecode.clone())
            } else {
                Err(ArtifactError::NoAbi)
            };
        };
        let inputs = abi
            .constructor
            .as_ref()
            .map_or(&[][..], |constructor| &constructor.inputs);
        let parameters: Vec<_> = inputs.iter().map(parameter).collect();
        if inputs.len() != arguments.len() {
            let parameters = parameters.join(", ");
            return Err(ArtifactError::ArgumentCount {
                parameters,
                expected: inputs.len(),
                given: arguments.len(),
            });
        }
        let values = inputs
            .iter()
            .zip(arguments)
            .enumerate()
            .map(|(index, (input, text))| {
                input
                    .resolve()
                    .and_then(|kind| kind.coerce_str(text))
                    .map_err(|_| ArtifactError::Argument {
                        position: index + 1,
                        parameter: parameters[index].clone(),
                        value: shorten(text, 100).into_owned(),
                    })
            });
        let encoded = DynSolValue::Tuple(values.collect::<Result<_, _>>()?).abi_encode_params();
        Ok([&self.bytecode[..], &encoded].concat().into())
    }

    /// Like [`creation_code`](Self::creation_code), with all arguments in one tuple literal such as
    /// `(1, "a")`.
    pub fn creation_code_with_tuple(&self, literal: Option<&str>) -> Result<Bytes, ArtifactError> {
        check_addresses(literal.unwrap_or_default()).map_err(ArtifactError::Address)?;
        let constructor = &self
            .abi
            .as_ref()
            .ok_or(ArtifactError::AbiMissing)?
            .constructor;
        let inputs = constructor
            .as_ref()
            .map_or(&[][..], |constructor| &constructor.inputs);
        let kind = inputs
            .iter()
            .map(Specifier::resolve)
            .collect::<Result<_, _>>()
            .map(DynSolType::Tuple);
        let arguments = kind.and_then(|kind| kind.coerce_str(literal.unwrap_or("()")));
        let wanted = |_| {
            ArtifactError::Immutables(inputs.iter().map(parameter).collect::<Vec<_>>().join(", "))
        };
        Ok([
            &self.bytecode[..],
            &arguments.map_err(wanted)?.abi_encode_params(),
        ]
        .concat()
        .into())
    }
}

fn parameter(input: &Param) -> String {
    format!("{} {}", input.selector_type(), input.name)
        .trim()
        .to_owned()
}

/// A contract's runtime code, and the artifact that deploys it.
#[derive(Debug)]
pub struct Deployed {
    /// The runtime code, with zeros in place of any immutables.
    pub code: Bytes,
    /// The artifact, or `None` if the file was bare hex.
    pub artifact: Option<Result<Artifact, ArtifactError>>,
}

impl Deployed {
    /// Reads a JSON artifact or a file of runtime code in hex, and links these libraries.
    pub fn load(path: &Path, libraries: &[Library]) -> Result<Self, ArtifactError> {
        let text = link(read_text(path)?, libraries);
        let code = || match is_json(&text) {
            true => decode_code(
                contract_in(serde_json::from_str(&text)?, Some(path))?
                    .runtime_code()
                    .ok_or(ArtifactError::NoRuntimeCode)?,
            ),
            false => decode_code(&text),
        };
        let code = code().map_err(ArtifactError::in_file(path))?;
        Ok(Self {
            code,
            artifact: is_json(&text).then(|| Artifact::read(&text, Some(path))),
        })
    }
}

fn decode_code(text: &str) -> Result<Bytes, ArtifactError> {
    // solc lists a file's libraries in comments after its hex.
    let digits: String = text
        .split("//")
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    if digits.contains("__") {
        return Err(ArtifactError::Unlinked);
    }
    let code =
        hex::decode(digits.trim_matches('"').to_ascii_lowercase()).map_err(ArtifactError::Hex)?;
    if code.is_empty() {
        Err(ArtifactError::NoBytecode)
    } else {
        Ok(code.into())
    }
}
