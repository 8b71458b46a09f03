// SPDX-License-Identifier: MIT
pragma solidity 0.8.28;

import {Address} from "@openzeppelin/contracts/utils/Address.sol";
import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";

struct Call {
    address to;
    uint256 value;
    bytes data;
}

struct Dice {
    uint256 seed;
}

using {roll, part} for Dice global;

function roll(Dice memory dice, uint256 sides) pure returns (uint256) {
    dice.seed = uint256(keccak256(abi.encode(dice.seed)));
    return dice.seed % sides;
}

/// All of it one time in five, and else any part.
function part(Dice memory dice, uint256 whole) pure returns (uint256) {
    return dice.roll(5) == 0 ? whole : whole * (1 + dice.roll(100)) / 100;
}

/// A token that anyone can mint, which stands for the rest of the world's markets and lenders.
contract Coin is ERC20 {
    constructor(string memory symbol) ERC20(symbol, symbol) {}

    function mint(address to, uint256 value) external {
        _mint(to, value);
    }

    function burn(uint256 value) external {
        _burn(msg.sender, value);
    }
}

/// Stands for a multisig, a router and a thief's script alike. It leaves out who may use it.
contract Wallet {
    receive() external payable {}

    function execute(Call[] calldata calls) external payable {
        for (uint256 i; i < calls.length; i++) {
            Address.functionCallWithValue(calls[i].to, calls[i].data, calls[i].value);
        }
    }
}

/// A protocol's history: what its users and its staff do, and then what a thief does.
abstract contract Story {
    /// Anvil's first three accounts.
    address internal constant ADMIN = 0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266;
    address internal constant KEEPER = 0x70997970C51812dc3A010C7d01b50e0d17dc79C8;
    address internal constant THIEF = 0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC;

    Coin internal usd = new Coin("USD");
    address internal router = address(new Wallet());
    /// The contract that is watched.
    address public target;

    /// What a newcomer does once.
    function join(address who) public view virtual returns (Call[] memory calls) {
        calls = new Call[](2);
        calls[0] = Call(address(usd), 0, abi.encodeCall(usd.mint, (who, 1e30)));
        calls[1] = approval(usd, target, type(uint256).max);
    }

    /// What a user does, with about this amount if it is paid in.
    function act(Dice memory dice, address who, uint256 amount) public view virtual returns (Call memory);

    /// The same through the router, which is lent the amount for the transaction.
    function route(address who, uint256 amount) public view virtual returns (Call memory) {
        return script(
            router,
            Call(address(usd), 0, abi.encodeCall(usd.mint, (router, amount))),
            approval(usd, target, amount),
            onBehalf(who, amount)
        );
    }

    function onBehalf(address who, uint256 amount) internal view virtual returns (Call memory);

    /// What the keeper does now and then, or more rarely the admin.
    function chore(Dice memory dice, bool isAdmin) public view virtual returns (Call memory);

    /// The thief's transaction with this number. The list ends with one to nobody.
    function attack(uint256 step) public view virtual returns (Call memory);

    /// What the thief has.
    function loot() public view virtual returns (uint256) {
        return usd.balanceOf(THIEF);
    }

    function on(bytes memory data) internal view returns (Call memory) {
        return Call(target, 0, data);
    }

    function approval(IERC20 token, address spender, uint256 amount) internal pure returns (Call memory) {
        return Call(address(token), 0, abi.encodeCall(token.approve, (spender, amount)));
    }

    function script(address wallet, Call memory a, Call memory b, Call memory c) internal pure returns (Call memory) {
        Call[] memory calls = new Call[](3);
        (calls[0], calls[1], calls[2]) = (a, b, c);
        return Call(wallet, 0, abi.encodeCall(Wallet.execute, (calls)));
    }

    function once(uint256 step, Call memory call) internal pure returns (Call memory first) {
        if (step == 0) first = call;
    }

    function somebody(Dice memory dice) internal pure returns (address) {
        return address(uint160(uint256(keccak256(abi.encode(dice.roll(200))))));
    }
}
