// Prints the pair's first reserve, read in one batch with some other calls in an order that varies.
import { createPublicClient, http, parseAbi } from "viem";

const client = createPublicClient({ transport: http(process.env.RPC_URL, { batch: true, retryCount: 0 }) });
const blockNumber = BigInt(process.env.BLOCK);
const abi = parseAbi(["function getReserves() view returns (uint112, uint112, uint32)"]);

const others = [() => client.getChainId(), () => client.getBlock({ blockNumber }), () => client.getBlockNumber()];
const shuffled = others.toSorted(() => Math.random() - 0.5).map((ask) => ask());
const reading = client.readContract({ address: process.env.PAIR, abi, functionName: "getReserves", blockNumber });
const [[reserve0]] = await Promise.all([reading, ...shuffled]);
console.log(String(reserve0));
