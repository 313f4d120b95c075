"""Gates a LangGraph agent's tools. Only this module needs LangGraph."""

import asyncio
import hashlib
import itertools
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, Tool
from langchain_core.tools import tool as make_tool
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt
from pydantic import Field, ValidationError

from partywall import _tool_record
from partywall._agent import Agent, AsyncAgent, BaseAgent
from partywall._errors import AgentError, AlreadyEnded, Paused, Rejected
from partywall._json import Json, encode
from partywall._runtime import finish
from partywall._step import Step

__all__ = ["current_step", "gate_tools"]

_ONE_STRING = {
    "type": "object",
    "properties": {"tool_input": {"type": "string"}},
    "required": ["tool_input"],
}
_UNKNOWN = (
    "This call was cut off, and nobody knows whether it took effect. Do not simply call"
    " it again: check first, or tell the user."
)
_CHANGED = (
    "This call was asked for before, and its arguments now mean something else. It may"
    " have taken effect then. Do not simply call it again: check first, or tell the user."
)
_ENDINGS = {
    "succeeded": "This call has succeeded, but its answer was not kept. Do not repeat it.",
    "failed": "This call was made, and it failed. You may make a new call.",
}
_INTERRUPTED = {"interrupted": True}
_NO_ANSWER = object()

log = logging.getLogger("partywall")
_step: ContextVar[Step] = ContextVar("step")
#: The async calls that are under way, by the run of a node that made them.
_under_way: dict[tuple[Any, ...], set[asyncio.Event]] = {}


def gate_tools(
    tools: Iterable[BaseTool | Callable[..., Any]],
    *,
    name: str,
    agent: Agent | AsyncAgent | None = None,
    wait: float = 0,
    repeatable: Collection[str] = (),
    timeout_seconds: int | None = None,
) -> list[BaseTool]:
    """The same tools, where a call of the tool `T` is the step `name.T`.

    A model chooses these calls, so one needs an approval unless a policy names its tool.
    A call that is still paused after `wait` seconds interrupts the graph. `repeatable`
    names the tools that may run again when nobody knows how their last run ended.
    """
    given = [it if isinstance(it, BaseTool) else make_tool(it) for it in tools]
    if unknown := set(repeatable) - {tool.name for tool in given}:
        raise ValueError(f"`repeatable` names no tool with {sorted(unknown)}")
    link = (agent or Agent())._transport
    blocking = Agent(link.url, token=link.token, wait=wait)
    awaiting = AsyncAgent(link.url, token=link.token, wait=wait)
    return [
        _GatedTool(
            name=tool.name,
            description=tool.description,
            args_schema=_schema(tool),
            return_direct=tool.return_direct,
            response_format=tool.response_format,
            tags=tool.tags,
            metadata=tool.metadata,
            extras=tool.extras,
            tool=tool,
            action=f"{name}.{tool.name}",
            blocking=blocking,
            awaiting=awaiting,
            repeatable=tool.name in repeatable,
            timeout_seconds=timeout_seconds,
        )
        for tool in given
    ]


def current_step() -> Step:
    """Inside a gated tool, its step. Give `id` to other systems as an idempotency key."""
    try:
        return _step.get()
    except LookupError:
        raise RuntimeError("no gated tool is running here") from None


def _schema(tool: BaseTool) -> Any:
    if tool.args_schema is not None:
        return tool.args_schema
    return _ONE_STRING if isinstance(tool, Tool) else tool.get_input_schema()


class _GatedTool(BaseTool):
    tool: BaseTool
    action: str
    blocking: Agent = Field(exclude=True, repr=False)
    awaiting: AsyncAgent = Field(exclude=True, repr=False)
    repeatable: bool
    timeout_seconds: int | None

    @property
    def func(self) -> Any:
        """`ToolNode` reads its annotations, to learn what to inject."""
        return getattr(self.tool, "func", None) or getattr(self.tool, "coroutine", None)

    def invoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        call = _Call(self, input, config)
        if self.func is not None and getattr(self.tool, "func", self.func) is None:
            # Said before the gate is asked, so that nobody approves it in vain.
            raise NotImplementedError(f"{self.name} is async: use the graph's ainvoke")
        return finish(
            call.make(self.blocking, lambda: self.tool.invoke(input, config, **kwargs))
        )

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        call = _Call(self, input, config)
        node = (asyncio.get_running_loop(), call.thread, call.namespace)
        try:
            with _among_siblings(node):
                return await call.make(
                    self.awaiting, lambda: self.tool.ainvoke(input, config, **kwargs)
                )
        except Exception:
            # `ToolNode` would leave the other calls behind, to be cancelled halfway.
            while node in _under_way:
                await next(iter(_under_way[node])).wait()
            raise

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("call a gated tool with `invoke` or `ainvoke`")


@contextmanager
def _among_siblings(node: tuple[Any, ...]) -> Iterator[None]:
    ended, siblings = asyncio.Event(), _under_way.setdefault(node, set())
    siblings.add(ended)
    try:
        yield
    finally:
        siblings.remove(ended)
        if not siblings:
            del _under_way[node]
        ended.set()


