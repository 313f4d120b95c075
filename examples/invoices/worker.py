"""Fetches invoices, handles each, refunds what was overpaid, and sums it up."""

import json
import os
from pathlib import Path
from typing import Any

from partywall import Agent, Task, Worker

# A folder stands in for the billing system.
BILLING = Path(os.environ.get("BILLING", "."))

worker = Worker(Agent(), concurrency=8, lease_seconds=10)


def receipt(invoice: object) -> Path:
    return BILLING / "refunds" / f"{invoice}.json"


def pay_back(refund: dict[str, Any]) -> None:
    """The invoice is the idempotency key, so no attempt or later run pays it twice."""
    (BILLING / "refunds").mkdir(exist_ok=True)
    receipt(refund["invoice"]).write_text(json.dumps(refund))


@worker.task("invoices.fetch")
def fetch(task: Task) -> None:
    for invoice in json.loads((BILLING / "invoices.json").read_bytes()):
        if receipt(invoice["id"]).exists():
            continue
        task.spawn(
            f"invoice/{invoice['id']}",
            "invoice.handle",
            invoice,
            concurrency_key="billing",
            concurrency_limit=4,
        )


@worker.task("invoice.handle")
def handle(task: Task) -> int:
    cents = max(task.input["paid_cents"] - task.input["due_cents"], 0)
    if cents:
        refund = {"invoice": task.input["id"], "cents": cents}
        task.run("refund", lambda _: pay_back(refund), input=refund, repeatable=True)
    return int(cents)


@worker.task("invoices.summarise")
def summarise(task: Task) -> dict[str, int]:
    refunds = [cents for key, cents in task.results.items() if key != "fetch"]
    summary = {"invoices": len(refunds), "refunded_cents": sum(refunds)}
    task.emit("invoices.settled", summary, key="summary")
    return summary


if __name__ == "__main__":
    worker.run()
