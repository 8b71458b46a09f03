description: A contract with roles, each of which has another as its admin.
optional: true
skipWhen: reverts(old(hasRole(bytes32(0), this)))
abi:
  - function hasRole(bytes32, address) view returns (bool)
  - function getRoleAdmin(bytes32) view returns (bytes32)
  - function acceptDefaultAdminTransfer()
  - event RoleGranted(bytes32 indexed role, address indexed account, address indexed sender)
  - event RoleRevoked(bytes32 indexed role, address indexed account, address indexed sender)
  - event Initialized(uint8 version)
  - event Initialized(uint64 version)
  - event Upgraded(address indexed implementation)
checks:
  - name: "AccessControl: roles follow the logs"
    check: >
      all(RoleGranted, hasRole(role, account) || count(RoleRevoked) > 0)
      && all(RoleRevoked, !hasRole(role, account) || count(RoleGranted) > 0)
  - name: "AccessControl: only an admin grants a role"
    description: Or the first initialiser does, or one that comes with an upgrade.
    check: >
      all(RoleGranted, old(hasRole(getRoleAdmin(role), sender)) || old(hasRole(bytes32(0), sender))
        || (getRoleAdmin(role) != role && hasRole(getRoleAdmin(role), sender)) || count(acceptDefaultAdminTransfer) > 0
        || (count(Initialized) > 0
          && (count(Upgraded) > 0 || old(storage(erc7201("openzeppelin.storage.Initializable"))) % 2 ** 64 == 0)))
  - name: "AccessControl: only an admin or its holder revokes a role"
    check: >
      all(RoleRevoked, sender == account || old(hasRole(getRoleAdmin(role), sender)) || old(hasRole(bytes32(0), sender))
        || (getRoleAdmin(role) != role && hasRole(getRoleAdmin(role), sender))
        || count(Initialized) + count(acceptDefaultAdminTransfer) > 0)