class _Abandoned(BaseException):
    """Leaves a step without a report, so that it ends as unknown."""


class ToolError(Exception):
    """Reports a step as failed when its tool has answered with an error."""


class _Call:
    """One call that a model has asked for."""

    _has_begun = False
    _answer: Any = _NO_ANSWER

    def __init__(
        self, gated: _GatedTool, call: Any, config: RunnableConfig | None
    ) -> None:
        is_call = isinstance(call, dict) and call.get("type") == "tool_call"
        if not is_call or not call.get("id"):
            raise TypeError(
                "pass a gated tool the whole tool call: its id names the step"
            )
        settings = ensure_config(config).get("configurable", {})
        if settings.get("thread_id") is None:
            raise ValueError("a gated tool needs a checkpointer, and a `thread_id`")
        self._gated, self._call = gated, call
        self._on_behalf_of = settings.get("on_behalf_of")
        self.thread = str(settings["thread_id"])
        self.namespace = settings.get("checkpoint_ns", "")

    async def make(self, agent: BaseAgent, invoke: Callable[[], Any]) -> Any:
        try:
            arguments = _tool_record.arguments(self._gated.tool, self._call)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()
            )
            return self._error(f"Not run. Correct the arguments: {'; '.join(faults)}")
        request = {
            "action": self._gated.action,
            "correlation_id": self.thread,
            "input": arguments,
            "tool": True,
            "on_behalf_of": self._on_behalf_of,
            "timeout_seconds": self._gated.timeout_seconds,
        }
        # Not the checkpoint's id, which changes when a paused thread's state is edited.
        written = _tool_record.as_written(self._gated.tool, self._call)
        name = [self.thread, self._call["id"], self._gated.action, written]
        try:
            encode(arguments)
            key = f"langgraph/{hashlib.sha256(encode(name)).hexdigest()}"
        except ValueError as error:
            return self._error(f"Not run. Correct the arguments: {error}")
        # A tool that calls `interrupt` itself starts over on each resume, as a new step.
        for turn in itertools.count():
            try:
                async with agent._gate(request, f"{key}/{turn}", None) as step:
                    await self._act(step, lambda: agent._runtime.resolve(invoke()))
            except _Abandoned:
                return self._error(_UNKNOWN)
            except ToolError:
                pass
            except (AgentError, ValueError) as error:
                if self._answer is not _NO_ANSWER:
                    # The model needs the answer, although a replay will not have it.
                    log.warning("%s was not recorded: %s", request["action"], error)
                elif self._has_begun or not isinstance(error, AgentError):
                    raise
                elif error.problem.get("result") == _INTERRUPTED:
                    continue
                else:
                    return self._answer_without_running(error)
            if isinstance(self._answer, GraphInterrupt):
                raise self._answer
            return self._answer

    async def _act(self, step: Step, invoke: Callable[[], Awaitable[Any]]) -> None:
        if step.resumed and not self._gated.repeatable:
            raise _Abandoned
        self._has_begun, token = True, _step.set(step)
        try:
            self._answer = await invoke()
        except GraphInterrupt as interrupt:
            self._answer = interrupt
            step.detail = step.result = _INTERRUPTED
            return
        finally:
            _step.reset(token)
        if isinstance(self._answer, ToolMessage) and self._answer.status == "error":
            raise ToolError
        with suppress(TypeError, ValueError):
            step.result = _tool_record.record(self._answer)

    def _answer_without_running(self, refusal: AgentError) -> Any:
        if isinstance(refusal, Paused):
            raise self._interrupt(refusal) from None
        if isinstance(refusal, Rejected):
            return self._error(
                f"Not run: this call was refused ({refusal}). Do not repeat it, and do"
                " not try to do the same in another way. Tell the user."
            )
        if isinstance(refusal, AlreadyEnded):
            if refusal.result is not None:
                return _tool_record.replay(refusal.result)
            text = _ENDINGS.get(refusal.outcome or "", _UNKNOWN)
            return self._message(text, is_error=refusal.outcome != "succeeded")
        if refusal.problem.get("type") == "urn:partywall:problem:conflict":
            return self._error(_CHANGED)
        if refusal.problem.get("status") in (413, 422):
            return self._error(f"Not run: the gate cannot take this call ({refusal}).")
        raise refusal

    def _interrupt(self, paused: Paused) -> GraphInterrupt:
        value: Json = {
            "action": self._gated.action,
            "tool_call_id": self._call["id"],
            "reason": str(paused),
            "approval_id": paused.problem.get("approval_id"),
        }
        # Not `interrupt`, which would use up the answers meant for the node's other
        # interrupts. The gate needs none: it asks again.
        return GraphInterrupt([Interrupt.from_ns(value, self.namespace)])

    def _error(self, text: str) -> ToolMessage:
        return self._message(text, is_error=True)

    def _message(self, text: str, *, is_error: bool) -> ToolMessage:
        return ToolMessage(
            text,
            name=self._gated.name,
            tool_call_id=self._call["id"],
            status="error" if is_error else "success",
        )
