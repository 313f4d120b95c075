"""Posts the link of each approval that is requested to a chat's incoming webhook."""

import html
import json
import os
from urllib.request import Request, urlopen

from partywall import Agent, Task, Worker

WEBHOOK = os.environ["CHAT_WEBHOOK_URL"]

worker = Worker(Agent())


def post(text: str) -> None:
    body = json.dumps({"text": text}).encode()
    request = Request(WEBHOOK, body, {"Content-Type": "application/json"})
    urlopen(request, timeout=30).close()


@worker.task("approvers.tell")
def tell(task: Task) -> None:
    if task.trigger is None:
        raise ValueError("only a trigger on `approval.requested` submits this task")
    approval = task.trigger["event"]["data"]
    # A workload chose the action's name, and a chat reads `<…>` as a link or a mention.
    action = html.escape(approval["action"], quote=False)
    text = f"A step needs approval: {action} {approval['url']}"
    task.run("chat.post", lambda _: post(text), repeatable=True)


if __name__ == "__main__":
    worker.run()
