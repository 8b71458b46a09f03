// Mints three times over a WebSocket, and prints each block and each transfer as it is told of them.
import { createWalletClient, parseAbi, publicActions, webSocket } from "viem";

const client = createWalletClient({ transport: webSocket(process.env.RPC_URL) }).extend(publicActions);
const abi = parseAbi(["function mint(address, uint256)", "event Transfer(address indexed, address indexed, uint256)"]);
const [[account], address, told] = [await client.getAddresses(), process.env.TOKEN, []];

client.watchBlockNumber({ onBlockNumber: (number) => told.push(`block ${number}`) });
client.watchContractEvent({ address, abi, onLogs: ([log]) => told.push(`transfer ${log.args[2]}`) });
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
await pause(500);
for (const amount of [1n, 2n, 3n]) {
  await client.writeContract({ account, chain: null, address, abi, functionName: "mint", args: [account, amount] });
  while (told.length < 2) await pause(5);
  console.log(told.splice(0).toSorted().join(", "));
}
process.exit(0);
