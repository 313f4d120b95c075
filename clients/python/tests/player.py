"""Plays the scripts of clients/scenarios.json, as clients/scenarios.md says.

player.py blocking|async call SCRIPT
player.py blocking|async worker SETTINGS
"""

import asyncio
import json
import math
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from partywall import Agent, AgentError, AlreadyEnded, AsyncAgent, AsyncWorker, Worker

FLOW = os.environ["FLOW"]


def due(script, task):
    return [it for it in script if "attempt" not in it or it["attempt"] == task.attempt]


def options(line, *names):
    return {name: line[name] for name in names if name in line}


def name_of(error):
    if isinstance(error, AlreadyEnded):
        return f"AlreadyEnded: {error.outcome or 'unknown'}"
    if isinstance(error, (KeyboardInterrupt, asyncio.CancelledError)):
        return "cancelled"
    return type(error).__name__ if isinstance(error, AgentError) else "another error"


def note(line, step):
    with Path("acted").open("a") as acted:
        acted.write(f"{line['run']} {step.id}\n")


def returned(line):
    return math.nan if line.get("returns") == "NaN" else line.get("returns")


def shortened(results):
    return {
        key: [len(it) if isinstance(it, str) and len(it) > 99 else it for it in output]
        for key, output in results.items()
    }


def start_step(line, agent, task, act):
    both = options(line, "key", "input", "timeout_seconds")
    if task:
        return task.run(line["run"], act, **both, **options(line, "repeatable"))
    return agent.run(line["run"], FLOW, act, **both, **options(line, "wait"))


def start_event(line, agent, task):
    if task:
        return task.emit(line["emit"], **options(line, "key"))
    return agent.emit(line["emit"], FLOW, **options(line, "key"))


def at_once(line, task):
    """The lines that wait for nothing."""
    if "raise" in line:
        raise RuntimeError(line["raise"])
    if "spawn" in line:
        return task.spawn(line["spawn"], FLOW, **options(line, "input", "needs"))
    if "give" in line:
        return line["give"] * line["times"]
    assert line["show"]
    return {"attempt": task.attempt, "graph_input": task.graph_input}


class Blocking:
    def __init__(self, agent, task=None):
        self.agent, self.task = agent, task

    def play(self, script):
        given = []
        for line in due(script, self.task):
            try:
                given.append(self.line(line))
            except BaseException as error:
                if not line.get("catch"):
                    raise
                given.append(name_of(error))
        return given

    def line(self, line):
        agent, task = self.agent, self.task

        def act(step):
            note(line, step)
            self.play(line.get("does", []))
            return returned(line)

        if "run" in line:
            return start_step(line, agent, task, act)
        if "together" in line:
            with ThreadPoolExecutor() as pool:
                return list(pool.map(self.play, line["together"]))
        if "results" in line:
            return shortened(task.results)
        if "submit" in line:
            graph = agent.submit(line["submit"], **options(line, "key", "wait"))
            tasks = agent.graph(graph)["tasks"]
            return {it["key"]: agent.task(it["id"])["state"] for it in tasks}
        if "cancel" in line:
            raise KeyboardInterrupt
        if "emit" in line:
            start_event(line, agent, task)
        elif line.get("await") == "lost":
            task.lost.wait()
        elif "await" in line:
            while not Path(line["await"]).exists():
                time.sleep(0.02)
        else:
            return at_once(line, task)
        return None


class Async:
    def __init__(self, agent, task=None):
        self.agent, self.task = agent, task

    async def play(self, script):
        given = []
        for line in due(script, self.task):
            try:
                given.append(await self.line(line))
            except BaseException as error:
                if not line.get("catch"):
                    raise
                given.append(name_of(error))
        return given

    async def line(self, line):
        agent, task = self.agent, self.task

        async def act(step):
            note(line, step)
            await self.play(line.get("does", []))
            return returned(line)

        if "run" in line:
            # As a task of its own, which `cancel` can stop.
            return await asyncio.create_task(start_step(line, agent, task, act))
        if "together" in line:
            plays = [asyncio.create_task(self.play(it)) for it in line["together"]]
            try:
                return await asyncio.gather(*plays)
            finally:
                # As a `TaskGroup` does, which Python 3.10 lacks.
                for play in plays:
                    play.cancel()
        if "results" in line:
            return shortened(await task.results())
        if "submit" in line:
            graph = await agent.submit(line["submit"], **options(line, "key", "wait"))
            tasks = (await agent.graph(graph))["tasks"]
            return {it["key"]: (await agent.task(it["id"]))["state"] for it in tasks}
        if "cancel" in line:
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        elif "emit" in line:
            await start_event(line, agent, task)
        elif line.get("await") == "lost":
            await task.lost.wait()
        elif "await" in line:
            while not os.access(line["await"], os.F_OK):
                await asyncio.sleep(0.02)
        else:
            return at_once(line, task)
        return None


def main(style, command, argument):
    agent, worker_type, player, finish = {
        "blocking": (Agent(), Worker, Blocking, lambda it: it),
        "async": (AsyncAgent(), AsyncWorker, Async, asyncio.run),
    }[style]
    if command == "call":
        print(json.dumps(finish(player(agent).play(json.loads(argument)))))
        return
    worker = worker_type(agent, **json.loads(argument))
    worker.task(FLOW)(lambda task: player(agent, task).play(task.input))
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    finish(worker.run())


if __name__ == "__main__":
    main(*sys.argv[1:])
