"""`gate_tools` in real LangGraph."""

import asyncio
import json
import subprocess
import sys
import uuid
from datetime import date
from pathlib import Path
from typing import Annotated
from urllib.error import HTTPError

import pytest
import shop
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, interrupt
from partywall.langgraph import gate_tools
from planes import agent, control, offline, pending, stored
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, SecretStr
from shop import asking, build, shown

LARGE = ("refund", {"cents": 900_000})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("acted").touch()


@pytest.fixture
def thread(flow):
    return {"configurable": {"thread_id": flow}}


def acted():
    return sorted(Path("acted").read_text().splitlines())


def gated(*tools, saver=None, **settings):
    tools = gate_tools([*tools, shop.refund], name="shop", **settings)
    return build(tools, saver or InMemorySaver())


def decide(flow, verb, cents=900_000):
    [asked] = [it for it in pending(flow) if it["input"]["cents"] == cents]
    control(f"/v1/approvals/{asked['id']}/{verb}", {}, "APPROVER")


def endings(flow):
    return [it["type"] for it in stored(flow) if it["type"].startswith("step.")]


@pytest.mark.parametrize("style", ["blocking", "async"])
def test_parallel_calls_run_once_across_a_restart(style, flow):
    calls = [
        LARGE,
        ("mail", {"to": "ada"}),
        ("refund", {"cents": 5}),
        ("refund", {"cents": 800_000}),
        ("forbidden", {}),
    ]
    command = [sys.executable, shop.__file__, style, flow]
    first = json.loads(subprocess.check_output([*command, json.dumps(calls)]))
    [paused] = first["interrupts"]
    assert paused["action"] == "shop.refund"
    assert paused["approval_id"] in [it["id"] for it in pending(flow)]
    assert (first["messages"], acted()) == ([], ["mail ada", "refund 5"])

    decide(flow, "approve")
    decide(flow, "deny", 800_000)
    last = json.loads(subprocess.check_output(command))
    assert (last["interrupts"], acted()) == (
        [],
        ["mail ada", "refund 5", "refund 900000"],
    )
    statuses, (_, mail, _, denied, refused) = zip(*last["messages"], strict=True)
    assert statuses == ("success",) * 3 + ("error",) * 2
    assert "approver denied" in denied and refused.startswith("Not run")
    mails = [it for it in stored(flow) if it["data"]["action"] == "shop.mail"]
    assert [f"mail ada as {it['data']['step_id']}" for it in mails] == [mail]


def test_an_outage_interrupts_and_no_answer_stands_in_for_an_approval(flow, thread):
    saver = InMemorySaver()
    state = gated(saver=saver, agent=offline).invoke(asking(LARGE), thread)
    assert shown(state)["interrupts"][0]["approval_id"] is None
    graph = gated(saver=saver, agent=agent)
    for resume in (None, Command(resume=True), Command(resume="approved")):
        assert shown(graph.invoke(resume, thread))["interrupts"][0]["approval_id"]
        assert graph.get_state(thread).interrupts
    assert (acted(), len(pending(flow))) == ([], 1)
    decide(flow, "approve")
    assert shown(graph.invoke(Command(resume=True), thread))["interrupts"] == []
    assert acted() == ["refund 900000"]


def test_a_tool_that_no_policy_names_needs_another_persons_approval(thread):
    graph = build(gate_tools([shop.refund], name="other"), InMemorySaver())
    thread["configurable"]["on_behalf_of"] = "approver"
    [paused] = shown(graph.invoke(asking(("refund", {"cents": 5})), thread))[
        "interrupts"
    ]
    approve = f"/v1/approvals/{paused['approval_id']}/approve"
    with pytest.raises(HTTPError, match="403"):
        control(approve, {}, "APPROVER")
    assert acted() == []
    control(approve, {})
    graph.invoke(None, thread)
    assert acted() == ["refund 5"]


