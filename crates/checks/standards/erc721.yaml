description: A token of which each is unique.
optional: true
skipWhen: reverts(old(balanceOf(this)))
abi:
  - function balanceOf(address) view returns (uint256)
  - function ownerOf(uint256) view returns (address)
  - function getApproved(uint256) view returns (address)
  - function isApprovedForAll(address, address) view returns (bool)
  - event Transfer(address indexed from, address indexed to, uint256 indexed tokenId)
  - event Approval(address indexed owner, address indexed approved, uint256 indexed tokenId)
checks:
  - name: "ERC-721: a token is its last recipient's"
    check: >
      all(Transfer, outflow(this, to) > 0
        || (to == address(0) ? reverts(ownerOf(tokenId)) || ownerOf(tokenId) == to : !reverts(ownerOf(tokenId)) && ownerOf(tokenId) == to))
  - name: "ERC-721: balances follow the logs"
    check: >
      all(Transfer,
        (from == address(0) || balanceOf(from) - old(balanceOf(from)) == inflow(this, from) - outflow(this, from))
        && (to == address(0) || balanceOf(to) - old(balanceOf(to)) == inflow(this, to) - outflow(this, to)))
  - name: "ERC-721: transferFrom needs the owner or an approval"
    on transferFrom(address from, address to, uint256 id), safeTransferFrom(address from, address to, uint256 id), safeTransferFrom(address from, address to, uint256 id, bytes data): >
      count(Transfer) == 0 || (old(ownerOf(id)) == from
        && (msg.sender == from || old(isApprovedForAll(from, msg.sender)) || old(getApproved(id)) == msg.sender))
  - name: "ERC-721: a transfer clears the approval"
    on transferFrom(address from, address to, uint256 id): count(Transfer) == 0 || getApproved(id) == address(0)
