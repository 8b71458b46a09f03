// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.28;

interface Vm {
    function envString(string calldata name) external view returns (string memory);
    function envUint(string calldata name) external view returns (uint256);
    function envAddress(string calldata name) external view returns (address);
    function createSelectFork(string calldata url, uint256 blockNumber) external returns (uint256);
}

interface Pair {
    function getReserves() external view returns (uint112, uint112, uint32);
    function token0() external view returns (Token);
    function token1() external view returns (Token);
    function sync() external;
}

interface Token {
    function balanceOf(address holder) external view returns (uint256);
}

contract ForkTest {
    Vm constant VM = Vm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);

    function testReserves() external {
        VM.createSelectFork(VM.envString("RPC_URL"), VM.envUint("BLOCK"));
        (uint256 reserve0,,) = Pair(VM.envAddress("PAIR")).getReserves();
        require(reserve0 == VM.envUint("RESERVE0"), "reserve");
    }

    function testSync() external {
        VM.createSelectFork(VM.envString("RPC_URL"), VM.envUint("BLOCK") - 1);
        Pair pair = Pair(VM.envAddress("PAIR"));
        pair.sync();
        (uint256 reserve0, uint256 reserve1,) = pair.getReserves();
        require(reserve0 == pair.token0().balanceOf(address(pair)), "token 0");
        require(reserve1 == pair.token1().balanceOf(address(pair)), "token 1");
        for (uint160 stranger = 0x1000; stranger < 0x1010; stranger++) {
            require(address(stranger).balance == 0, "stranger");
        }
    }
}
