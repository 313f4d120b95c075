"""Drives `server.py` through the gate. The arguments are the binary, the agent and a free port."""

import asyncio
import contextlib
import socket
import subprocess
import sys

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

binary, agent, port = sys.argv[1:]
gate = ["mcp", "--agent", agent, "--name", "s"]
servers = [
    ["--", sys.executable, "server.py"],
    ["--url", f"http://127.0.0.1:{port}/mcp"],
]


async def drive(target, mode):
    progress, changed = [], asyncio.Event()

    async def elicit(context, params):
        return ElicitResult(action="accept", content={"word": "yes"})

    async def on_progress(value, total, message):
        progress.append((value, total))

    async def on_message(message):
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            changed.set()

    async with Client(
        target, mode=mode, elicitation_callback=elicit, message_handler=on_message
    ) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        if not isinstance(target, str):
            # A call that comes before any list still gets its headers.
            counted = await client.call_tool(
                "count", {"region": "é"}, None, on_progress
            )
        assert len((await client.list_tools()).tools) == 3
        if isinstance(target, str):
            counted = await client.call_tool(
                "count", {"region": "é"}, None, on_progress
            )
        assert (counted.structured_content, progress) == ({"result": "é"}, [(1, 2)]), (
            counted
        )
        assert (await client.read_resource("note://one")).contents[0].text == "a note"
        prompt = await client.get_prompt("greet", {"name": "all"})
        assert prompt.messages[0].content.text == "Greet all"
        confirmed = await client.call_tool("confirm")
        assert confirmed.content[0].text == "yes", confirmed
        if mode == "auto":
            async with client.listen(tools_list_changed=True) as subscription:
                await client.call_tool("change")
                await anext(aiter(subscription))
        else:
            await client.call_tool("change")
            await changed.wait()


def start(stack, *command):
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


async def main():
    with contextlib.ExitStack() as stack:
        start(stack, sys.executable, "server.py", port)
        while socket.socket().connect_ex(("127.0.0.1", int(port))):
            await asyncio.sleep(0.1)
        for server in servers:
            listening = start(stack, binary, *gate, "--listen", "127.0.0.1:0", *server)
            url = listening.stdout.readline().split()[-1]
            for target in [
                StdioServerParameters(command=binary, args=gate + server),
                url,
            ]:
                for mode in ["auto", "legacy"]:
                    print(mode, target, server, flush=True)
                    await drive(target, mode)


asyncio.run(main())
