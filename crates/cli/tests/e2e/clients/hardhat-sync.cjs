// Sends `sync()` to the pair on Hardhat's fork, and prints the first reserve.
const { provider } = require("hardhat").network;

async function main() {
  const [from] = await provider.send("eth_accounts");
  await provider.send("eth_sendTransaction", [{ from, to: process.env.PAIR, data: "0xfff6cae9" }]);
  const reserves = await provider.send("eth_call", [{ to: process.env.PAIR, data: "0x0902f1ac" }, "latest"]);
  console.log(String(BigInt(reserves.slice(0, 66))));
}

main();
