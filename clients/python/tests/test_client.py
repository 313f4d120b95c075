"""The blocking client against real agents."""

import json
import os
import sys
import threading
import uuid
from contextlib import suppress
from urllib.parse import quote

import pytest
from partywall import (
    Agent,
    AgentError,
    AlreadyEnded,
    AsyncAgent,
    AwaitingApproval,
    Event,
    Parked,
    Paused,
    Rejected,
    Task,
    Worker,
)
from planes import (
    PATIENCE,
    agent,
    control,
    ended,
    eventually,
    offline,
    pending,
    running,
    stored,
    submit,
)


def test_events_keep_their_order_and_a_key_drops_a_repeat(flow):
    first = agent.emit("a", flow, {"name": "Zoë"}, key=f"ключ {flow}")
    assert agent.emit("a", flow, {"name": "Zoë"}, key=f"ключ {flow}") == first
    rest = agent.emit_many(Event("b", flow, number) for number in range(3))
    events = stored(flow)
    assert [event["event_id"] for event in events] == [first, *rest]
    assert [event["data"] for event in events] == [{"name": "Zoë"}, 0, 1, 2]
    with pytest.raises(AgentError, match="only the gate"):
        agent.emit("step.succeeded", flow)


def test_a_step_reports_how_its_block_ended(flow):
    with agent.step("send", flow, key=flow) as step:
        step.detail = {"sent": 1}
    with pytest.raises(KeyError), agent.step("send", flow):
        raise KeyError("a secret")
    with agent.step("send", flow) as step:
        step.detail = object()
    with pytest.raises(AlreadyEnded) as again, agent.step("send", flow, key=flow):
        pytest.fail("it ran twice")
    assert again.value.outcome == "succeeded"
    with pytest.raises(Rejected), agent.step("forbidden", flow):
        pytest.fail("it ran against policy")
    events = stored(flow)
    endings = ["succeeded", "failed", "succeeded", "rejected"]
    assert [event["type"] for event in events] == [f"step.{it}" for it in endings]
    details = [event["data"]["detail"] for event in events[:2]]
    assert details == [{"sent": 1}, {"error": "KeyError"}]


def test_an_interrupted_block_is_not_called_a_failure(flow):
    with pytest.raises(KeyboardInterrupt), agent.step("send", flow, timeout_seconds=1):
        raise KeyboardInterrupt
    assert [it["type"] for it in eventually(lambda: stored(flow))] == ["step.unknown"]


def test_a_step_resumes_after_its_approval(flow):
    with (
        pytest.raises(AwaitingApproval) as awaiting,
        agent.step("large", flow, key=flow, wait=0),
    ):
        pytest.fail("it ran unapproved")
    control(f"/v1/approvals/{awaiting.value.approval_id}/approve", {})
    with agent.step("large", flow, key=flow) as step:
        assert step.id == awaiting.value.step_id


def test_an_outage_pauses_steps_and_holds_events(flow):
    with pytest.raises(Paused), offline.step("send", flow, wait=0.2):
        pytest.fail("it ran without a decision")
    offline.emit("a", flow)
    assert (offline.status().connected, offline.status().held) == (False, 1)


def test_a_wrong_token_is_not_taken_for_an_outage():
    with pytest.raises(AgentError, match="local token") as refused:
        Agent(token="wrong").status()
    assert not isinstance(refused.value, Paused)


def test_a_retried_task_does_not_repeat_a_finished_step():
    worker, acted = Worker(agent), []

    @worker.task("twice")
    def twice(task):
        try:
            with task.step("send", key="send"):
                acted.append(task.attempt)
        except AlreadyEnded:
            return {"doubled": task.input * 2}
        raise RuntimeError("after the step")

    worker.task("odd")(lambda task: {1, 2})
    worker.task("huge")(lambda task: "x" * 300_000)
    worker.task("exit")(lambda task: sys.exit(1))
    graph = submit(
        {"key": "exit", "action": "exit", "max_attempts": 1},
        {"key": "twice", "action": "twice", "input": 21, "backoff_seconds": 0},
        {"key": "odd", "action": "odd", "max_attempts": 1},
        {"key": "huge", "action": "huge", "max_attempts": 1},
    )
    with running(worker):
        tasks = ended(graph)
    assert (acted, tasks["twice"]["output"]) == ([1], {"doubled": 42})
    assert "not JSON serializable" in tasks["odd"]["error"]
    assert "must be at most" in tasks["huge"]["error"]
    assert tasks["exit"]["error"] == "SystemExit: 1"


def test_a_number_too_long_for_python_reaches_its_handler():
    worker, seen = Worker(agent), []
    worker.task("long")(lambda task: seen.append(str(task.input)))
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    submit({"key": "long", "action": "long", "input": 10**5000 - 1})
    sys.set_int_max_str_digits(limit)
    with running(worker):
        assert eventually(lambda: seen) == ["9" * 5000]


def test_a_key_that_cannot_be_sent_does_not_spoil_the_next_call(flow):
    with pytest.raises(ValueError, match="header"):
        agent.emit("a", flow, key="order\n")
    agent.emit("b", flow)
    assert [event["type"] for event in stored(flow)] == ["b"]


