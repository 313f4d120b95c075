"""What the agent says when it does not say yes."""

from typing import Any


class AgentError(Exception):
    """The agent refused a call. `problem` is its answer, if it gave one."""

    def __init__(self, message: str, problem: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.problem = problem or {}

    @property
    def step_id(self) -> str | None:
        return self.problem.get("step_id")


class Paused(AgentError):
    """The link or the agent is down, or the buffer is full. Call again later."""


class AwaitingApproval(Paused):
    """A person has yet to approve the step. Call again with the same key."""

    @property
    def approval_id(self) -> str | None:
        return self.problem.get("approval_id")


class Rejected(AgentError):
    """The step must not be done."""


class AlreadyEnded(AgentError):
    """A step with this key went ahead before, and must not be done again."""

    @property
    def outcome(self) -> str | None:
        """`succeeded`, `failed`, or None if nobody knows."""
        return self.problem.get("outcome")

    @property
    def result(self) -> Any:
        """What the step recorded when it succeeded."""
        return self.problem.get("result")


class Unreported(AgentError):
    """The step ran, but the agent did not take its outcome. It will end as unknown."""


class Parked(BaseException):
    """Ends a handler whose task goes on later: it awaits approval, or the worker stops.

    It is no `Exception`, so that a handler's `except Exception` lets it through.
    """
