description: A Safe. Slot 0 holds its singleton, 3 the number of its owners, 4 its threshold and 5 its nonce.
optional: true
abi:
  - function getThreshold() view returns (uint256)
  - function getOwners() view returns (address[])
  - function getModulesPaginated(address, uint256) view returns (address[], address)
  - event AddedOwner(address owner)
  - event RemovedOwner(address owner)
  - event ChangedThreshold(uint256 threshold)
  - event EnabledModule(address module)
  - event DisabledModule(address module)
  - event ChangedGuard(address guard)
  - event ChangedFallbackHandler(address handler)
  - event ChangedMasterCopy(address singleton)
  - event ExecutionSuccess(bytes32 hash, uint256 payment)
  - event ExecutionFailure(bytes32 hash, uint256 payment)
checks:
  - name: "Safe: the threshold is from one to the number of owners"
    check: (getThreshold() == 0 && old(storage(4)) == 0) || (storage(4) >= 1 && storage(4) <= storage(3))
  - name: "Safe: the singleton stays"
    check: old(storage(4)) == 0 || storage(0) == old(storage(0)) || count(ChangedMasterCopy) > 0
  - name: "Safe: the nonce counts its transactions"
    check: storage(5) - old(storage(5)) == count(ExecutionSuccess) + count(ExecutionFailure)
  - name: "Safe: a change of owners or threshold is announced"
    check: >
      old(storage(4)) == 0
      || ((count(AddedOwner) + count(RemovedOwner) > 0 || getOwners() == old(getOwners()))
        && (count(ChangedThreshold) > 0 || storage(4) == old(storage(4))))
  - name: "Safe: a change of modules is announced"
    check: >
      old(storage(4)) == 0 || count(EnabledModule) + count(DisabledModule) > 0
      || getModulesPaginated(address(1), 100) == old(getModulesPaginated(address(1), 100))
  - name: "Safe: a change of guard or fallback handler is announced"
    check: >
      old(storage(4)) == 0
      || ((count(ChangedGuard) > 0 || storage(keccak256("guard_manager.guard.address")) == old(storage(keccak256("guard_manager.guard.address"))))
        && (count(ChangedFallbackHandler) > 0
          || storage(keccak256("fallback_manager.handler.address")) == old(storage(keccak256("fallback_manager.handler.address")))))
