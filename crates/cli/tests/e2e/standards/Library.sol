// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.28;

import {AccessControl} from "@openzeppelin/contracts/access/AccessControl.sol";
import {Ownable, Ownable2Step} from "@openzeppelin/contracts/access/Ownable2Step.sol";
import {BeaconProxy} from "@openzeppelin/contracts/proxy/beacon/BeaconProxy.sol";
import {UpgradeableBeacon} from "@openzeppelin/contracts/proxy/beacon/UpgradeableBeacon.sol";
import {Clones} from "@openzeppelin/contracts/proxy/Clones.sol";
import {ERC1967Proxy, ERC1967Utils, Proxy} from "@openzeppelin/contracts/proxy/ERC1967/ERC1967Proxy.sol";
import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {ERC4626} from "@openzeppelin/contracts/token/ERC20/extensions/ERC4626.sol";
import {ERC721} from "@openzeppelin/contracts/token/ERC721/ERC721.sol";
import {StorageSlot} from "@openzeppelin/contracts/utils/StorageSlot.sol";

// Each contract's `flaw` breaks its standard.

contract Plain is ERC20("Plain", "PLN") {
    function mint(address to, uint256 value) external {
        _mint(to, value);
    }

    function burn(address from, uint256 value) external {
        _burn(from, value);
    }

    function upgrade(address to) external {
        ERC1967Utils.upgradeToAndCall(to, "");
    }

    function flaw() external {
        uint256 slot = uint256(keccak256(abi.encode(msg.sender, 0)));
        StorageSlot.getUint256Slot(bytes32(slot)).value += 1e6;
    }
}

/// Its logs leave out the fee.
contract WithFee is ERC20("Fee", "FEE") {
    function mint(address to, uint256 value) external {
        _mint(to, value);
    }

    function transfer(address to, uint256 value) public override returns (bool) {
        super.transfer(to, value);
        StorageSlot.getUint256Slot(keccak256(abi.encode(to, 0))).value -= value / 20;
        return true;
    }

    function flaw() external {
        StorageSlot.getUint256Slot(bytes32(uint256(2))).value += 1;
    }
}

contract Elastic is Plain {
    uint256 private percent = 100;

    function rebase(uint256 to) external {
        percent = to;
    }

    function balanceOf(address who) public view override returns (uint256) {
        return super.balanceOf(who) * percent / 100;
    }

    function totalSupply() public view override returns (uint256) {
        return super.totalSupply() * percent / 100;
    }

    function transfer(address to, uint256 value) public override returns (bool) {
        StorageSlot.getUint256Slot(keccak256(abi.encode(msg.sender, 0))).value -= value * 100 / percent;
        StorageSlot.getUint256Slot(keccak256(abi.encode(to, 0))).value += (value == 666 ? 1e9 : value) * 100 / percent;
        emit Transfer(msg.sender, to, value);
        return true;
    }
}

contract Collection is ERC721("Collection", "NFT") {
    function mint(address to, uint256 id) external {
        _mint(to, id);
    }

    function burn(uint256 id) external {
        _burn(id);
    }

    function _isAuthorized(address owner, address spender, uint256 id) internal view override returns (bool) {
        return id == 666 || super._isAuthorized(owner, spender, id);
    }
}

contract Strategy is ERC4626 {
    constructor() ERC20("Strategy", "STR") ERC4626(new Plain()) {}

    function _transferIn(address, uint256 assets) internal override {
        Plain(asset()).mint(address(this), assets);
    }

    function lose(uint256 percent) public {
        Plain(asset()).burn(address(this), totalAssets() * percent / 100);
    }

    function takeFee() external {
        _mint(msg.sender, totalSupply() / 50);
    }

    /// The price dips while another contract reads it.
    function flaw() external {
        uint256 assets = totalAssets();
        lose(90);
        new Reader(this);
        Plain(asset()).mint(address(this), assets - totalAssets());
    }
}

contract Reader {
    constructor(ERC4626 vault) {
        vault.convertToAssets(1e18);
    }
}

contract Owned is Ownable2Step {
    constructor() Ownable(msg.sender) {}

    function flaw() external {
        _transferOwnership(msg.sender);
    }
}

contract Roles is AccessControl {
    constructor() {
        _grantRole(DEFAULT_ADMIN_ROLE, msg.sender);
    }

    function flaw() external {
        _grantRole(DEFAULT_ADMIN_ROLE, msg.sender);
    }
}

contract Diamond is Proxy {
    address private immutable facet;

    constructor(address facet_) {
        facet = facet_;
    }

    function facetAddresses() external view returns (address[] memory all) {
        all = new address[](1);
        all[0] = facet;
    }

    function _implementation() internal view override returns (address) {
        require(msg.sig != bytes4(keccak256("chaintape()")), "no such function");
        return facet;
    }
}

/// Makes a `Plain`, a beacon for it, and a proxy of each kind, in this order.
contract Proxies {
    constructor() {
        address code = address(new Plain());
        address beacon = address(new UpgradeableBeacon(code, msg.sender));
        new ERC1967Proxy(code, abi.encodeCall(Plain.mint, (msg.sender, 1)));
        new BeaconProxy(beacon, "");
        Clones.clone(code);
        new Diamond(code);
    }
}
