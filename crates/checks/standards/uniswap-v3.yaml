description: A pool of Uniswap V3, or of a fork with the same events.
optional: true
abi:
  - function token0() view returns (address)
  - function token1() view returns (address)
  - function slot0() view returns (uint160 price, int24 tick, uint16 index, uint16 cardinality, uint16 next, uint32 fee, bool unlocked)
  - function liquidity() view returns (uint128)
  - function feeGrowthGlobal0X128() view returns (uint256)
  - function feeGrowthGlobal1X128() view returns (uint256)
  - function protocolFees() view returns (uint128, uint128)
  - function swap(address recipient, bool zeroForOne, int256 amount, uint160 limit, bytes data) returns (int256, int256)
  - function flash(address recipient, uint256 amount0, uint256 amount1, bytes data)
  - event Initialize(uint160 price, int24 tick)
  - event Swap(address indexed sender, address indexed recipient, int256 amount0, int256 amount1, uint160 price, uint128 active, int24 tick)
checks:
  - name: "Uniswap V3: it is unlocked between transactions"
    check: slot0().price == 0 || slot0().unlocked
  - name: "Uniswap V3: only a swap moves the price, to where it says"
    check: >
      count(Swap) == 0 ? slot0().price == old(slot0().price) || count(Initialize) > 0
        : any(Swap, price == slot0().price && tick == slot0().tick)
  - name: "Uniswap V3: a swap leaves the liquidity that it says, and is paid for"
    on swap: >
      all(Swap, active == liquidity()) && (result[0] > 0
        ? token0().balanceOf(this) >= old(token0().balanceOf(this)) + result[0]
        : result[1] <= 0 || token1().balanceOf(this) >= old(token1().balanceOf(this)) + result[1])
  - name: "Uniswap V3: a flash loan is paid back"
    on flash: token0().balanceOf(this) >= old(token0().balanceOf(this)) && token1().balanceOf(this) >= old(token1().balanceOf(this))
  - name: "Uniswap V3: fee growth never falls"
    description: The counters may wrap.
    check: >
      (feeGrowthGlobal0X128() - old(feeGrowthGlobal0X128()) + 2 ** 256) % 2 ** 256 < 2 ** 255
      && (feeGrowthGlobal1X128() - old(feeGrowthGlobal1X128()) + 2 ** 256) % 2 ** 256 < 2 ** 255
  - name: "Uniswap V3: it holds the protocol's fees"
    on swap: token0().balanceOf(this) >= protocolFees()[0] && token1().balanceOf(this) >= protocolFees()[1]
