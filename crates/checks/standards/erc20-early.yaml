description: A token such as USDT or MKR, which logs mints and burns by events of its own.
optional: true
skipWhen: reverts(old(balanceOf(this)))
abi:
  - function totalSupply() view returns (uint256)
  - function balanceOf(address) view returns (uint256)
  - function allowance(address, address) view returns (uint256)
  - event Transfer(address indexed from, address indexed to, uint256 value)
  - event Mint(address indexed who, uint256 value)
  - event Burn(address indexed who, uint256 value)
  - event Issue(uint256 value)
  - event Redeem(uint256 value)
  - event DestroyedBlackFunds(address who, uint256 value)
checks:
  - name: "ERC-20: balances follow the logs"
    check: >
      all(Transfer, count(Mint) + count(Burn) + count(Issue) + count(Redeem) + count(DestroyedBlackFunds) > 0
        || ((from == address(0) || balanceOf(from) - old(balanceOf(from)) == inflow(this, from) - outflow(this, from))
          && (to == address(0) || balanceOf(to) - old(balanceOf(to)) == inflow(this, to) - outflow(this, to))))
  - name: "ERC-20: the supply grows only by mints"
    check: totalSupply() - old(totalSupply()) <= outflow(this, address(0)) + sum(Mint.value) + sum(Issue.value)
  - name: "ERC-20: transferFrom needs an allowance"
    on transferFrom(address from, address to, uint256 value): >
      from == msg.sender || outflow(this, from) == 0 || old(allowance(from, msg.sender)) >= value