def test_policy_sees_what_the_tool_gets_and_a_bad_call_is_no_step(flow, thread):
    class Order(BaseModel):
        cents: int
        due: date = date(2027, 1, 4)
        tags: set[str]
        nonce: uuid.UUID = Field(default_factory=uuid.uuid4)
        state: Annotated[dict, InjectedState]

    refund = StructuredTool.from_function(
        lambda **given: sorted(given),
        name="refund",
        description="Pays.",
        args_schema=Order,
    )
    graph = build(gate_tools([refund], name="shop"), InMemorySaver())
    calls = [("refund", {"cents": "900000", "tags": list("cab")}), ("refund", {})]
    graph.invoke(asking(*calls), thread)
    [asked] = pending(flow)
    assert asked["input"] == {
        "cents": 900_000,
        "due": "2027-01-04",
        "tags": list("abc"),
    }
    decide(flow, "approve")
    paid, bad = shown(graph.invoke(None, thread))["messages"]
    assert json.loads(paid[1]) == ["cents", "due", "nonce", "state", "tags"]
    assert bad[0] == "error" and "cents: Field required" in bad[1]
    assert endings(flow) == ["step.succeeded"]


def test_every_kind_of_tool_keeps_its_schema_and_its_answer(flow, thread):
    @tool
    def command(runtime: ToolRuntime) -> Command:
        """Updates the state."""
        message = ToolMessage(shop.note("command"), tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [message]})

    @tool(response_format="content_and_artifact")
    def report() -> tuple:
        """Has an artifact that is no JSON."""
        return shop.note("report"), {"on": date(2027, 1, 4), "pdf": b"\xff"}

    def plain(text: str) -> str:
        """Is not a tool yet."""
        return shop.note(text)

    class Own(BaseTool):
        name: str = "own"
        description: str = "Is a class."

        def _run(self, text: str) -> str:
            return shop.note(text)

    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    remote = StructuredTool(
        name="remote", description="…", args_schema=schema, func=plain
    )
    tools = [command, report, Own(), remote]
    for own, wrapped in zip(tools, gate_tools(tools, name="shop"), strict=True):
        assert convert_to_openai_tool(wrapped) == convert_to_openai_tool(own)

    graph = gated(*tools, plain, Tool("simple", plain, "Takes a string."))
    calls = [("command", {}), ("report", {}), ("simple", {"tool_input": "simple"})]
    calls += [(it, {"text": it}) for it in ("own", "remote", "plain")]
    graph.invoke(asking(*calls, LARGE), thread)
    decide(flow, "approve")
    answers = {it.name: it for it in graph.invoke(None, thread)["messages"][1:]}
    assert acted() == sorted([name for name, _ in calls] + ["refund 900000"])
    assert all(answers[name].content.startswith(f"{name} as") for name, _ in calls)
    assert answers["report"].artifact == {"on": date(2027, 1, 4), "pdf": b"\xff"}


def test_a_tool_that_failed_or_answered_too_much_is_not_run_again(flow, thread):
    @tool
    def fail() -> str:
        """Fails in a way that it handles itself."""
        raise ToolException(shop.note("fail"))

    @tool
    def dump() -> str:
        """Answers with more than is recorded."""
        return shop.note("dump") * 10_000

    fail.handle_tool_error = True
    graph = gated(fail, dump)
    graph.invoke(asking(("fail", {}), ("dump", {}), LARGE), thread)
    assert sorted(endings(flow)) == ["step.failed", "step.succeeded"]
    decide(flow, "approve")
    failed, dumped, _ = shown(graph.invoke(None, thread))["messages"]
    assert failed[0] == "error" and "it failed" in failed[1]
    assert dumped[0] == "success" and "not kept" in dumped[1]
    assert acted() == ["dump", "fail", "refund 900000"]
    other = {"configurable": {"thread_id": f"{flow}/2"}}
    [(_, whole)] = shown(graph.invoke(asking(("dump", {})), other))["messages"]
    assert len(whole) > 400_000


def test_a_tools_exception_passes_through_as_a_failure(flow, thread):
    def broken() -> str:
        """Raises."""
        raise ValueError("no route")

    with pytest.raises(ValueError, match="no route"):
        gated(broken).invoke(asking(("broken", {})), thread)
    assert endings(flow) == ["step.failed"]


