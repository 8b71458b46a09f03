// The same as watch-viem.mjs, with ethers.
import { Contract, WebSocketProvider } from "ethers";

const provider = new WebSocketProvider(process.env.RPC_URL);
const abi = ["function mint(address, uint256)", "event Transfer(address indexed, address indexed, uint256)"];
const [signer, told] = [await provider.getSigner(), []];
const token = new Contract(process.env.TOKEN, abi, signer);

await provider.on("block", (number) => told.push(`block ${number}`));
await token.on("Transfer", (_from, _to, amount) => told.push(`transfer ${amount}`));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
await pause(500);
for (const amount of [1n, 2n, 3n]) {
  await token.mint(signer.address, amount);
  while (told.length < 2) await pause(5);
  console.log(told.splice(0).toSorted().join(", "));
}
process.exit(0);