def test_a_handler_learns_that_its_graph_was_cancelled():
    worker, seen = Worker(agent, lease_seconds=3), []

    @worker.task("slow")
    def slow(task):
        control(f"/v1/task-graphs/{task.graph_id}/cancel", {})
        lost = task.lost.wait(PATIENCE)
        try:
            with task.step("send"):
                seen.append("acted")
        except Rejected:
            seen.append(lost)

    submit({"key": "slow", "action": "slow"})
    with running(worker):
        assert eventually(lambda: seen) == [True]


def test_a_result_is_recorded_and_a_step_without_a_key_is_done_once():
    worker, calls, results = Worker(agent), [], []

    @worker.task("pay")
    def pay(task):
        def bank(step):
            calls.append(step.id)
            if len(calls) == 1:
                raise ConnectionError
            return {"receipt": (len(calls), 10**30)}

        results.append(task.run("send", bank, input={"cents": 5}))
        results.append(task.run("send", lambda step: calls.append("mail")))
        if task.attempt == 2:
            raise RuntimeError("after the steps")

    graph = submit({"key": "pay", "action": "pay", "backoff_seconds": 0})
    with running(worker):
        assert ended(graph)["pay"]["state"] == "succeeded"
    assert calls == [calls[0], calls[0], "mail"]
    assert results == [{"receipt": [2, 10**30]}, None] * 2


def test_a_result_that_cannot_be_kept_does_not_repeat_its_step(flow):
    assert agent.run("send", flow, lambda step: [1], key=flow) == [1]
    assert agent.run("send", flow, lambda step: pytest.fail("twice"), key=flow) == [1]
    deep = json.loads("[" * 70 + "]" * 70)
    for number, result in enumerate([object(), "x" * 300_000, deep]):
        key = f"{flow}/{number}"
        with pytest.raises(ValueError, match="succeeded, but"):
            agent.run("send", flow, lambda step, result=result: result, key=key)
        with pytest.raises(AlreadyEnded):
            agent.run("send", flow, lambda step: pytest.fail("twice"), key=key)


def test_a_retry_supplies_a_result_that_was_not_recorded():
    worker, calls = Worker(agent), []

    @worker.task("receipt")
    def receipt(task):
        kept = task.run("send", lambda step: "kept", key="kept")
        return [kept, task.run("send", lambda step: calls.append(step.id) or object())]

    task = {"key": "it", "action": "receipt", "max_attempts": 2, "backoff_seconds": 0}
    graph = submit(task)
    with running(worker):
        stopped = ended(graph)["it"]
        assert f"retry the task with one for {calls[0]}" in stopped["error"]
        steps = control(f"/v1/tasks/{stopped['id']}/steps")["items"]
        done = [{"step_id": it["id"], "result": "given"} for it in steps]
        control(f"/v1/tasks/{stopped['id']}/retry", {"succeeded": done})
        assert ended(graph)["it"]["output"] == ["kept", "given"]
    assert len(calls) == 1


def test_a_function_that_yields_is_no_success(flow):
    def send(step):
        yield

    with pytest.raises(TypeError, match="has not run"):
        agent.run("send", flow, send, key=flow)
    assert [event["type"] for event in stored(flow)] == ["step.failed"]


def test_approvals_hold_no_thread_and_wake_in_another_worker():
    done = []

    def handler(task):
        task.run("send", lambda step: done.append(f"before {task.key}"))
        # Not even this keeps a task from being parked.
        with suppress(BaseException):
            task.run("large", lambda step: done.append(f"large {task.key}"))

    first, second = Worker(agent, concurrency=1), Worker(agent)
    for worker in (first, second):
        worker.task("approve")(handler)
    graph = submit(
        *({"key": it, "action": "approve", "max_attempts": 1} for it in "abc")
    )
    with running(first):
        eventually(lambda: len(pending(graph)) == 3)
    for approval, verb in zip(
        pending(graph), ["approve", "deny", "approve"], strict=True
    ):
        control(f"/v1/approvals/{approval['id']}/{verb}", {}, "APPROVER")
    with running(second):
        tasks = ended(graph)
    paid = [key for key, task in tasks.items() if task["state"] == "succeeded"]
    assert len(paid) == 2
    assert sorted(done) == [f"before {it}" for it in "abc"] + [
        f"large {it}" for it in paid
    ]


def test_a_worker_that_stops_does_not_wait_for_the_link():
    lease = {"task_id": str(uuid.uuid4()), "lease_id": str(uuid.uuid4())}
    task = Task(lease["task_id"], "graph", "key", "action", None, 1, lease, offline)
    threading.Timer(0.1, task._stopping.set).start()
    with pytest.raises(Parked):
        task.run("send", lambda step: pytest.fail("it ran without a decision"))


