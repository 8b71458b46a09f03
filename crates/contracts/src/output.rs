//! Finds a contract's ABI and code in the JSON of solc, Vyper, Foundry, Hardhat, Truffle, Ape,
//! Remix or an explorer.

use std::path::Path;

use alloy_json_abi::JsonAbi;
use serde_json::Value;

use crate::{ArtifactError, abi::abi_of};

const ABI: [&str; 5] = ["/abi", "/output/abi", "/result/0/ABI", "/result", "/ABI"];
const CREATION_CODE: [&str; 6] = [
    "/bytecode",
    "/bytecode/object",
    "/evm/bytecode/object",
    "/bin",
    "/deploymentBytecode/bytecode",
    "/data/bytecode/object",
];
const RUNTIME_CODE: [&str; 7] = [
    "/deployedBytecode",
    "/deployedBytecode/object",
    "/evm/deployedBytecode/object",
    "/bin-runtime",
    "/bytecode_runtime",
    "/runtimeBytecode/bytecode",
    "/data/deployedBytecode/object",
];

pub(crate) fn runtime_code_in(contract: &Value) -> Option<&str> {
    RUNTIME_CODE
        .iter()
        .find_map(|place| contract.pointer(place)?.as_str())
}

/// The compiler's output for one contract.
pub(crate) struct Output(Value);

impl Output {
    fn abi_json(&self) -> Option<&Value> {
        let is_list = |json: &&Value| {
            json.is_array() || json.as_str().is_some_and(|text| text.starts_with('['))
        };
        ABI.iter()
            .find_map(|place| self.0.pointer(place).filter(is_list))
    }

    pub(crate) fn abi(&self) -> Result<Option<JsonAbi>, ArtifactError> {
        self.abi_json().map(abi_of).transpose()
    }

    pub(crate) fn creation_code(&self) -> Option<&str> {
        CREATION_CODE
            .iter()
            .find_map(|place| self.0.pointer(place)?.as_str())
    }

    pub(crate) fn runtime_code(&self) -> Option<&str> {
        runtime_code_in(&self.0)
    }

    pub(crate) fn into_json(self) -> Value {
        self.0
    }

    fn is_contract(&self) -> bool {
        self.abi_json().is_some() || self.creation_code().or(self.runtime_code()).is_some()
    }
}

/// Extracts the contract from an artifact. If the JSON holds several, it picks the one that the
/// file is named after, or else the only one with code.
pub(crate) fn contract_in(json: Value, path: Option<&Path>) -> Result<Output, ArtifactError> {
    let mut whole = Output(json);
    if whole.is_contract() {
        return Ok(whole);
    }
    let listed = ["/contracts", "/output/contracts", ""]
        .into_iter()
        .find(|place| whole.0.pointer(place).is_some());
    let listed = whole
        .0
        .pointer_mut(listed.unwrap_or_default())
        .map(Value::take)
        .unwrap_or_default();
    let entries = |json: Value| {
        if let Value::Object(map) = json {
            map
        } else {
            Default::default()
        }
    };
    let mut contracts = Vec::new();
    for (key, entry) in entries(listed) {
        match Output(entry) {
            contract if contract.is_contract() => contracts.push((key, contract)),
            Output(file) => contracts.extend(
                entries(file)
                    .into_iter()
                    .map(|(name, entry)| (name, Output(entry))),
            ),
        }
    }
    contracts.retain(|(_, contract)| contract.is_contract());
    let name_of = |key: &str| {
        Path::new(key.rsplit(':').next().unwrap_or(key))
            .file_prefix()
            .map(ToOwned::to_owned)
    };
    let is_named =
        |(key, _): &(String, Output)| name_of(key).as_deref() == path.and_then(Path::file_prefix);
    let has_code = |(_, contract): &(String, Output)| {
        contract.creation_code().is_some_and(|code| code.len() > 2)
    };
    for is_meant in [&is_named as &dyn Fn(&(String, Output)) -> bool, &has_code] {
        if contracts.iter().any(is_meant) {
            contracts.retain(is_meant);
        }
    }
    if contracts.len() > 1 {
        return Err(ArtifactError::Several(
            contracts
                .into_iter()
                .take(10)
                .map(|(name, _)| name)
                .collect(),
        ));
    }
    let Some((key, mut contract)) = contracts.pop() else {
        return Ok(whole);
    };
    contract.0["contractName"] = key.rsplit(':').next().into();
    Ok(contract)
}
