// Prints what each of an account's transactions gave to its recipient. They are read in one batch.
import { Connection, PublicKey } from "@solana/web3.js";

const connection = new Connection(process.env.RPC_URL, "confirmed");
const listed = await connection.getSignaturesForAddress(new PublicKey(process.env.ACCOUNT));
const signatures = listed.map(({ signature }) => signature);
const transactions = await connection.getTransactions(signatures, { maxSupportedTransactionVersion: 0 });
console.log(transactions.map(({ meta }) => meta.postBalances[1] - meta.preBalances[1]).join(" "));
