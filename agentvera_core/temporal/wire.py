"""The names by which Temporal knows a fleet's parts, and how our values become its payloads."""

import dataclasses
import json
import re
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import PayloadConverter

from .._converter import converter
from ..errors import ConfigError

_NAME = re.compile(r"[\w.-]{1,100}")


def check_name(what: str, name: object, error: type[Exception] = ConfigError) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise error(f"{what} takes 1 to 100 letters, digits, '.', '-' or '_'; got {name!r:.80}.")


def queue_id(fleet: str) -> str:
    """Of the queue's workflow, and of the task queue on which every workflow runs."""
    return f"agentvera/{fleet}"


def workflow_id(fleet: str, job_id: str) -> str:
    return f"agentvera/{fleet}/job/{job_id}"


def machine_queue(fleet: str, machine: str) -> str:
    return f"agentvera/{fleet}/machine/{machine}"


def encoded(value: object) -> bytes:
    """Six bytes a character at most. Python's escape for a lone surrogate is also JSON's."""
    text = json.dumps(converter().unstructure(value), separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="backslashreplace")


class JsonPayloads(PayloadConverter):
    def to_payloads(self, values: Any) -> list[Payload]:
        return [Payload(metadata={"encoding": b"json/plain"}, data=encoded(x)) for x in values]

    def from_payloads(self, payloads: Any, type_hints: list[type] | None = None) -> list[Any]:
        if {each.metadata.get("encoding") for each in payloads} - {b"json/plain", b"binary/null"}:
            raise ConfigError("The fleet uses a payload codec that this client or worker lacks.")
        values = [json.loads(payload.data or b"null") for payload in payloads]
        for index, kind in enumerate(type_hints or ()):
            if index < len(values) and values[index] is not None:
                values[index] = converter().structure(values[index], kind)
        return values


def with_our_payloads(client: Client) -> Client:
    """On the same connection, and with the host's codec if it has one."""
    data_converter = dataclasses.replace(
        client.data_converter, payload_converter_class=JsonPayloads
    )
    return Client(**{**client.config(), "data_converter": data_converter})  # type: ignore[arg-type]
