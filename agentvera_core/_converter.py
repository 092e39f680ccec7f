"""Between the library's values and JSON, for records and recordings alike."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.preconf.json import make_converter

from .jobs import Job
from .settings import Settings


@cache
def converter() -> cattrs.Converter:
    """Fields at their default are left out, so a new field with a default needs no migration."""
    result = make_converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
    result.register_unstructure_hook(Settings, Settings.to_mapping)
    result.register_structure_hook(Settings, lambda data, _: Settings.from_mapping(data))

    fields: dict[str, Any] = {"_account": override(rename="account"), "data": override(omit=True)}
    write_fields = make_dict_unstructure_fn(Job, result, _cattrs_omit_if_default=True, **fields)
    read_fields = make_dict_structure_fn(Job, result, **fields)

    def write_job(job: Job) -> dict[str, Any]:
        data = {} if job.data is None else {"data": job.data}
        return write_fields(job) | {"account": job.account} | data

    def read_job(saved: Mapping[str, Any], _: type) -> Job:
        job = read_fields(saved, Job)
        # Data that was once accepted is kept whole, whatever the limits on new jobs are.
        object.__setattr__(job, "data", saved.get("data"))
        return job

    result.register_unstructure_hook(Job, write_job)
    result.register_structure_hook(Job, read_job)
    return result


def renaming_converter(names: Mapping[type, Sequence[str]]) -> cattrs.Converter:
    """One that saves the fields of these classes under these names. Inner classes go first."""
    result = converter().copy()
    for kind, saved in names.items():
        fields = [field.name for field in attrs.fields(kind) if field.init]
        new: dict[str, Any] = {f: override(rename=n) for f, n in zip(fields, saved, strict=True)}
        write: Any = make_dict_unstructure_fn(kind, result, _cattrs_omit_if_default=True, **new)
        result.register_unstructure_hook(kind, write)
        result.register_structure_hook(kind, make_dict_structure_fn(kind, result, **new))
    return result
