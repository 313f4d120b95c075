"""The task worker of version 0.1.0's manual, with a refund in place of its mail."""

from partywall import Agent, AlreadyEnded, Task, Worker

worker = Worker(Agent(), concurrency=8)


def refund(task: Task, idempotency_key: str) -> None:
    print(task.input["cents"], idempotency_key)
    if task.attempt <= task.input["failures"]:
        raise ConnectionError


@worker.task("work")
def send_refund(task: Task) -> dict[str, bool]:
    try:
        with task.step("refund", key="refund", input=task.input) as step:
            refund(task, idempotency_key=step.id)
    except AlreadyEnded as ended:  # an earlier attempt got this far
        return {"sent": ended.outcome == "succeeded"}
    return {"sent": True}


worker.run()
