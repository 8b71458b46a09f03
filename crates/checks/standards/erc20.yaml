description: A token whose balances change only as its logs say. WETH's deposits and withdrawals count as mints and burns.
optional: true
skipWhen: reverts(old(balanceOf(this)))
abi:
  - function totalSupply() view returns (uint256)
  - function balanceOf(address) view returns (uint256)
  - function allowance(address, address) view returns (uint256)
  - event Transfer(address indexed from, address indexed to, uint256 value)
checks:
  - name: "ERC-20: balances follow the logs"
    check: >
      all(Transfer,
        (from == address(0) || balanceOf(from) - old(balanceOf(from)) == inflow(this, from) - outflow(this, from))
        && (to == address(0) || balanceOf(to) - old(balanceOf(to)) == inflow(this, to) - outflow(this, to)))
  - name: "ERC-20: a caller's balance follows the logs"
    description: The functions that are left out are about other accounts.
    check: >
      all(calls, msg.sig in [approve.selector, transferFrom.selector, balanceOf.selector, allowance.selector, decimals.selector, 0xd505accf]
        || balanceOf(msg.sender) - old(balanceOf(msg.sender)) == inflow(this, msg.sender) - outflow(this, msg.sender))
  - name: "ERC-20: the supply follows mints and burns"
    description: Some tokens give the zero address a balance, which stays in the supply.
    check: >
      totalSupply() - old(totalSupply()) == outflow(this, address(0)) - inflow(this, address(0))
      || any(Transfer, to == address(0)
        && totalSupply() - old(totalSupply()) == outflow(this, to) - inflow(this, to) + balanceOf(to) - old(balanceOf(to)))
  - name: "ERC-20: nobody has more than the supply"
    description: Some tokens do not count their supply.
    check: all(Transfer, to == address(0) || totalSupply() == 0 || balanceOf(to) <= totalSupply())
  - name: "ERC-20: transferFrom needs an allowance"
    on transferFrom(address from, address to, uint256 value): >
      from == msg.sender || outflow(this, from) == 0 || old(allowance(from, msg.sender)) >= value
