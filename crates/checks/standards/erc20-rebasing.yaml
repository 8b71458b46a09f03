description: A token whose balances are shares of something, and so change without logs.
optional: true
skipWhen: reverts(old(balanceOf(this)))
abi:
  - function totalSupply() view returns (uint256)
  - function balanceOf(address) view returns (uint256)
  - function allowance(address, address) view returns (uint256)
  - event Transfer(address indexed from, address indexed to, uint256 value)
checks:
  - name: "ERC-20: a transfer moves about what it says"
    description: Rounding, fees that are shared out, and interest that a transfer accrues are allowed for.
    on transfer(address to, uint256 value), transferFrom(address from, address to, uint256 value): >
      totalSupply() != old(totalSupply()) || to == address(0)
      || abs(balanceOf(to) - old(balanceOf(to)) - inflow(this, to) + outflow(this, to))
        <= sum(Transfer.value) / 2 + old(balanceOf(to)) / 50 + 10
  - name: "ERC-20: a transfer makes no tokens"
    on transfer(address to, uint256 value): >
      totalSupply() != old(totalSupply())
      || balanceOf(msg.sender) + balanceOf(to) <= old(balanceOf(msg.sender) + balanceOf(to)) + value / 2
        + old(balanceOf(msg.sender) + balanceOf(to)) / 50 + 10
  - name: "ERC-20: transferFrom needs an allowance"
    on transferFrom(address from, address to, uint256 value): >
      from == msg.sender || outflow(this, from) == 0 || old(allowance(from, msg.sender)) >= value
