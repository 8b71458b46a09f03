//! Compiled contracts, as Foundry, Hardhat and solc write them.

use std::path::{Path, PathBuf};

use alloy_dyn_abi::{DynSolType, DynSolValue, Specifier};
use alloy_json_abi::{JsonAbi, Param};
use alloy_primitives::{Bytes, hex};
use chaintape_core::{
    fs::{FileError, read_text},
    text::{count, shorten},
};
use serde::Deserialize;
use serde_json::Value;

/// Each `[]` of a type is a level of recursion for whatever reads it.
const MOST_TYPE_BYTES: usize = 100;

/// A contract's creation code, and its ABI if that is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Artifact {
    /// The ABI. Bare hex has none.
    pub abi: Option<JsonAbi>,
    /// The creation code, without constructor arguments.
    pub bytecode: Bytes,
}

/// Why an artifact cannot be used.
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
    #[error("`{name}` is no file, and no contract in {}{hint}\ncompile it, or name the folder of the artifacts", folder.display())]
    Unknown { name: String, folder: PathBuf, hint: String },
    #[error("`{name}` may be {} or {}; give its path", first.display(), second.display())]
    Ambiguous { name: String, first: PathBuf, second: PathBuf },
    #[error("{0} is source code; compile it, and give the contract's name or its artifact")]
    Source(String),
    #[error("its ABI has a type of more than {MOST_TYPE_BYTES} bytes")]
    LongType,
    #[error("not a valid artifact: {}; compile it again", shorten(&.0.to_string(), 500))]
    Json(#[from] serde_json::Error),
    #[error(
        "neither a JSON artifact nor hex bytecode ({0}); give the compiler's output, such as out/Name.sol/Name.json"
    )]
    Hex(hex::FromHexError),
    #[error("it has no creation bytecode; it may be an interface, an abstract contract or only an ABI")]
    NoBytecode,
    #[error("its bytecode has placeholders for libraries; link them, or make their functions internal")]
    Unlinked,
    #[error("it has no `deployedBytecode`")]
    NoRuntimeCode,
    #[error("its constructor must fill in its immutables; write its arguments after it, as in Name({0})")]
    Immutables(String),
    #[error("hex is taken as deployed code, which takes no arguments; leave them out, or give a JSON artifact")]
    AlreadyDeployed,
    #[error("it has no immutables, so its constructor does not run and the storage stays; leave out the arguments")]
    NoImmutables,
    #[error("arguments need an ABI; give a JSON artifact, or add them to the hex, already encoded")]
    NoAbi,
    #[error("it has no `abi`; give a JSON ABI, or an artifact that holds one")]
    AbiMissing,
    #[error("constructor({parameters}) takes {}, but got {given}", count(*expected, "argument"))]
    ArgumentCount { parameters: String, expected: usize, given: usize },
    #[error("constructor argument {position} ({parameter}) cannot be `{value}`")]
    Argument { position: usize, parameter: String, value: String },
}

#[derive(Deserialize)]
struct Json {
    abi: Option<JsonAbi>,
    #[serde(default, alias = "bin")]
    bytecode: Value,
    #[serde(default, rename = "deployedBytecode", alias = "bin-runtime")]
    runtime: Value,
    #[serde(default)]
    evm: Value,
}

impl Artifact {
    /// Reads a JSON artifact or a file of hex.
    pub fn load(path: &Path) -> Result<Self, ArtifactError> {
        Self::parse(&read_text(path)?)
            .map_err(|cause| ArtifactError::InFile { path: path.to_owned(), cause: Box::new(cause) })
    }

    /// Reads the text of a JSON artifact, or hex.
    pub fn parse(text: &str) -> Result<Self, ArtifactError> {
        match text.trim_start().chars().next() {
            Some('{') => {
                let Json { abi, bytecode, evm, .. } = serde_json::from_str(text)?;
                let code =
                    [&bytecode, &bytecode["object"], &evm["bytecode"]["object"]].into_iter().find_map(Value::as_str);
                let abi = abi.map(within_limits).transpose()?;
                Ok(Self { abi, bytecode: decode_code(code.unwrap_or_default())? })
            }
            Some('[') => Err(ArtifactError::NoBytecode),
            _ => Ok(Self { abi: None, bytecode: decode_code(text)? }),
        }
    }

