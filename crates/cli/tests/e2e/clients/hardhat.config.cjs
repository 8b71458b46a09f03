const forking = { url: process.env.RPC_URL, blockNumber: Number(process.env.BLOCK) };

module.exports = { networks: { hardhat: { forking, chains: { 424242: { hardforkHistory: { prague: 0 } } } } } };
