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
checks:
  - name: "AccessControl: roles follow the logs"
    check: >
      all(RoleGranted, hasRole(role, account) || count(RoleRevoked) > 0)
      && all(RoleRevoked, !hasRole(role, account) || count(RoleGranted) > 0)
  - name: "AccessControl: only an admin grants a role"
    check: >
      all(RoleGranted, old(hasRole(getRoleAdmin(role), sender)) || old(hasRole(bytes32(0), sender))
        || count(Initialized) + count(acceptDefaultAdminTransfer) > 0)
  - name: "AccessControl: only an admin or its holder revokes a role"
    check: >
      all(RoleRevoked, sender == account || old(hasRole(getRoleAdmin(role), sender)) || old(hasRole(bytes32(0), sender))
        || count(Initialized) + count(acceptDefaultAdminTransfer) > 0)
