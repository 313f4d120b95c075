"""What is particular to asyncio: cancellation, blocks, event loops and our own HTTP."""

import asyncio
import gc
from contextlib import asynccontextmanager

import pytest
from partywall import (
    AgentError,
    AlreadyEnded,
    AsyncAgent,
    AsyncWorker,
    Event,
    Paused,
)
from planes import PATIENCE, control, ended, eventually, pending, stored, submit

agent = AsyncAgent(wait=PATIENCE)


def types(flow):
    return [event["type"] for event in eventually(lambda: stored(flow))]


def never(step):
    pytest.fail("it must not run")


@asynccontextmanager
async def running(worker):
    working = asyncio.create_task(worker.run())
    try:
        yield working
    finally:
        working.cancel()
        await asyncio.wait([working])


@asynccontextmanager
async def answering(*replies):
    """A server that gives these bytes, one for each request, and its list of requests."""
    requests, left = [], list(replies)

    async def serve(reader, writer):
        requests.append(await reader.read(1 << 16))
        writer.write(left.pop(0))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        yield AsyncAgent(f"http://127.0.0.1:{port}/under/", wait=0), requests


@pytest.mark.filterwarnings("error")
def test_one_agent_serves_many_tasks_and_loops_and_leaves_nothing_open(flow):
    async def main():
        batches = ([Event("a", flow, number)] * 2 for number in range(40))
        return await asyncio.gather(*map(agent.emit_many, batches))

    ids = {id for _ in range(2) for pair in asyncio.run(main()) for id in pair}
    gc.collect()
    assert len(ids) == 160


def test_a_block_reports_how_it_ended(flow):
    async def main():
        async with agent.step("send", flow, key=flow) as step:
            step.result = 7
        with pytest.raises(AlreadyEnded) as again:
            async with agent.step("send", flow, key=flow):
                never(step)
        assert again.value.result == 7
        # A time limit inside the step is the step's own, and so is its error.
        with pytest.raises(asyncio.TimeoutError):
            async with agent.step("send", flow):
                await asyncio.wait_for(asyncio.Event().wait(), 0.01)

    asyncio.run(main())
    assert types(flow) == ["step.succeeded", "step.failed"]


def test_a_cancelled_step_is_unknown_although_its_clean_up_raises(flow):
    async def send(step):
        try:
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        finally:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        asyncio.run(agent.run("send", flow, send, key=flow, timeout_seconds=1))
    assert types(flow) == ["step.unknown"]


def test_a_cancellation_does_not_lose_an_outcome_that_is_known(flow):
    def send(step):
        asyncio.current_task().cancel()
        return "sent"

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(agent.run("send", flow, send, key=flow))
    assert asyncio.run(agent.run("send", flow, never, key=flow)) == "sent"


def test_a_cancelled_wait_leaves_the_approval_standing(flow):
    async def main():
        waiting = asyncio.create_task(agent.run("large", flow, never, key=flow))
        [asked] = await asyncio.to_thread(eventually, lambda: pending(flow))
        waiting.cancel()
        control(f"/v1/approvals/{asked['id']}/approve", {}, "APPROVER")
        return await agent.run("large", flow, lambda step: step.id, key=flow), asked

    id, asked = asyncio.run(main())
    assert id == asked["step_id"]


def test_a_cancelled_worker_gives_its_tasks_back_and_guesses_no_outcome(flow):
    # With no room left, it has no claim on its way that could take the tasks back.
    worker, begun = AsyncWorker(agent, concurrency=2), []

    async def hang(_):
        begun.append(True)
        await asyncio.Event().wait()

    @worker.task(flow)
    async def handle(task):
        if len(begun) < 2 and task.key == "between":
            await hang(None)
        elif task.key == "within":
            await task.run("send", hang)

    async def main():
        async with running(worker) as working:
            await asyncio.to_thread(eventually, lambda: len(begun) == 2)
        assert working.cancelled()
        async with running(worker):
            return await asyncio.to_thread(ended, graph)

    keys = ("between", "within")
    graph = submit(*({"key": it, "action": flow, "max_attempts": 1} for it in keys))
    tasks = asyncio.run(main())
    assert [tasks[key]["state"] for key in keys] == ["succeeded", "failed"]
    assert len(begun) == 2


