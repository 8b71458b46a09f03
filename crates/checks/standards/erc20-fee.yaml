description: A token that takes a fee which its logs may leave out. A fee is taken to be less than half of what moves.
optional: true
skipWhen: reverts(old(balanceOf(this)))
abi:
  - function totalSupply() view returns (uint256)
  - function balanceOf(address) view returns (uint256)
  - function allowance(address, address) view returns (uint256)
  - event Transfer(address indexed from, address indexed to, uint256 value)
checks:
  - name: "ERC-20: balances follow the logs, but for fees"
    check: >
      all(Transfer,
        (from == address(0)
          || 2 * abs(balanceOf(from) - old(balanceOf(from)) - inflow(this, from) + outflow(this, from)) <= sum(Transfer.value))
        && (to == address(0)
          || 2 * abs(balanceOf(to) - old(balanceOf(to)) - inflow(this, to) + outflow(this, to)) <= sum(Transfer.value)))
  - name: "ERC-20: the supply grows only by mints"
    check: totalSupply() - old(totalSupply()) <= outflow(this, address(0))
  - name: "ERC-20: transferFrom needs an allowance"
    on transferFrom(address from, address to, uint256 value): >
      from == msg.sender || outflow(this, from) == 0 || old(allowance(from, msg.sender)) >= value
