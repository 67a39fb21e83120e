"""Gives one arm a view of the disk in which nothing that it does reaches the user's files or another arm's."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from qualification.core.command import PROBES
from qualification.core.session import Session

MAX_COPIED_BYTES, MAX_COPIED_FILES = 1 << 20, 20_000
_RAY, RAY_FOLDER = Path("/tmp/ray"), "QUALIFY_RAY_FOLDER"


def download_caches(env: Mapping[str, str]) -> list[Path]:
    cache = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME", "/"), ".cache"))
    homes = [env.get("HF_HOME") or cache / "huggingface", env.get("TORCH_HOME") or cache / "torch"]
    return [
        Path(os.path.realpath(own)) for own in (*homes, env.get("HF_HUB_CACHE"), env.get("HF_DATASETS_CACHE")) if own
    ]


@dataclass(frozen=True)
class Workspace:
    """With `layered`, the kernel diverts its writes. Without, it works in a copy and is stopped before any other write."""

    session: Session
    folder: Path
    layered: bool
    temporary: Path
    """Its path is short, since sockets are made in it."""

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def changes(self) -> Path:
        return self.folder / ("layers/upper" if self.layered else "project")

    @property
    def cwd(self) -> Path:
        return self.session.subject.cwd if self.layered else self.changes

    @property
    def caches(self) -> list[Path]:
        return [*download_caches(self.session.subject.env), *self.session.subject.caches.values()]

    @property
    def writable(self) -> list[str]:
        subject = self.session.subject
        places = [self.folder, self.temporary, *(subject.caches.values() if subject.fresh_caches else ())]
        places += [] if self.layered else self.caches
        # A socket of a running cluster cannot be reached through a layer.
        places += [_RAY] if (_RAY / "ray_current_cluster").exists() else []
        places += [Path(subject.env[RAY_FOLDER])] if RAY_FOLDER in subject.env else []
        return [os.path.realpath(place) for place in places]

    @property
    def allowed(self) -> list[str]:
        """For a process outside any layer. The workers of a running cluster always are, and use the real caches."""
        return sorted({*self.writable, *map(os.path.realpath, self.caches), "/dev", "/proc"})

    @property
    def env(self) -> dict[str, str]:
        return (
            {}
            if self.layered
            else {"TMPDIR": str(self.temporary), "PWD": str(self.cwd), "PYTHONDONTWRITEBYTECODE": "1"}
        )

    def origin(self, path: str) -> Path | None:
        """The user's path that one of the arm's stands for."""
        if not Path(path).is_relative_to(self.changes):
            return None if Path(path).is_relative_to(self.folder) else Path(path)
        parts = Path(path).relative_to(self.changes).parts
        return Path(unquote(parts[0]), *parts[1:]) if self.layered else self.session.subject.cwd.joinpath(*parts)

    def wrap(self, argv: Sequence[str], hidden: Sequence[Path]) -> list[str]:
        """`hidden` is for the arm's first command. Later ones find the disk as the last one left it."""
        subject = self.session.subject
        if not self.layered and not self.changes.exists():
            _copy_project(subject.cwd, self.changes, {*hidden, self.session.shared})
        for place in (self.out, self.folder / "layers", *map(Path, self.writable)):
            with contextlib.suppress(OSError):
                os.makedirs(place, exist_ok=True)
        named = [word.rpartition("=")[2] for word in (*argv, *subject.own_env.values())]
        usual = [subject.env.get(name, "") for name in ("HOME", "TMPDIR")]
        paths = (
            Path(os.path.realpath(subject.cwd / word))
            for word in (*usual, *named, *map(str, download_caches(subject.env)))
        )
        settings = {
            "layers": str(self.folder / "layers") if self.layered else "",
            "keep": [own for own in self.writable if os.path.isdir(own)] + ([] if self.layered else ["/dev", "/proc"]),
            "wanted": [str(next(filter(os.path.isdir, (path, *path.parents)))) for path in paths],
            "hide": list(map(str, hidden)),
        }
        (file := self.folder / "sandbox.json").write_text(json.dumps(settings))
        return [sys.executable, "-I", "-S", "-B", str(PROBES / "sandbox.py"), str(file), *argv]

    def take_downloads(self, earlier: "Workspace") -> None:
        """So that a model is fetched once, and not once for each arm."""
        for layer in earlier.changes.glob("*") if self.layered else ():
            for cache in download_caches(self.session.subject.env):
                if cache.is_relative_to(place := unquote(layer.name)) and (layer / cache.relative_to(place)).is_dir():
                    source, target = (own / cache.relative_to(place) for own in (layer, self.changes / layer.name))
                    with contextlib.suppress(OSError):
                        shutil.copytree(source, target, symlinks=True, copy_function=os.link)

    def remove(self) -> None:
        for folder in self.folder.glob("layers/work/*/work"):  # The kernel leaves these without permissions.
            folder.chmod(0o700)
        shutil.rmtree(self.folder, ignore_errors=True)


def _copy_project(source: Path, target: Path, left_out: set[Path]) -> None:
    """Small files are copied, nearest first. The rest are links, through which the observer lets nothing be written."""
    folders, budget = [Path()], MAX_COPIED_FILES
    for folder in folders:
        (target / folder).mkdir(parents=True)
        for path in (path for path in sorted((source / folder).iterdir()) if path not in left_out):
            copy, budget = target / folder / path.name, budget - 1
            plain = budget > 0 and not path.is_symlink() and os.access(path, os.R_OK)
            if plain and path.is_dir() and path.name != ".git" and not (path / "pyvenv.cfg").exists():
                folders.append(folder / path.name)
            elif plain and path.is_file() and path.stat().st_size <= MAX_COPIED_BYTES:
                shutil.copy2(path, copy)
            else:
                copy.symlink_to(path)


@contextlib.contextmanager
def opened(session: Session, layered: bool) -> Iterator[Workspace]:
    with session.annex() as temporary:
        workspace = Workspace(session, session.scratch(), layered, temporary)
        try:
            yield workspace
        finally:
            workspace.remove()


def can_layer(session: Session) -> bool:
    with opened(session, layered=True) as workspace:
        return session.output(workspace.wrap([sys.executable, "-I", "-S", "-c", ""], ())) is not None
