// SPDX-License-Identifier: MIT
pragma solidity 0.8.28;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {Ownable} from "@openzeppelin/contracts/access/Ownable.sol";
import {Call, Dice, Story} from "./Story.sol";

contract Staking is Ownable {
    IERC20 public immutable token;
    mapping(address => uint256) public staked;
    uint256 public totalStaked;
    uint256 public fees;
    uint256 public feeBps = 20;
    address public treasury;

    constructor(IERC20 token_, address owner_) Ownable(owner_) {
        (token, treasury) = (token_, owner_);
    }

    function stake(address who, uint256 amount) external {
        token.transferFrom(msg.sender, address(this), amount);
        staked[who] += amount;
        totalStaked += amount;
    }

    function unstake(uint256 amount) external {
        uint256 fee = amount * feeBps / 10_000;
        staked[msg.sender] -= amount;
        totalStaked -= amount;
        fees += fee;
        token.transfer(msg.sender, amount - fee);
    }

    function collectFees() external {
        token.transfer(treasury, fees);
        fees = 0;
    }

    function setFee(uint256 bps) external onlyOwner {
        feeBps = bps;
    }

    // The flaw: `onlyOwner` is missing.
    function setTreasury(address to) external {
        treasury = to;
    }
}

contract AccessControlFlaw is Story {
    Staking private pool = new Staking(usd, ADMIN);

    constructor() {
        target = address(pool);
    }

    function act(Dice memory dice, address who, uint256 amount) public view override returns (Call memory) {
        if (pool.staked(who) == 0 || dice.roll(5) < 3) return onBehalf(who, amount);
        return on(abi.encodeCall(pool.unstake, (dice.part(pool.staked(who)))));
    }

    function onBehalf(address who, uint256 amount) internal view override returns (Call memory) {
        return on(abi.encodeCall(pool.stake, (who, amount)));
    }

    function chore(Dice memory dice, bool isAdmin) public view override returns (Call memory) {
        if (!isAdmin) return on(abi.encodeCall(pool.collectFees, ()));
        if (dice.roll(3) > 0) return on(abi.encodeCall(pool.setFee, (10 + dice.roll(30))));
        return on(abi.encodeCall(pool.setTreasury, (somebody(dice))));
    }

    /// It takes only the fees, so no amount is unusual.
    function attack(uint256 step) public view override returns (Call memory call) {
        if (step == 0) return on(abi.encodeCall(pool.setTreasury, (THIEF)));
        if (step == 1) return on(abi.encodeCall(pool.collectFees, ()));
    }
}
