"""Pays an order in parts, at the bank that BANK_URL names."""

import json
import os
import random
from urllib.request import ProxyHandler, build_opener

from partywall import Agent, Step, Task, Worker

worker = Worker(Agent(), concurrency=2, lease_seconds=2)
bank = build_opener(ProxyHandler({}))


@worker.task("order")
def order(task: Task) -> list[str]:
    receipts = []
    for number, part in enumerate(task.input["parts"]):

        def pay(step: Step, number: int = number) -> str:
            payment = {"key": step.id, "order": task.input["order"], "part": number}
            with bank.open(
                os.environ["BANK_URL"], json.dumps(payment).encode()
            ) as reply:
                return str(reply.read().decode())

        receipt = task.run(
            part["action"],
            pay,
            key=str(number) if part["keyed"] else None,
            input={"cents": part["cents"]},
            repeatable=part["repeatable"],
        )
        receipts.append(receipt)
        if random.random() < 0.1:
            raise RuntimeError("after the step")
    return receipts


worker.run()
