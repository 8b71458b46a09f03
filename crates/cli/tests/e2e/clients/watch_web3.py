"""The same as watch-viem.mjs, with web3.py."""

import asyncio
import os

from web3 import AsyncWeb3, WebSocketProvider


async def main() -> None:
    async with AsyncWeb3(WebSocketProvider(os.environ["RPC_URL"])) as web3:
        token = web3.to_checksum_address(os.environ["TOKEN"])
        account = (await web3.eth.accounts)[0]
        blocks = await web3.eth.subscribe("newHeads")
        await web3.eth.subscribe("logs", {"address": token})
        for amount in (1, 2, 3):
            mint = f"0x40c10f19{int(account, 16):064x}{amount:064x}"
            await web3.eth.send_transaction({"from": account, "to": token, "data": mint})
            told = []
            async for message in web3.socket.process_subscriptions():
                result = message["result"]
                if message["subscription"] == blocks:
                    told.append(f"block {result['number']}")
                else:
                    told.append(f"transfer {int.from_bytes(result['data'], 'big')}")
                if len(told) == 2:
                    break
            print(", ".join(sorted(told)))


asyncio.run(main())
