"""Finds and hashes an entry's files, for the stage and for `qualify pin` alike."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec

from qualification.core import git
from qualification.core.folder import Recorder
from qualification.core.importing import import_modules
from qualification.core.session import Shell
from qualification.core.stage import Entry, Module, Text
from qualification.io import globs, sums
from qualification.io.hashing import sha256_files
from qualification.io.messages import InputError
from qualification.stages.sources.pins import Pin

IMPORT_FOLDER = "import"
MAX_FILES = 500_000
_GENERATED = re.compile(r"\.git|__pycache__|\.\w+_cache|\.hypothesis|.*\.egg-info")
_PIN_HEADER = b"# qualify-pin "


class Config(Entry, frozen=True, kw_only=True):
    pin: Text
    module: Module | None = None
    path: str = ""
    exclude: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.module) == bool(self.path):
            raise ValueError("give either `module` or `path`")

    @property
    def natural_name(self) -> str:
        return self.module or self.path


class Tree(msgspec.Struct, frozen=True):
    roots: list[str]
    pin: Pin


def observe(config: Config, shell: Shell, base: Path, out: Recorder) -> tuple[Tree, str] | None:
    """The tree and its patch. None if the module could not be imported; `out` then says why."""
    roots = [Path(os.path.abspath(base / config.path))]
    if config.module:
        imported = import_modules(shell, [config.module], config.timeout, out / IMPORT_FOLDER)
        if not imported or imported.errors:
            return None
        roots = [Path(place) for place in imported.places[config.module]]
    paths: dict[str, Path] = {}
    for number, root in enumerate(roots):
        if not root.exists():
            continue
        for name, path in _walk(root, "", ()) if root.is_dir() else [(root.name, root)]:
            if not globs.first_covering(name, config.exclude) and not _is_pin(path):
                if not sums.is_safe_name(name) or name != name.strip():
                    name = quote(os.fsencode(name)).replace("-", "%2D")
                paths[f"({number + 1})/{name}" if number else name] = path
            if len(paths) > MAX_FILES:
                raise InputError(f"{root}: more than the limit of {MAX_FILES:,} files")
    regular = [name for name, path in paths.items() if path.is_file()]
    files = dict(zip(regular, sha256_files([paths[name] for name in regular]), strict=True))
    # A link that leads nowhere is pinned by where it points.
    files |= {
        n: hashlib.sha256(os.fsencode(os.readlink(p))).hexdigest()
        for n, p in paths.items()
        if n not in files and p.is_symlink()
    }
    commit, patch = _history(shell, roots[0]) if files else ("", "")
    pin = Pin(dict(sorted(files.items())), commit, patch and hashlib.sha256(patch.encode()).hexdigest())
    return Tree([str(root) for root in roots], pin), patch


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Leaves out what tools generate: caches, virtual environments and evidence."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if _GENERATED.fullmatch(path.name):
            continue
        if not path.is_dir():
            yield prefix + path.name, path
        elif not (path / "pyvenv.cfg").exists() and not ((path / "plan.toml").exists() and (path / "stages").is_dir()):
            yield from _walk(path, f"{prefix}{path.name}/", (*above, folder.resolve()))


def _is_pin(path: Path) -> bool:
    """A pin that lies in its own tree, or in another's, cannot be part of it."""
    pin = path.with_suffix("") if path.suffix == ".patch" else path
    if pin.suffix in (".py", ".pyc", ".so", ".pth") or not pin.is_file():
        return False
    with pin.open("rb") as file:
        return _PIN_HEADER in file.read(len(_PIN_HEADER) + 3)


def _history(shell: Shell, root: Path) -> tuple[str, str]:
    folder, scope = (root, ".") if root.is_dir() else (root.parent, root.name)
    commit = git.revision(shell, folder, scope, untracked=False).commit
    diff = ("diff", "--binary", "--no-ext-diff", "--no-textconv", "HEAD", "--", scope)
    return commit, (commit and git.git(shell, folder, *diff)) or ""
