description: A proxy by EIP-1967, which keeps its implementation, its admin or its beacon in that standard's slots.
optional: true
abi:
  - event Upgraded(address indexed implementation)
  - event AdminChanged(address previousAdmin, address newAdmin)
  - event BeaconUpgraded(address indexed beacon)
checks:
  - name: "proxy: an upgrade is announced, and is to a contract"
    check: >
      storage(uint256(keccak256("eip1967.proxy.implementation")) - 1) == old(storage(uint256(keccak256("eip1967.proxy.implementation")) - 1))
      || any(Upgraded, uint256(implementation) == storage(uint256(keccak256("eip1967.proxy.implementation")) - 1)
        && implementation.codehash != bytes32(0) && implementation.codehash != keccak256(""))
  - name: "proxy: a new admin or beacon is announced"
    check: >
      (storage(uint256(keccak256("eip1967.proxy.admin")) - 1) == old(storage(uint256(keccak256("eip1967.proxy.admin")) - 1))
        || count(AdminChanged) > 0 || old(storage(uint256(keccak256("eip1967.proxy.implementation")) - 1)) == 0)
      && (storage(uint256(keccak256("eip1967.proxy.beacon")) - 1) == old(storage(uint256(keccak256("eip1967.proxy.beacon")) - 1))
        || count(BeaconUpgraded) > 0)
  - name: "proxy: if it has an admin, only that upgrades it"
    check: >
      storage(uint256(keccak256("eip1967.proxy.implementation")) - 1) == old(storage(uint256(keccak256("eip1967.proxy.implementation")) - 1))
      || old(storage(uint256(keccak256("eip1967.proxy.admin")) - 1)) == 0
      || any(calls, uint256(msg.sender) == old(storage(uint256(keccak256("eip1967.proxy.admin")) - 1)))
  - name: "proxy: its initialised version never falls"
    check: >
      storage(erc7201("openzeppelin.storage.Initializable")) % 2 ** 64
      >= old(storage(erc7201("openzeppelin.storage.Initializable")) % 2 ** 64)
