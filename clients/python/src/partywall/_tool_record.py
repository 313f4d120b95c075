"""A LangChain tool call as JSON: its arguments for policy, and its answer for a replay."""

import base64
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from partywall._json import Json, encode


def arguments(tool: BaseTool, call: Json) -> Json:
    """What the tool will be given, without what LangGraph injects.

    Policy must see this, and not the model's own words: the tool takes "true" for true.
    """
    parsed = tool._parse_input(dict(call["args"]), call["id"])
    fields = getattr(tool.args_schema, "model_fields", {})
    # A default such as the time would make the call another one on each resume.
    made_up = {name for name, field in fields.items() if field.default_factory}
    return {
        name: _plain(value)
        for name, value in tool._filter_injected_args(cast(Json, parsed)).items()
        if name in call["args"] or name not in made_up
    }


def _plain(value: Any) -> Any:
    """The same JSON in every process."""
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(exclude_unset=True))
    if isinstance(value, dict):
        return to_jsonable_python({key: _plain(it) for key, it in value.items()})
    if isinstance(value, (set, frozenset)):
        return sorted(map(_plain, value), key=encode)
    if isinstance(value, (list, tuple)):
        return [_plain(it) for it in value]
    return to_jsonable_python(value, inf_nan_mode="strings")


def record(answer: Any) -> Json:
    if type(answer) is ToolMessage and answer.artifact is None:
        return {"message": answer.model_dump(mode="json", exclude_defaults=True)}
    # A `Command` or an artifact, in the form that a checkpoint keeps them.
    kind, data = JsonPlusSerializer().dumps_typed(answer)
    return {"kind": kind, "base64": base64.b64encode(data).decode()}


def replay(recorded: Json) -> Any:
    if "message" in recorded:
        return ToolMessage(**recorded["message"])
    data = base64.b64decode(recorded["base64"])
    return JsonPlusSerializer().loads_typed((recorded["kind"], data))