def test_a_handler_that_has_run_a_block_waits_in_place_without_a_slot(flow):
    worker, done = AsyncWorker(agent, concurrency=1), []

    @worker.task(flow)
    async def blocks(task):
        async with task.step("send"):
            done.append("before")
        async with task.step("large"):
            done.append("large")

    async def main():
        async with running(worker):
            await asyncio.to_thread(eventually, lambda: len(pending(graph)) == 2)
            for asked in pending(graph):
                control(f"/v1/approvals/{asked['id']}/approve", {}, "APPROVER")
            return await asyncio.to_thread(ended, graph)

    graph = submit(*({"key": it, "action": flow, "max_attempts": 1} for it in "ab"))
    assert [it["state"] for it in asyncio.run(main()).values()] == ["succeeded"] * 2
    assert done == ["before", "before", "large", "large"]


def test_a_failed_handler_waits_for_the_step_that_gather_has_left_behind(flow):
    worker, calls = AsyncWorker(agent), []

    async def slow(step):
        calls.append(step.id)
        return await asyncio.sleep(0.3, "paid")

    @worker.task(flow)
    async def both(task):
        async def fail_once():
            while not calls:
                await asyncio.sleep(0.01)
            assert task.attempt > 1

        return await asyncio.gather(task.run("send", slow), fail_once())

    async def main():
        async with running(worker):
            return await asyncio.to_thread(ended, graph)

    graph = submit({"key": "t", "action": flow, "backoff_seconds": 0})
    assert (asyncio.run(main())["t"]["output"], len(calls)) == (["paid", None], 1)


@pytest.mark.parametrize(
    "reply",
    [
        b'HTTP/1.0 200 OK\r\n\r\n{"id": 1}',
        b'HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n3;x\r\n{"i\r\n6\r\nd": 1}\r\n0\r\nA: b\r\n\r\n',
    ],
)
def test_an_answer_may_be_framed_as_a_proxy_would(reply):
    async def main():
        async with answering(reply) as (other, requests):
            assert await other.graph("a b") == {"id": 1}
            assert requests[0].startswith(b"GET /under/v1/task-graphs/a%20b HTTP/1.1")

    asyncio.run(main())


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (b"SSH-2.0\r\n\r\n", Paused),
        (b'HTTP/1.1 201 Created\r\nContent-Length: 99\r\n\r\n{"step_id": "s"}', Paused),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", Paused),
        (b"HTTP/1.1 200 OK\r\n\r\n<html>", AgentError),
        (b"HTTP/1.1 200 OK\r\n\r\n{}", AgentError),
    ],
)
def test_a_broken_answer_lets_no_step_go_ahead(reply, kind):
    async def main():
        async with answering(reply, reply) as (other, _):
            await other.run("send", "flow", never, key="key")

    with pytest.raises(AgentError) as refused:
        asyncio.run(main())
    assert type(refused.value) is kind


def test_a_token_that_cannot_be_sent_is_not_shown():
    with pytest.raises(ValueError, match="header Authorization") as refused:
        asyncio.run(AsyncAgent(token="se\ncret").status())
    assert "cret" not in str(refused.value)


def test_two_steps_with_one_key_do_not_run_side_by_side(flow):
    worker, runs = AsyncWorker(agent), []

    async def send(step):
        runs.append(step.id)
        return await asyncio.sleep(0.2, "sent")

    @worker.task(flow)
    async def handle(task):
        both = (task.run("send", send, key="k") for _ in range(2))
        first, second = await asyncio.gather(*both, return_exceptions=True)
        return [first, str(second), await task.run("send", never, key="k")]

    async def main():
        async with running(worker):
            return await asyncio.to_thread(ended, submit({"key": "t", "action": flow}))

    refusal = "another step with this key is still under way"
    assert asyncio.run(main())["t"]["output"] == ["sent", refusal, "sent"]
    assert len(runs) == 1