def test_secrets_stay_out_of_a_tasks_error_and_the_log(monkeypatch, caplog):
    monkeypatch.setenv("BANK_API_KEY", "sk/live 42")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:hun%40ter2@db/shop")
    worker = Worker(agent)

    @worker.task("leak")
    def leak(task):
        key = os.environ["BANK_API_KEY"]
        raise OSError(
            f"{task.input} {quote(key, safe='')} {key}".ljust(985, ".") + key * 9
        )

    said = "amqp://u:p4ss@mq hun@ter2 /v1?id=7&access_token=t0k"
    graph = submit({"key": "leak", "action": "leak", "input": said, "max_attempts": 1})
    with running(worker):
        error = ended(graph)["leak"]["error"]
    assert error.startswith(
        "OSError: amqp://***@mq *** /v1?id=7&access_token=*** *** ***."
    )
    assert "OSError" in caplog.text
    for secret in ("sk/", "sk%", "p4ss", "ter2", "t0k"):
        assert secret not in error + caplog.text


def test_a_secret_is_masked_where_json_has_escaped_it(monkeypatch):
    secret = 'ti"gér'
    monkeypatch.setenv("BANK_PASSWORD", secret)
    worker = Worker(agent)

    @worker.task("quote")
    def quoted(task):
        raise OSError(f"{json.dumps(secret)} {json.dumps(secret, ensure_ascii=False)}")

    graph = submit({"key": "quote", "action": "quote", "max_attempts": 1})
    with running(worker):
        assert ended(graph)["quote"]["error"] == 'OSError: "***" "***"'


def test_a_handler_that_has_run_a_block_waits_in_place_without_a_slot():
    worker, done, rejected = Worker(agent, concurrency=1), [], []

    @worker.task("blocks")
    def blocks(task):
        with task.step("send"):
            done.append(f"before {task.key}")
        try:
            with task.step("large", input={"key": task.key}):
                done.append(f"large {task.key}")
        except Rejected as denial:
            rejected.append(str(denial))

    graph = submit(
        *({"key": it, "action": "blocks", "max_attempts": 1} for it in "abc")
    )
    with running(worker):
        eventually(lambda: len(pending(graph)) == 3)
        asked = {it["input"]["key"]: it["id"] for it in pending(graph)}
        for key, verb in [("a", "approve"), ("b", "deny")]:
            control(f"/v1/approvals/{asked[key]}/{verb}", {}, "APPROVER")
        eventually(lambda: rejected and "large a" in done)
    tasks = control(f"/v1/task-graphs/{graph}")["tasks"]
    assert [it["state"] for it in tasks] == ["succeeded", "failed", "parked"]
    assert sorted(done) == ["before a", "before b", "before c", "large a"]
    assert "denied" in rejected[0]


def test_spawned_tasks_come_once_and_large_results_are_fetched():
    worker = Worker(agent)
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

    @worker.task("fan.split")
    def split(task):
        for number in range(task.graph_input):
            task.spawn(f"part/{number}", "fan.part", number)
        if task.attempt == 1:
            raise RuntimeError("after spawning")

    @worker.task("fan.part")
    def part(task):
        return str(task.input) * 200_000

    @worker.task("fan.join")
    def join(task):
        task.emit("fan.joined")
        return {key: text and text[0] for key, text in task.results.items()}

    tasks = [
        {"key": "split", "action": "fan.split", "backoff_seconds": 0},
        {"key": "join", "action": "fan.join", "needs": ["split"]},
    ]
    graph = agent.submit({"name": "fan", "input": 6, "tasks": tasks}, traceparent=trace)
    with running(worker):
        eventually(lambda: agent.graph(graph)["state"] == "succeeded")
    output = agent.task(agent.graph(graph)["tasks"][1]["id"])["output"]
    assert output == {"split": None, **{f"part/{n}": str(n) for n in range(6)}}
    assert [event["traceparent"] for event in stored(graph)] == [trace]


def test_a_spawn_inside_a_step_is_refused_and_a_submission_inherits_its_trace():
    worker = Worker(agent)
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203332-01"

    @worker.task("nested")
    def nested(task):
        with pytest.raises(RuntimeError, match="after the step"):
            task.run("list", lambda _: task.spawn("child", "never"))
        return agent.submit({"name": "n", "tasks": [{"key": "k", "action": "never"}]})

    tasks = [{"key": "k", "action": "nested"}]
    graph = agent.submit({"name": "nested", "tasks": tasks}, traceparent=trace)
    with running(worker):
        assert agent.graph(ended(graph)["k"]["output"])["traceparent"] == trace


def test_a_steps_own_stop_iteration_stays_what_it_is(flow):
    with pytest.raises(StopIteration):
        agent.run("send", flow, lambda step: next(iter([])), key=flow)
    assert stored(flow)[0]["data"]["detail"] == {"error": "StopIteration"}


def test_async_code_is_sent_to_the_async_classes(flow):
    async def send(_):
        pytest.fail("nothing awaits it")

    with pytest.raises(TypeError, match="has not run. Use `AsyncAgent`"):
        agent.run("send", flow, send, key=flow)
    with pytest.raises(TypeError, match="AsyncWorker"):
        Worker(agent).task("send")(send)
    with pytest.raises(TypeError, match="takes an `Agent`"):
        Worker(AsyncAgent())
