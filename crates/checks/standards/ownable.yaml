description: A contract with one owner.
optional: true
skipWhen: reverts(old(owner()))
abi:
  - function owner() view returns (address)
  - function pendingOwner() view returns (address)
  - function acceptOwnership()
  - function claimOwnership()
  - event OwnershipTransferred(address indexed previousOwner, address indexed newOwner)
checks:
  - name: "Ownable: a new owner is announced"
    check: owner() == old(owner()) || count(OwnershipTransferred) > 0
  - name: "Ownable: only the owner hands over"
    description: Or the pending owner accepts.
    check: >
      owner() == old(owner()) || old(owner()) == address(0) || any(calls, msg.sender == old(owner()))
      || (count(acceptOwnership) + count(claimOwnership) > 0 && (reverts(pendingOwner()) || old(pendingOwner()) == owner()))