@pytest.mark.parametrize(("repeatable", "runs"), [([], 1), (["pay"], 2)])
def test_a_tool_that_was_cut_off_runs_again_only_if_repeatable(
    repeatable, runs, thread
):
    ids = []

    async def pay() -> str:
        """Hangs the first time."""
        ids.append(shop.note("pay"))
        return await asyncio.sleep(60 if len(ids) == 1 else 0, "paid")

    async def main():
        graph = gated(pay, repeatable=repeatable)
        first = asyncio.create_task(graph.ainvoke(asking(("pay", {})), thread))
        while not ids:
            await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.wait([first])
        return await graph.ainvoke(None, thread)

    [(_, text)] = shown(asyncio.run(main()))["messages"]
    assert ids == [ids[0]] * runs
    assert ("paid" if repeatable else "nobody knows") in text


def test_a_tool_may_interrupt_the_graph_itself(thread):
    def confirm() -> str:
        """Asks the user."""
        return shop.note(interrupt("sure?"))

    graph = gated(confirm)
    assert shown(graph.invoke(asking(("confirm", {})), thread))["interrupts"] == [
        "sure?"
    ]
    assert shown(graph.invoke(Command(resume="yes"), thread))["interrupts"] == []
    assert acted() == ["yes"]


def test_a_call_that_cannot_be_named_is_not_made(thread):
    refund, mail = gate_tools([shop.refund, shop.async_mail], name="shop")
    [call] = asking(("refund", {"cents": 5}))["messages"][0].tool_calls
    with pytest.raises(TypeError, match="whole tool call"):
        refund.invoke(call["args"], thread)
    with pytest.raises(TypeError, match="invoke"):
        refund.run(call["args"])
    with pytest.raises(ValueError, match="thread_id"):
        refund.invoke(call)
    with pytest.raises(NotImplementedError, match="ainvoke"):
        mail.invoke(call, thread)
    with pytest.raises(ValueError, match="refnud"):
        gate_tools([shop.refund], name="shop", repeatable=["refnud"])
    assert acted() == []


def test_an_approver_sees_a_nested_models_own_values(flow, thread):
    class Payment(BaseModel):
        to: str = Field(exclude=True)
        cents: Annotated[int, PlainSerializer(lambda cents: cents // 100)]
        currency: str = "EUR"
        nonce: uuid.UUID = Field(default_factory=uuid.uuid4)

    @tool
    def pay(payment: Payment):
        """Pays."""

    graph = build(gate_tools([pay], name="other"), InMemorySaver())
    graph.invoke(asking(("pay", {"payment": {"to": "eve", "cents": 900}})), thread)
    [asked] = pending(flow)
    assert asked["input"] == {"payment": {"to": "eve", "cents": 900, "currency": "EUR"}}


def test_a_call_whose_validation_varies_does_not_run_again(flow, thread):
    @tool
    def mail(to: Annotated[str, AfterValidator(lambda to: f"{to}+{uuid.uuid4()}")]):
        """Mails."""
        return shop.note("mail")

    graph = gated(mail)
    graph.invoke(asking(("mail", {"to": "ada"}), LARGE), thread)
    decide(flow, "approve")
    [(status, text), _] = shown(graph.invoke(None, thread))["messages"]
    assert acted() == ["mail", "refund 900000"]
    assert status == "error" and "may have taken effect" in text


def test_calls_that_differ_only_in_a_secret_are_two_calls(thread):
    @tool
    def sign_in(password: SecretStr):
        """Signs in."""
        return shop.note(password.get_secret_value())

    graph = gated(sign_in)
    for password in "ab":
        graph.invoke(asking(("sign_in", {"password": password})), thread)
    assert acted() == ["a", "b"]


@pytest.mark.parametrize("args", [{"amount": "inf"}, {"amount": 1, "to": "\ud800"}])
def test_arguments_that_json_cannot_hold_are_the_models_to_correct(args, thread):
    @tool
    def pay(amount: float, to: str = ""):
        """Pays."""
        return shop.note("pay")

    state = gated(pay).invoke(asking(("pay", args)), thread)
    [(status, text)] = shown(state)["messages"]
    assert (status, acted()) == ("error", []) and text.startswith("Not run")
