"""Steps, events and tasks through a partywall agent."""

from partywall._agent import Agent, AsyncAgent, Event, Status
from partywall._errors import (
    AgentError,
    AlreadyEnded,
    AwaitingApproval,
    Parked,
    Paused,
    Rejected,
    Unreported,
)
from partywall._step import Step
from partywall._task import AsyncTask, Task
from partywall._worker import AsyncWorker, Worker

__all__ = [
    "Agent",
    "AgentError",
    "AlreadyEnded",
    "AsyncAgent",
    "AsyncTask",
    "AsyncWorker",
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
