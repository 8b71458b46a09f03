description: A pair of Uniswap V2, or of one of its forks.
optional: true
abi:
  - function token0() view returns (address)
  - function token1() view returns (address)
  - function totalSupply() view returns (uint256)
  - function getReserves() view returns (uint112, uint112, uint32)
  - function mint(address to)
  - function burn(address to)
  - function swap(uint256 amount0Out, uint256 amount1Out, address to, bytes data)
  - function sync()
  - event Transfer(address indexed from, address indexed to, uint256 value)
  - event Mint(address indexed sender, uint256 amount0, uint256 amount1)
  - event Sync(uint112 reserve0, uint112 reserve1)
checks:
  - name: "Uniswap V2: the product of the reserves falls only when liquidity leaves"
    check: >
      totalSupply() < old(totalSupply()) || count(Transfer, to == address(0)) > 0
      || getReserves()[0] * getReserves()[1] >= old(getReserves()[0] * getReserves()[1])
  - name: "Uniswap V2: a share of the pool never loses value"
    description: The protocol's fee is a mint of its own, and dilutes.
    check: >
      count(Transfer, from == address(0)) > count(Mint)
      || getReserves()[0] * getReserves()[1] * old(totalSupply()) ** 2
        >= old(getReserves()[0] * getReserves()[1]) * totalSupply() ** 2
  - name: "Uniswap V2: the reserves are those of its last Sync"
    check: >
      count(Sync) == 0 ? getReserves() == old(getReserves()) : any(Sync, reserve0 == getReserves()[0] && reserve1 == getReserves()[1])
  - name: "Uniswap V2: it holds the reserves that it has just noted"
    on mint, burn, swap, sync: getReserves()[0] <= token0().balanceOf(this) && getReserves()[1] <= token1().balanceOf(this)
  - name: "Uniswap V2: the first liquidity stays locked"
    check: totalSupply() >= 1000 || (totalSupply() == 0 && old(totalSupply()) == 0)
