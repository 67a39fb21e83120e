"""Skips uploads to the Hugging Face Hub, so that a trainer goes on although the network is closed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..patching import Hook
from .base import Integration

_MODULE = "huggingface_hub.hf_api"
_CHANGES = (
    *("create_commit", "upload_file", "upload_folder", "upload_large_folder", "preupload_lfs_files"),
    *("delete_file", "delete_files", "delete_folder", "delete_branch", "delete_tag", "delete_repo"),
    *("create_branch", "create_tag", "move_repo", "super_squash_history", "update_repo_settings"),
)


@dataclass
class Withheld(Event):
    event = "withheld"
    what: str


class Hub(Integration):
    name = "Hugging Face Hub"
    versions = ("0.23", "2.8")

    def hooks(self) -> Iterator[Hook]:
        """They are the same in every run, since other libraries copy these functions as they are imported.

        None is needed: an upload that is not skipped meets the closed network.
        """
        yield Hook(f"{_MODULE}:HfApi.create_repo", self._create_repo, optional=True)
        yield Hook(f"{_MODULE}:create_repo", _through_class, optional=True)
        for name in _CHANGES:
            yield Hook(f"{_MODULE}:HfApi.{name}", self._skip, optional=True)
            yield Hook(f"{_MODULE}:{name}", _through_class, optional=True)

    def _is_closed(self) -> bool:
        """A `[[resume]]` entry's commands were written for qualify, and are run as they are."""
        return self.observer.settings.is_check and not self.observer.settings.hub_allowed

    def _skip(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if not self._is_closed():
            return original(*arguments, **named)
        self.observer.journal.write(Withheld("an upload to the Hugging Face Hub"))
        return None

    def _create_repo(
        self, original: Callable[..., Any], api: Any, /, repo_id: str, *arguments: Any, **named: Any
    ) -> Any:
        if not self._is_closed():
            return original(api, repo_id, *arguments, **named)
        name = repo_id if "/" in repo_id else f"nobody/{repo_id}"
        return sys.modules[_MODULE].RepoUrl(f"{api.endpoint}/{name}", endpoint=api.endpoint)


def _through_class(method: Any, /, *arguments: Any, **named: Any) -> Any:
    """The module's functions are methods of one client, which were bound before the class was hooked."""
    return getattr(sys.modules[_MODULE].api, method.__name__)(*arguments, **named)
