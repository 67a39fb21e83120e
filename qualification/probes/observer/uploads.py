"""Skips the uploads that a trainer can do without, so that it goes on although the network is closed."""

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
