//! The addresses and functions that assertion bytecode is compiled against.

use alloy_primitives::{Address, Selector, address, keccak256};
use alloy_sol_types::sol;

pub(super) const PH_EVM: Address = address!("4461812e00718ff8D80929E3bF595AEaaa7b881E");
pub(super) const TRIGGER_RECORDER: Address = address!("55BB9AD8Dc1EE06D47279fC2B23Cd755B7f2d326");
pub(super) const SPEC_RECORDER: Address = address!("3Cf4A3c0A0AF502eEf5907CC92584B70f01D686d");
pub(super) const CALLER: Address = address!("00000000000000000000000000000000000001A4");
pub(super) const ASSERTION: Address = address!("63F9abBE8aA6Ba1261Ef3B0CBfb25A5Ff8eEeD10");
/// Where Foundry's and Hardhat's `console.log` send their calls.
pub(super) const DEV_CONSOLE: Address = address!("000000000000000000636F6e736F6c652e6c6f67");

sol! {
    struct ForkId { uint8 forkType; uint256 callIndex; }
    struct Log { bytes32[] topics; bytes data; address emitter; }
    struct LogQuery { address emitter; bytes32 signature; }
    struct CallInputs {
        bytes input; uint64 gasLimit; address bytecodeAddress; address targetAddress; address caller; uint256 value;
        uint256 id;
    }
    struct TxObject {
        address from; address to; uint256 value; uint64 chainId; uint64 gasLimit; uint128 gasPrice; bytes input;
    }
    struct StaticCallResult { bool ok; bytes data; }

    function triggers();
    function registerAssertionSpec(uint8 spec);

    interface TriggerRecorder {
        function registerCallTrigger(bytes4 check);
        function registerCallTrigger(bytes4 check, bytes4 selector);
        function registerStorageChangeTrigger(bytes4 check);
        function registerStorageChangeTrigger(bytes4 check, bytes32 slot);
        function registerBalanceChangeTrigger(bytes4 check);
    }

    interface PhEvm {
        function forkPreTx();
        function forkPostTx();
        function forkPreCall(uint256 id);
        function forkPostCall(uint256 id);
        function load(address target, bytes32 slot);
        function getLogs();
        function getAllCallInputs(address target, bytes4 selector);
        function getCallInputs(address target, bytes4 selector);
        function getStaticCallInputs(address target, bytes4 selector);
        function getDelegateCallInputs(address target, bytes4 selector);
        function getCallCodeInputs(address target, bytes4 selector);
        function getStateChanges(address target, bytes32 slot);
        function getAssertionAdopter();
        function getTxObject();
        function loadStateAt(bytes32 slot, ForkId fork);
        function loadStateAt(address target, bytes32 slot, ForkId fork);
        function staticcallAt(address target, bytes data, uint64 gas, ForkId fork);
        function getLogsQuery(LogQuery query, ForkId fork);
        function log(string message);
    }
}

/// Functions of the interface that are not run here, so that they can be refused by name.
const UNSUPPORTED: &str = "registerFnCallTrigger(bytes4,bytes4) registerTxEndTrigger(bytes4) \
    registerErc20ChangeTrigger(bytes4,address) watchCumulativeOutflow(address,uint256,uint256,bytes4) \
    watchCumulativeInflow(address,uint256,uint256,bytes4) watchAnomaly(address,bytes4,uint8) watchAnomaly(address,bytes4) \
    getErc20Transfers(address,FORK) getErc20TransfersForTokens(address[],FORK) changedErc20BalanceDeltas(address,FORK) \
    reduceErc20BalanceDeltas(address,FORK) context() callinputAt(uint256) callOutputAt(uint256) \
    matchingCalls(address,bytes4,(uint8,uint32,uint32,bool,bool),uint256) getLogsForCall((address,bytes32),uint256) \
    forbidChangeForSlot(bytes32) forbidChangeForSlots(bytes32[]) changedMappingKeys(address,bytes32) \
    mappingValueDiff(address,bytes32,bytes,uint256) conserveBalance(FORK,FORK,address,address) \
    assetsMatchSharePriceAt(address,uint256,FORK,FORK) assetsMatchSharePrice(address,uint256) \
    oracleSanityAt(address,bytes,uint256,FORK,FORK) oracleSanity(address,bytes,uint256) \
    mulDivDown(uint256,uint256,uint256) mulDivUp(uint256,uint256,uint256) normalizeDecimals(uint256,uint8,uint8) \
    ratioGe(uint256,uint256,uint256,uint256,uint256) outflowContext() inflowContext() outflowRate() inflowRate() \
    anomalyContext(address) forkPreState() forkPostState()";

/// The name of a function that is not run here, or else its selector.
pub(super) fn unsupported_name(selector: Selector) -> String {
    let has_selector = |signature: &&str| keccak256(signature.replace("FORK", "(uint8,uint256)"))[..4] == selector[..];
    let name = UNSUPPORTED.split(' ').find(has_selector).and_then(|signature| signature.split('(').next());
    name.map_or_else(|| selector.to_string(), |name| format!("{name} ({selector})"))
}

pub(super) fn selector_of(input: &[u8]) -> Selector {
    input.first_chunk().map_or(Selector::ZERO, Selector::from)
}

/// Which generation of the interface an assertion is written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spec {
    Legacy,
    Reshiram,
    Experimental,
}

impl Spec {
    pub(super) fn allows(self, call: &PhEvm::PhEvmCalls) -> bool {
        use PhEvm::PhEvmCalls::*;
        match call {
            getTxObject(_) | loadStateAt_0(_) | loadStateAt_1(_) | staticcallAt(_) | getLogsQuery(_) => {
                self != Self::Legacy
            }
            forkPreTx(_) | forkPostTx(_) | forkPreCall(_) | forkPostCall(_) | load(_) | getLogs(_) => {
                self != Self::Reshiram
            }
            _ => true,
        }
    }
}
