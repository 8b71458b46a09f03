// SPDX-License-Identifier: MIT OR Apache-2.0
// Written by `chaintape repro`, which replaces this file.
pragma solidity >=0.8.4;

/// The cheatcodes that are needed, so that a project need not have forge-std.
interface ReproVm {
    /// The start of Foundry's `AccountAccess`.
    struct Access {
        uint256 forkId;
        uint256 chainId;
        uint8 kind;
        address account;
        address accessor;
        bool initialized;
        uint256 oldBalance;
        uint256 newBalance;
        bytes deployedCode;
    }

    function accesses(address) external returns (bytes32[] memory reads, bytes32[] memory writes);
    function blobBaseFee(uint256) external;
    function blobhashes(bytes32[] calldata) external;
    function chainId(uint256) external;
    function coinbase(address) external;
    function deal(address, uint256) external;
    function etch(address, bytes calldata) external;
    function fee(uint256) external;
    function getCode(string calldata) external view returns (bytes memory);
    function getDeployedCode(string calldata) external view returns (bytes memory);
    function prank(address sender, address origin) external;
    function prevrandao(bytes32) external;
    function record() external;
    function revertToState(uint256) external returns (bool);
    function roll(uint256) external;
    function setBlockhash(uint256, bytes32) external;
    function setNonceUnsafe(address, uint64) external;
    function snapshotState() external returns (uint256);
    function startStateDiffRecording() external;
    function stopAndReturnStateDiff() external returns (Access[] memory);
    function store(address, bytes32, bytes32) external;
    function toString(address) external pure returns (string memory);
    function toString(bytes32) external pure returns (string memory);
    function txGasPrice(uint256) external;
    function warp(uint256) external;
}

/// Sends one past transaction again, on the part of the chain's state that it has read.
abstract contract Repro {
    ReproVm internal constant vm = ReproVm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
    address private constant CONSOLE = 0x000000000000000000636F6e736F6c652e6c6f67;
    uint256 private constant MOST_GAS = 60_000_000;
    uint8 private constant CREATE = 4;

    struct Transaction {
        address from;
        bool isCreation;
        address to;
        uint256 value;
        uint256 gas;
        uint256 gasPrice;
        bytes32[] blobs;
        bytes data;
    }

    mapping(address => bool) private hasAccount;
    mapping(address => mapping(bytes32 => bool)) private hasSlot;

    function transaction() internal pure virtual returns (Transaction memory);

    /// Whatever is to stop the transaction.
    function patch() internal virtual;

    function expectThePatchToStopIt() internal {
        uint256 start = vm.snapshotState();
        // Otherwise a difference between Forge and the chain would look like a patch that works.
        require(send(transaction().gas), "even without the patch, the transaction does not succeed under Forge");
        vm.revertToState(start);
        patch();
        // Running out of gas is no cure, since the sender can give more.
        require(!send(transaction().gas) && !send(MOST_GAS), "the transaction still succeeds");
    }

    /// Puts the project's build of a contract at an address. Its storage stays.
    function replaceCode(address account, string memory artifact) internal {
        vm.etch(account, vm.getDeployedCode(artifact));
    }

    /// Replaces the code of a contract with immutables. Whatever else its constructor does is undone.
    function replaceCode(address account, string memory artifact, bytes memory arguments) internal {
        uint256 start = vm.snapshotState();
        vm.etch(account, bytes.concat(vm.getCode(artifact), arguments));
        (bool isBuilt, bytes memory code) = account.call("");
        require(isBuilt, "the patch's constructor fails");
        vm.revertToState(start);
        vm.etch(account, code);
    }

    function saved(address account, uint256 balance, bytes memory code) internal {
        hasAccount[account] = true;
        vm.deal(account, balance);
        if (code.length > 0) vm.etch(account, code);
    }

    function stored(address account, uint256 slot, uint256 word) internal {
        hasSlot[account][bytes32(slot)] = true;
        vm.store(account, bytes32(slot), bytes32(word));
    }

    function send(uint256 gas) private returns (bool succeeded) {
        Transaction memory sent = transaction();
        (bytes memory data, uint256 value) = (sent.data, sent.value);
        vm.txGasPrice(sent.gasPrice);
        if (sent.blobs.length > 0) vm.blobhashes(sent.blobs);
        vm.record();
        vm.startStateDiffRecording();
        vm.prank(sent.from, sent.from);
        if (sent.isCreation) {
            assembly { succeeded := gt(create(value, add(data, 32), mload(data)), 0) }
        } else {
            (succeeded,) = sent.to.call{value: value, gas: gas}(data);
        }
        requireSavedState(vm.stopAndReturnStateDiff());
    }

    /// What was not saved reads as zero here, which could revert the transaction for no real reason.
    function requireSavedState(ReproVm.Access[] memory all) private {
        for (uint256 i; i < all.length; i++) {
            address account = all[i].account;
            bool isDone = account == address(this) || account == address(vm) || account == CONSOLE;
            for (uint256 j; j < all.length && !isDone; j++) {
                isDone = all[j].account == account && (j < i || all[j].kind == CREATE);
            }
            if (isDone) continue;
            if (!hasAccount[account]) refuse(bytes(vm.toString(account)));
            (bytes32[] memory slots,) = vm.accesses(account);
            for (uint256 j; j < slots.length; j++) {
                if (hasSlot[account][slots[j]]) continue;
                refuse(abi.encodePacked("slot ", vm.toString(slots[j]), " of ", vm.toString(account)));
            }
        }
    }

    function refuse(bytes memory place) private pure {
        revert(string(abi.encodePacked("it reads ", place, ", which is outside the saved state; run `chaintape repro` again with --override")));
    }
}
