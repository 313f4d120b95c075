"""A LangGraph agent with a scripted model, which one process starts and the next resumes.

shop.py blocking|async THREAD [CALLS]

It prints the interrupts and the tool messages as JSON. The file `acted` has each effect.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from partywall.langgraph import current_step, gate_tools


def note(what):
    with Path("acted").open("a") as acted:
        acted.write(f"{what}\n")
    return f"{what} as {current_step().id}"


@tool
def refund(cents: int) -> str:
    """Pays a customer back."""
    return note(f"refund {cents}")


@tool
def forbidden() -> str:
    """No policy allows it."""
    return note("forbidden")


@tool("mail")
def blocking_mail(to: str) -> str:
    """Is still at work when the calls beside it are paused."""
    time.sleep(0.5)
    return note(f"mail {to}")


@tool("mail")
async def async_mail(to: str) -> str:
    """Is still at work when the calls beside it are paused."""
    await asyncio.sleep(0.5)
    return note(f"mail {to}")


def build(tools, checkpointer):
    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "tools")
    return graph.compile(checkpointer=checkpointer)


def asking(*calls):
    """A state in which the model has just asked for these calls, all at once."""
    calls = [
        {"name": name, "args": args, "id": f"call_{number}"}
        for number, (name, args) in enumerate(calls)
    ]
    return {"messages": [AIMessage("", tool_calls=calls)]}


def shown(state):
    messages = [it for it in state["messages"] if isinstance(it, ToolMessage)]
    return {
        "interrupts": [it.value for it in state.get("__interrupt__", [])],
        "messages": [[it.status, it.content] for it in messages],
    }


async def run_async(start, config):
    tools = gate_tools([refund, forbidden, async_mail], name="shop")
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        return await build(tools, saver).ainvoke(start, config)


def run_blocking(start, config):
    tools = gate_tools([refund, forbidden, blocking_mail], name="shop")
    with SqliteSaver.from_conn_string("checkpoints.db") as saver:
        return build(tools, saver).invoke(start, config)


def main(style, thread, calls=None):
    start = calls and asking(*json.loads(calls))
    config = {"configurable": {"thread_id": thread}}
    if style == "async":
        print(json.dumps(shown(asyncio.run(run_async(start, config)))))
    else:
        print(json.dumps(shown(run_blocking(start, config))))


if __name__ == "__main__":
    main(*sys.argv[1:])