    /// The creation code followed by the constructor's arguments, each written as a literal of its ABI type.
    pub fn creation_code(&self, arguments: &[String]) -> Result<Bytes, ArtifactError> {
        let Some(abi) = &self.abi else {
            return if arguments.is_empty() { Ok(self.bytecode.clone()) } else { Err(ArtifactError::NoAbi) };
        };
        let inputs = abi.constructor.as_ref().map_or(&[][..], |constructor| &constructor.inputs);
        let parameters: Vec<_> = inputs.iter().map(parameter).collect();
        if inputs.len() != arguments.len() {
            let parameters = parameters.join(", ");
            return Err(ArtifactError::ArgumentCount { parameters, expected: inputs.len(), given: arguments.len() });
        }
        let values = inputs.iter().zip(arguments).enumerate().map(|(index, (input, text))| {
            input.resolve().and_then(|kind| kind.coerce_str(text)).map_err(|_| ArtifactError::Argument {
                position: index + 1,
                parameter: parameters[index].clone(),
                value: shorten(text, 100).into_owned(),
            })
        });
        let encoded = DynSolValue::Tuple(values.collect::<Result<_, _>>()?).abi_encode_params();
        Ok([&self.bytecode[..], &encoded].concat().into())
    }

    /// The same, from one literal such as `(1, "a")`.
    pub fn creation_code_with_tuple(&self, literal: Option<&str>) -> Result<Bytes, ArtifactError> {
        let constructor = &self.abi.as_ref().ok_or(ArtifactError::AbiMissing)?.constructor;
        let inputs = constructor.as_ref().map_or(&[][..], |constructor| &constructor.inputs);
        let kind = inputs.iter().map(Specifier::resolve).collect::<Result<_, _>>().map(DynSolType::Tuple);
        let arguments = kind.and_then(|kind| kind.coerce_str(literal.unwrap_or("()")));
        let wanted = |_| ArtifactError::Immutables(inputs.iter().map(parameter).collect::<Vec<_>>().join(", "));
        Ok([&self.bytecode[..], &arguments.map_err(wanted)?.abi_encode_params()].concat().into())
    }
}

fn parameter(input: &Param) -> String {
    format!("{} {}", input.selector_type(), input.name).trim().to_owned()
}

fn within_limits(abi: JsonAbi) -> Result<JsonAbi, ArtifactError> {
    fn has_long_type(value: &Value) -> bool {
        let mut parts =
            value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
        value["type"].as_str().is_some_and(|kind| kind.len() > MOST_TYPE_BYTES) || parts.any(has_long_type)
    }
    if has_long_type(&serde_json::to_value(&abi)?) { Err(ArtifactError::LongType) } else { Ok(abi) }
}

/// Reads the text of an ABI, or of an artifact with one.
pub fn parse_abi(text: &str) -> Result<JsonAbi, ArtifactError> {
    let abi = if text.trim_start().starts_with('{') {
        serde_json::from_str::<Json>(text)?.abi
    } else {
        serde_json::from_str(text)?
    };
    within_limits(abi.ok_or(ArtifactError::AbiMissing)?)
}

/// Reads a file that holds an ABI, or an artifact with one.
pub fn load_abi(path: &Path) -> Result<JsonAbi, ArtifactError> {
    parse_abi(&read_text(path)?)
        .map_err(|cause| ArtifactError::InFile { path: path.to_owned(), cause: Box::new(cause) })
}

/// The deployed code in a JSON artifact, with gaps for any immutables; or hex as it is.
pub fn runtime_code(text: &str) -> Result<Bytes, ArtifactError> {
    if !text.trim_start().starts_with('{') {
        return decode_code(text);
    }
    let Json { runtime, evm, .. } = serde_json::from_str(text)?;
    let code = [&runtime, &runtime["object"], &evm["deployedBytecode"]["object"]].into_iter().find_map(Value::as_str);
    decode_code(code.ok_or(ArtifactError::NoRuntimeCode)?)
}

fn decode_code(text: &str) -> Result<Bytes, ArtifactError> {
    if text.contains("__$") {
        return Err(ArtifactError::Unlinked);
    }
    let digits: String = text.split_whitespace().collect();
    let code = hex::decode(digits.trim_matches('"').to_ascii_lowercase()).map_err(ArtifactError::Hex)?;
    if code.is_empty() { Err(ArtifactError::NoBytecode) } else { Ok(code.into()) }
}
