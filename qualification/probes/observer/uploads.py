"""Switches off what would send a check's results elsewhere, and stops the run before any other known upload."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from . import journal
from .patching import around, before

_HUB_CHANGES = (
    "create_commit upload_file upload_folder upload_large_folder preupload_lfs_files create_branch create_tag"
)
_HUB_CHANGES += (
    " delete_file delete_files delete_folder delete_branch delete_tag delete_repo move_repo super_squash_history"
)
_HUB_CHANGES += " update_repo_settings"
_LOCAL = {"file", "local", "memory", "abstract", "zip", "tar", "dir", "simplecache", "filecache", "blockcache"}


def _is_check() -> bool:
    """A `[[resume]]` entry's commands were written for qualify, and are run as they are."""
    return journal.settings()["seed"] is not None


def attach_trainer(module: Any) -> None:
    def quieten(trainer: Any, model: Any = None, args: Any = None, *_: Any, **__: Any) -> None:
        if args is not None and _is_check():
            args.push_to_hub, args.report_to = False, []
            journal.write("outputs", path=os.path.abspath(args.output_dir or "."))

    before(module.Trainer, "__init__", quieten)


def attach_hub(module: Any) -> None:
    def create_repo(original: Callable[..., Any], api: Any, repo_id: str, *_: Any, **__: Any) -> Any:
        return module.RepoUrl(
            f"{api.endpoint}/{repo_id if '/' in repo_id else 'nobody/' + repo_id}", endpoint=api.endpoint
        )

    def skip(*_: Any, **__: Any) -> None:
        journal.write("withheld", what="an upload to the Hugging Face Hub")

    changes: dict[str, Callable[..., Any]] = {"create_repo": create_repo, **dict.fromkeys(_HUB_CHANGES.split(), skip)}
    for name, wrapper in changes.items() if _is_check() else ():
        around(module.HfApi, name, wrapper)
        if hasattr(module, name):
            setattr(module, name, getattr(module.api, name))


def attach_boto(module: Any) -> None:
    def call(client: Any, operation: str, *_: Any, **__: Any) -> None:
        if _is_check() and operation.startswith(("Put", "Delete", "Upload", "Copy", "CreateMultipart", "CreateBucket")):
            journal.park("blocked", what=f"{operation} on {client.meta.service_model.service_name}")

    before(module.BaseClient, "_make_api_call", call)


def attach_fsspec(module: Any) -> None:
    def opening(system: Any, path: Any = "", mode: str = "rb", *_: Any, **__: Any) -> None:
        protocols = [system.protocol] if isinstance(system.protocol, str) else system.protocol
        if _is_check() and "r" not in mode and not _LOCAL.intersection(protocols):
            journal.park("blocked", what=f"{protocols[0]}://{path}")

    before(module.AbstractFileSystem, "open", opening)
