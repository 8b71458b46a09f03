// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// Anyone can sweep it, and a withdrawal of 13 wei is left out of its total.
contract Bank {
    address public owner = msg.sender;
    mapping(address => uint256) public balances;
    uint256 public total;

    event Deposited(address indexed who, uint256 amount);

    function deposit() public payable virtual {
        balances[msg.sender] += msg.value;
        total += msg.value;
        emit Deposited(msg.sender, msg.value);
    }

    function withdraw(uint256 amount) external virtual {
        require(balances[msg.sender] >= amount, "too much");
        balances[msg.sender] -= amount;
        if (amount != 13) total -= amount;
        payable(msg.sender).transfer(amount);
    }

    function sweep() public virtual {
        payable(msg.sender).transfer(address(this).balance / 8);
    }

    function take(uint256 amount) public virtual {
        payable(msg.sender).transfer(amount);
    }
}

contract GuardedBank is Bank {
    error NotOwner(address caller);

    function sweep() public override {
        if (msg.sender != owner) revert NotOwner(msg.sender);
        super.sweep();
    }
}

contract OnceBank is Bank {
    mapping(address => bool) hasDeposited;

    error Again();

    function deposit() public payable override {
        if (hasDeposited[msg.sender]) revert Again();
        hasDeposited[msg.sender] = true;
        super.deposit();
    }
}

contract CappedBank is Bank {
    uint256 room;

    function initializeV2(uint256 most) external {
        require(msg.sender == owner, "not the owner");
        room = most;
    }

    function deposit() public payable override {
        require(msg.value <= room, "full");
        room -= msg.value;
        super.deposit();
    }
}

contract CountingBank is Bank {
    uint256 deposits;

    function deposit() public payable override {
        deposits += 1;
        super.deposit();
    }
}

contract Fee {
    uint256 fee;
}

contract ShiftedBank is Fee, Bank {}

contract SlowBank is Bank {
    function sweep() public override {
        uint256 start = gasleft();
        while (start - gasleft() < 5_000_000) {}
        super.sweep();
    }
}

contract ListedBank is Bank {
    address immutable trusted;
    mapping(address => bool) mayClean;

    constructor(address who) {
        trusted = who;
    }

    function sweep() public override {
        require(msg.sender == trusted || mayClean[msg.sender], "not listed");
        super.sweep();
    }
}

/// It credits an account that the real one never has.
contract GenerousBank is Bank {
    function deposit() public payable override {
        balances[address(0xbad)] += 1 ether;
        super.deposit();
    }
}

/// It pays less, but only while the bank has what a sweep would have taken.
contract DemandingBank is GuardedBank {
    function withdraw(uint256 amount) external override {
        balances[msg.sender] -= amount;
        total -= amount;
        payable(msg.sender).transfer(address(this).balance > 750 ? amount / 2 : amount);
    }
}

contract HungryBank is Bank {
    function sweep() public override {
        require(gasleft() > 5_000_000);
        super.sweep();
    }
}

/// It stops one thief, and no other.
contract PickyBank is Bank {
    function take(uint256 amount) public override {
        require(msg.sender != 0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC);
        super.take(amount);
    }
}

/// Each deposit fills 170 new slots.
contract SprawlingBank is Bank {
    function deposit() public payable override {
        uint256 first = (1 + total) * 1000;
        for (uint256 slot = first; slot < first + 170; slot++) {
            assembly {
                sstore(slot, 1)
            }
        }
        super.deposit();
    }
}
