"""Reads the names of state groups in stored plans. Releases took these spellings too, and bundles hold such plans."""

from typing import Any

_SPELLINGS = {"data": "cursor", "actor": "weights", "publications": "publication"}


def _listed(word: Any) -> Any:
    return _SPELLINGS.get(word.lower(), word) if isinstance(word, str) else word


def with_listed_groups(table: dict[str, Any]) -> dict[str, Any]:
    migrated = dict(table)
    for key, value in table.items():
        if key.lower() == "require" and isinstance(value, list):
            migrated[key] = [_listed(word) for word in value]
        elif key.lower() in ("groups", "tolerance") and isinstance(value, dict):
            migrated[key] = {_listed(word): item for word, item in value.items()}
    return migrated
