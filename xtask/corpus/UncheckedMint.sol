// SPDX-License-Identifier: MIT
pragma solidity 0.8.28;

import {AccessControl} from "@openzeppelin/contracts/access/AccessControl.sol";
import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {Call, Dice, Story} from "./Story.sol";

/// Anyone may bring a message over that has been proven against a root which the keeper has posted.
contract Bridged is ERC20("Bridged dollar", "bUSD"), AccessControl {
    bytes32 public constant RELAYER = keccak256("RELAYER");
    mapping(bytes32 => bool) public roots;
    mapping(bytes32 => bytes32) public provenUnder;
    mapping(bytes32 => bool) public isDone;

    constructor(address admin, address relayer) {
        _grantRole(DEFAULT_ADMIN_ROLE, admin);
        _grantRole(RELAYER, relayer);
        // The flaw: zero is also the root of every message that was never proven.
        roots[0] = true;
    }

    function post(bytes32 root) external onlyRole(RELAYER) {
        roots[root] = true;
    }

    function prove(bytes32 message, bytes32[] calldata proof) external {
        provenUnder[message] = MerkleProof.processProofCalldata(proof, message);
    }

    function claim(address to, uint256 amount, uint256 nonce) external {
        bytes32 message = keccak256(abi.encode(to, amount, nonce));
        require(roots[provenUnder[message]] && !isDone[message]);
        isDone[message] = true;
        _mint(to, amount);
    }

    function leave(uint256 amount) external {
        _burn(msg.sender, amount);
    }
}

/// Honest claims are for what their senders have paid on the other chain, which the story leaves out.
contract UncheckedMint is Story {
    Bridged private token = new Bridged(ADMIN, KEEPER);

    constructor() {
        target = address(token);
    }

    function act(Dice memory dice, address who, uint256 amount) public view override returns (Call memory) {
        (uint256 kind, uint256 some) = (dice.roll(10), dice.part(token.balanceOf(who)));
        if (some == 0 || kind < 3) return onBehalf(who, amount);
        if (kind < 7) return on(abi.encodeCall(token.transfer, (somebody(dice), some / 2)));
        if (kind < 8) return on(abi.encodeCall(token.approve, (somebody(dice), some)));
        return on(abi.encodeCall(token.leave, (some)));
    }

    function onBehalf(address who, uint256 amount) internal view override returns (Call memory) {
        return on(abi.encodeCall(token.claim, (who, amount, block.number)));
    }

    function chore(Dice memory dice, bool isAdmin) public view override returns (Call memory) {
        if (isAdmin) return on(abi.encodeCall(token.grantRole, (token.RELAYER(), somebody(dice))));
        return on(abi.encodeCall(token.post, (bytes32(dice.seed))));
    }

    function attack(uint256 step) public view override returns (Call memory) {
        return once(step, onBehalf(THIEF, token.totalSupply()));
    }

    function loot() public view override returns (uint256) {
        return token.balanceOf(THIEF);
    }
}
