"""A server of the official SDK: on standard input and output, or on the port that is given."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("test", log_level="WARNING")


class Answer(BaseModel):
    word: str


def ask():
    return Elicit("Which word?", Answer)


@server.tool()
async def count(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
    ctx: Context,
) -> str:
    await ctx.report_progress(1, 2)
    return region


@server.tool()
def confirm(answer: Annotated[Answer, Resolve(ask)]) -> str:
    return answer.word


@server.tool()
async def change(ctx: Context) -> str:
    if ctx.protocol_version >= "2026":
        await ctx.notify_tools_changed()
    else:
        await ctx.session.send_tool_list_changed()
    return "changed"


@server.resource("note://one")
def note() -> str:
    return "a note"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
