// SPDX-License-Identifier: MIT
pragma solidity 0.8.28;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {ERC4626} from "@openzeppelin/contracts/token/ERC20/extensions/ERC4626.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {Ownable} from "@openzeppelin/contracts/access/Ownable.sol";
import {Call, Coin, Dice, Story} from "./Story.sol";

// The flaw: its assets are its balance, so anyone can raise the price by which others settle.
contract YieldVault is ERC4626, Ownable {
    constructor(IERC20 asset_, address keeper) ERC20("Yield vault", "yUSD") ERC4626(asset_) Ownable(keeper) {}

    function harvest(int256 bps) external onlyOwner {
        uint256 amount = totalAssets() * uint256(bps < 0 ? -bps : bps) / 10_000;
        if (bps < 0) Coin(asset()).burn(amount);
        else Coin(asset()).mint(address(this), amount);
    }
}

contract Futures {
    YieldVault private immutable vault;
    mapping(address => uint256) private entry;

    constructor(YieldVault vault_) {
        vault = vault_;
    }

    function open() external {
        entry[msg.sender] = vault.convertToAssets(1e18);
    }

    function close(uint256 size) external {
        Coin(vault.asset()).mint(msg.sender, size * (vault.convertToAssets(1e18) - entry[msg.sender]) / 1e18);
    }
}

contract Donation is Story {
    YieldVault private vault = new YieldVault(usd, KEEPER);
    Futures private futures = new Futures(vault);

    constructor() {
        target = address(vault);
        usd.mint(THIEF, 1e28);
    }

    function act(Dice memory dice, address who, uint256 amount) public view override returns (Call memory) {
        (uint256 kind, uint256 shares) = (dice.roll(20), dice.part(vault.balanceOf(who)));
        if (shares == 0 || kind < 9) return onBehalf(who, amount);
        if (kind < 11) return on(abi.encodeCall(vault.mint, (amount, who)));
        if (kind < 15) return on(abi.encodeCall(vault.redeem, (shares, who, who)));
        if (kind < 18) return on(abi.encodeCall(vault.withdraw, (vault.convertToAssets(shares), who, who)));
        if (kind < 19) return Call(address(futures), 0, abi.encodeCall(futures.open, ()));
        return on(abi.encodeCall(vault.transfer, (somebody(dice), shares)));
    }

    function onBehalf(address who, uint256 amount) internal view override returns (Call memory) {
        return on(abi.encodeCall(vault.deposit, (amount, who)));
    }

    function chore(Dice memory dice, bool isAdmin) public view override returns (Call memory) {
        if (isAdmin) return on(abi.encodeCall(vault.approve, (somebody(dice), 1)));
        return on(abi.encodeCall(vault.harvest, (int256(dice.roll(60)) - 15)));
    }

    function attack(uint256 step) public view override returns (Call memory call) {
        if (step == 0) return Call(address(futures), 0, abi.encodeCall(futures.open, ()));
        if (step == 1) return Call(address(usd), 0, abi.encodeCall(usd.transfer, (target, vault.totalAssets() / 4)));
        if (step == 2) return Call(address(futures), 0, abi.encodeCall(futures.close, (vault.totalSupply() * 10)));
    }
}
