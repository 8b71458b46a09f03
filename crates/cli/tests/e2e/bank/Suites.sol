// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {Bank} from "./Bank.sol";

/// As forge-std declares them.
interface Vm {
    function assertGe(uint256, uint256, string calldata) external pure;
    function assertEq(uint256, uint256, string calldata) external pure;
    function label(address, string calldata) external;
    function ffi(string[] calldata) external returns (bytes memory);
}

Vm constant vm = Vm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);

contract BankInvariants {
    Bank bank;
    address[] actors;

    function setUp() public {
        bank = new Bank();
        vm.label(address(bank), "bank");
        bank.deposit{value: 1 ether}();
    }

    function invariant_solvent() public view {
        vm.assertGe(address(bank).balance, bank.total(), "insolvent");
    }
}

/// Its ghost variable is the list of everyone who has called.
contract GhostInvariants {
    Bank public bank;
    address[] callers;
    mapping(address => bool) isListed;

    function afterTransaction(address from, address, uint256, bytes calldata) external {
        if (!isListed[from]) callers.push(from);
        isListed[from] = true;
    }

    function invariantBalancesAddUp() public view {
        uint256 sum;
        for (uint256 i; i < callers.length; i++) sum += bank.balances(callers[i]);
        vm.assertEq(sum, bank.total(), "the total");
    }
}

contract EchidnaBank {
    Bank bank;

    constructor(Bank real) {
        bank = address(real) == address(0) ? new Bank() : real;
    }

    function echidna_solvent() public view returns (bool) {
        return address(bank).balance >= bank.total();
    }

    /// This writes to the bank, which no later transaction may see.
    function property_takes_deposits() public returns (bool) {
        uint256 before = bank.total();
        bank.deposit{value: 5}();
        return bank.total() == before + 5;
    }
}

contract ShellInvariants is BankInvariants {
    function invariant_shell() public {
        try vm.ffi(new string[](bank.total() % 1)) {} catch {}
    }
}

contract Handler {
    Bank public immutable bank;

    constructor(Bank own) {
        bank = own;
    }
}

contract TwoBanks {
    Bank first = new Bank();
    Bank second = new Bank();
    Handler handler = new Handler(first);
    uint256 least;

    function invariant_both() public view {
        require(handler.bank().total() + second.total() < 1 ether);
    }

    function invariant_grows() public {
        require(first.total() >= least, "shrinks");
        least = first.total();
    }
}

/// It reads an account that is no target.
contract Watchful {
    Bank bank;
    address rich;
    uint256 floor;

    function invariant_rich() public view {
        require(rich.balance > floor, "poor");
        bank.total();
    }
}
