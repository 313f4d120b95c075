"""A LangGraph refund that pauses in an outage, and resumes where it stopped.

    pip install ./clients/python langgraph langgraph-checkpoint-sqlite
    python langgraph_refund.py order-17

It exits with 3 when it is paused: run it again, or pass --wait. A line in ledger.txt
stands in for each side effect.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from partywall import Agent, Paused, Rejected, Step

agent = Agent()


class Refund(TypedDict, total=False):
    order: str
    cents: int


def look_up(state: Refund) -> Refund:
    """Read-only, so it goes on in an outage. The agent holds its event."""
    order, cents = state["order"], 4200
    agent.emit("order.read", order, {"cents": cents}, key=f"{order}/read")
    return {"cents": cents}


def act(action: str, state: Refund) -> Refund:
    """One side effect. LangGraph runs a resumed node from its top, so it has a key."""
    order, cents = state["order"], state["cents"]

    def write(step: Step) -> None:
        with Path("ledger.txt").open("a+") as ledger:
            ledger.seek(0)
            # A run that died after acting has left the step open, under the same id.
            if step.id not in ledger.read():
                print(action, order, cents, step.id, file=ledger)

    while True:
        try:
            key = f"{order}/{action}"
            agent.run(action, order, write, key=key, input={"cents": cents}, wait=0)
            return {}
        except Paused as paused:
            interrupt(f"{action}: {paused}")


def build(checkpointer: SqliteSaver) -> Any:
    graph = StateGraph(Refund)
    graph.add_node("look_up", look_up)
    graph.add_node("refund", lambda state: act("payment.refund", state))
    graph.add_node("notify", lambda state: act("mail.send", state))
    graph.add_edge(START, "look_up")
    graph.add_edge("look_up", "refund")
    graph.add_edge("refund", "notify")
    graph.add_edge("notify", END)
    return graph.compile(checkpointer=checkpointer)


def main() -> int:
    parser = argparse.ArgumentParser(description="Refund an order.")
    parser.add_argument("order")
    parser.add_argument("--wait", action="store_true", help="resume by itself")
    args = parser.parse_args()
    thread = {"configurable": {"thread_id": args.order}}
    with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
        graph = build(checkpointer)
        while True:
            paused = graph.get_state(thread).interrupts
            start: Any = Command(resume=True) if paused else {"order": args.order}
            try:
                pauses = graph.invoke(start, thread).get("__interrupt__")
            except Rejected as rejected:
                print(f"rejected: {rejected}")
                return 1
            if not pauses:
                print(f"refunded {args.order}")
                return 0
            print(f"paused at {pauses[0].value}", flush=True)
            if not args.wait:
                return 3
            time.sleep(2)


if __name__ == "__main__":
    sys.exit(main())
