description: A tokenised vault. Fees, yield and losses move its share price, so between transactions only a leap is a fault.
optional: true
skipWhen: reverts(old(convertToAssets(1)))
abi:
  - function asset() view returns (address)
  - function totalAssets() view returns (uint256)
  - function totalSupply() view returns (uint256)
  - function balanceOf(address) view returns (uint256)
  - function allowance(address, address) view returns (uint256)
  - function convertToAssets(uint256) view returns (uint256)
  - function convertToShares(uint256) view returns (uint256)
  - function deposit(uint256 assets, address receiver) returns (uint256)
  - function mint(uint256 shares, address receiver) returns (uint256)
  - function withdraw(uint256 assets, address receiver, address owner) returns (uint256)
  - function redeem(uint256 shares, address receiver, address owner) returns (uint256)
  - event Deposit(address indexed sender, address indexed owner, uint256 assets, uint256 shares)
  - event Withdraw(address indexed sender, address indexed receiver, address indexed owner, uint256 assets, uint256 shares)
checks:
  - name: "ERC-4626: the share price neither doubles nor loses most of its value at once"
    description: A whale's exit fee may multiply what the few who stay have.
    check: >
      totalSupply() == 0 || old(totalSupply()) == 0
      || ((convertToAssets(1e24) <= 2 * old(convertToAssets(1e24)) || totalAssets() < old(totalAssets()))
        && 10 * convertToAssets(1e24) >= 4 * old(convertToAssets(1e24)))
  - name: "ERC-4626: the share price does not dip or spike within a transaction"
    description: A vault that refuses to quote in the middle of its work is safe from this.
    during: >
      totalSupply() == 0 || old(totalSupply()) == 0 || final(totalSupply()) == 0 || reverts(convertToAssets(1e24))
      || (100 * convertToAssets(1e24) >= 99 * min(old(convertToAssets(1e24)), final(convertToAssets(1e24)))
        && 100 * convertToAssets(1e24) <= 101 * max(old(convertToAssets(1e24)), final(convertToAssets(1e24))))
  - name: "ERC-4626: a withdrawal pays no more than its shares are worth"
    on withdraw, redeem: >
      all(Withdraw, totalSupply() == 0 || assets <= max(old(convertToAssets(shares)), convertToAssets(shares)) * 1001 / 1000 + 1)
  - name: "ERC-4626: only an allowance lets others withdraw"
    on withdraw, redeem: >
      owner == msg.sender || old(allowance(owner, msg.sender)) >= old(balanceOf(owner)) - balanceOf(owner)
  - name: "ERC-4626: the first deposit comes with no larger donation"
    check: >
      count(Deposit) == 0 || old(totalSupply()) != 0 || totalAssets() <= 2 * (old(totalAssets()) + sum(Deposit.assets))
  - name: "ERC-4626: a deposit gets shares that are worth about what it paid"
    description: An entry fee is taken to be less than half.
    on deposit, mint: >
      all(Deposit, old(totalSupply()) == 0
        || (convertToAssets(shares) <= assets * 1001 / 1000 + 2 && 2 * convertToAssets(shares) + 1000 >= assets))
  - name: "ERC-4626: the shares are worth no more than the assets"
    check: totalSupply() == 0 || convertToAssets(totalSupply()) <= totalAssets() * 1001 / 1000 + 1
  - name: "ERC-4626: converting there and back gains nothing"
    check: totalSupply() == 0 || totalAssets() == 0 || convertToShares(convertToAssets(1e24)) <= 1e24
