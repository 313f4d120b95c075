"""Makes one call with the official client. The arguments are the tool, its JSON, and the server's command."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters

tool, arguments, command, *args = sys.argv[1:]


async def on_progress(progress, total, message):
    print(message, flush=True)


async def main():
    async with Client(StdioServerParameters(command=command, args=args)) as client:
        result = await client.call_tool(tool, json.loads(arguments), None, on_progress)
        print("error:" if result.is_error else "result:", result.content[0].text)


asyncio.run(main())
