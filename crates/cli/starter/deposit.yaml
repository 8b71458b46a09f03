# A scenario needs no node: its contracts are deployed afresh. Change a number, and see it fail.
description: Alice deposits, and takes some out again
bindings:
  actors:
    alice: { ether: 10 ether }
    bob: { ether: 1 ether }
  contracts:
    vault: { artifact: Vault.json }
actions:
  - { caller: alice, call: vault.deposit(alice), value: 3 ether }
  - { caller: alice, call: vault.withdraw(1 ether) }
  - { caller: bob, call: vault.withdraw(1 ether), expectRevert: balance too low }
expectedFinalState:
  alice.balance: 8 ether
  vault.totalDeposits(): 2 ether
