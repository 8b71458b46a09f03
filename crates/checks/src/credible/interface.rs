//! The addresses and ABIs that assertion bytecode is compiled against.

use alloy_primitives::{Address, Selector, address, keccak256};
use alloy_sol_types::sol;

pub(super) const PH_EVM: Address = address!("4461812e00718ff8D80929E3bF595AEaaa7b881E");
pub(super) const TRIGGER_RECORDER: Address = address!("55BB9AD8Dc1EE06D47279fC2B23Cd755B7f2d326");
pub(super) const SPEC_RECORDER: Address = address!("3Cf4A3c0A0AF502eEf5907CC92584B70f01D686d");
pub(crate) const FOUNDRY_VM: Address = address!("7109709ECfa91a80626fF3989D68f67F5b1DD12D");
pub(super) const CALLER: Address = address!("00000000000000000000000000000000000001A4");
pub(super) const ASSERTION: Address = address!("63F9abBE8aA6Ba1261Ef3B0CBfb25A5Ff8eEeD10");
/// The address that Foundry's and Hardhat's `console.log` call.
pub(crate) const DEV_CONSOLE: Address = address!("000000000000000000636F6e736F6c652e6c6f67");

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

    struct Erc20TransferData { address token; address from; address to; uint256 value; }
    struct TriggerContext { bytes4 selector; uint256 callStart; uint256 callEnd; }
    struct CallFilter { uint8 callType; uint32 minDepth; uint32 maxDepth; bool topLevelOnly; bool successOnly; }
    struct TriggerCall {
        uint256 callId; uint256 parentCallId; address caller; address target; address codeAddress; bytes4 selector;
        uint32 depth; uint8 callType; bool success; uint256 value; bytes input;
    }
    #[derive(Default)]
    struct FlowContext {
        address token; uint256 cumulative; uint256 absolute; uint256 currentBps; uint256 tvlSnapshot;
        uint256 windowStart; uint256 windowEnd;
    }
    #[derive(Default)]
    struct FlowRateContext {
        address token; uint256 peakRateBps; uint256 lastRateBps; uint256 meanRateBps; uint256 tvlSnapshot;
        uint256 windowStart; uint256 windowEnd;
    }

    function balanceOf(address);
    function totalAssets();
    function totalSupply();

    function triggers();
    function registerAssertionSpec(uint8 spec);

    interface TriggerRecorder {
        function registerCallTrigger(bytes4 check);
        function registerCallTrigger(bytes4 check, bytes4 selector);
        function registerStorageChangeTrigger(bytes4 check);
        function registerStorageChangeTrigger(bytes4 check, bytes32 slot);
        function registerBalanceChangeTrigger(bytes4 check);
        function registerFnCallTrigger(bytes4 check, bytes4 selector);
        function registerTxEndTrigger(bytes4 check);
        function registerErc20ChangeTrigger(bytes4 check, address token);
        function watchCumulativeOutflow(address token, uint256 bps, uint256 seconds, bytes4 check);
        function watchCumulativeInflow(address token, uint256 bps, uint256 seconds, bytes4 check);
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
        function getErc20Transfers(address token, ForkId fork);
        function getErc20TransfersForTokens(address[] tokens, ForkId fork);
        function changedErc20BalanceDeltas(address token, ForkId fork);
        function reduceErc20BalanceDeltas(address token, ForkId fork);
        function context();
        function callinputAt(uint256 id);
        function callOutputAt(uint256 id);
        function matchingCalls(address target, bytes4 selector, CallFilter filter, uint256 limit);
        function getLogsForCall(LogQuery query, uint256 id);
        function forbidChangeForSlot(bytes32 slot);
        function forbidChangeForSlots(bytes32[] slots);
        function changedMappingKeys(address target, bytes32 base);
        function mappingValueDiff(address target, bytes32 base, bytes key, uint256 offset);
        function conserveBalance(ForkId first, ForkId second, address token, address account);
        function assetsMatchSharePriceAt(address vault, uint256 bps, ForkId first, ForkId second);
        function assetsMatchSharePrice(address vault, uint256 bps);
        function oracleSanityAt(address target, bytes data, uint256 bps, ForkId first, ForkId second);
        function oracleSanity(address target, bytes data, uint256 bps);
        function mulDivDown(uint256 x, uint256 y, uint256 divisor);
        function mulDivUp(uint256 x, uint256 y, uint256 divisor);
        function normalizeDecimals(uint256 amount, uint8 from, uint8 to);
        function ratioGe(uint256 n1, uint256 d1, uint256 n2, uint256 d2, uint256 bps);
        function outflowContext();
        function inflowContext();
        function outflowRate();
        function inflowRate();
        function anomalyContext(address target);
        function log(string message);
        // These are the first release's names for `forkPreTx` and `forkPostTx`.
        function forkPreState();
        function forkPostState();
    }
}

/// Names an unsupported function and the reason, for an error message.
pub(super) fn why_unsupported(selector: Selector) -> String {
    let anomalies = [
        "watchAnomaly(address,bytes4,uint8)",
        "watchAnomaly(address,bytes4)",
    ];
    if anomalies
        .iter()
        .any(|signature| keccak256(signature)[..4] == selector[..])
    {
        "watchAnomaly, which needs the scores of a private model".into()
    } else {
        format!("{selector}, which is not part of the interface that chaintape knows")
    }
}

pub(crate) fn selector_of(input: &[u8]) -> Selector {
    input.first_chunk().map_or(Selector::ZERO, Selector::from)
}

/// The version of the Credible Layer interface that an assertion is written for.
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
            getTxObject(_) | loadStateAt_0(_) | loadStateAt_1(_) | staticcallAt(_)
            | getLogsQuery(_) => self != Self::Legacy,
            getErc20Transfers(_)
            | getErc20TransfersForTokens(_)
            | changedErc20BalanceDeltas(_)
            | reduceErc20BalanceDeltas(_) => self != Self::Legacy,
            forkPreTx(_) | forkPostTx(_) | forkPreCall(_) | forkPostCall(_) | load(_)
            | getLogs(_) | outflowRate(_) | inflowRate(_) => self != Self::Reshiram,
            _ => true,
        }
    }
}
