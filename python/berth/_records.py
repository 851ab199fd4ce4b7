"""What the read-only records, such as DeviceLoad, have in common."""

from typing import Any


def _fields(record: object) -> dict[str, Any]:
    return {
        name: getattr(record, name)
        for name, member in vars(type(record)).items()
        if isinstance(member, property)
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.to_dict() if hasattr(value, "to_dict") else value


def to_dict(record: object) -> dict[str, Any]:
    return {name: _plain(value) for name, value in _fields(record).items()}


def describe(record: object) -> str:
    fields = ", ".join(f"{name}={value!r}" for name, value in _fields(record).items())
    return f"{type(record).__name__}({fields})"
