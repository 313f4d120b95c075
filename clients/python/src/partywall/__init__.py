"""Steps, events and tasks through a partywall agent."""

from partywall._agent import Agent, Event, Status, Step
from partywall._errors import (
    AgentError,
    AlreadyEnded,
    AwaitingApproval,
    Parked,
    Paused,
    Rejected,
    Unreported,
)
from partywall._task import Task
from partywall._worker import Worker

__all__ = [
    "Agent",
    "AgentError",
    "AlreadyEnded",
    "AwaitingApproval",
    "Event",
    "Parked",
    "Paused",
    "Rejected",
    "Status",
    "Step",
    "Task",
    "Unreported",
    "Worker",
]
