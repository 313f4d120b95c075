"""A LangChain tool call as JSON: its arguments for policy, and its answer for a replay."""

import base64
import dataclasses
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, RootModel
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


def as_written(tool: BaseTool, call: Json) -> Any:
    """The model's own words, which stay the same whatever validation makes of them."""
    return _plain(tool._filter_injected_args(dict(call["args"])))


def _plain(value: Any) -> Any:
    """The same JSON in every process."""
    if isinstance(value, RootModel):
        return _plain(value.root)
    if isinstance(value, BaseModel):
        # Not `model_dump`, which lets a model leave a field out or show another value.
        fields = type(value).model_fields
        made_up = {name for name, field in fields.items() if field.default_factory}
        hidden = made_up - value.model_fields_set
        return {name: _plain(it) for name, it in value if name not in hidden}
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _plain(getattr(value, name)) for name in names}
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
