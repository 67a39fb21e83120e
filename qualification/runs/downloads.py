"""Passes on what the first run fetched, so that a model is downloaded once and not once for each run."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from qualification.probes.sandbox.mirror import Mirror


def _caches(env: Mapping[str, str], project: Path) -> list[Path]:
    """One that holds the project is left out, since the run's checkpoints would pass for downloads."""
    cache = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME", "/"), ".cache"))
    hub_home = Path(env.get("HF_HOME") or cache / "huggingface")
    folders = [
        env.get("HF_HUB_CACHE") or hub_home / "hub",
        env.get("HF_DATASETS_CACHE") or hub_home / "datasets",
        Path(env.get("TORCH_HOME") or cache / "torch", "hub"),
    ]
    real = [Path(os.path.realpath(project / os.path.expanduser(folder))) for folder in folders]
    return [folder for folder in real if not project.resolve().is_relative_to(folder)]


def _files(top: Path) -> Iterator[Path]:
    """Plain files, and the relative links that the Hub's cache has between them."""
    for folder, _, names in os.walk(top):
        for path in (Path(folder, name) for name in names):
            if not os.path.isabs(path.readlink()) if path.is_symlink() else path.is_file():
                yield path


def _link(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # Then it is downloaded again.
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        os.link(source, target, follow_symlinks=False)


def gather(store: Path, layered: bool, env: Mapping[str, str], project: Path, kept: Path) -> None:
    """`store` holds a run's layers, or mirrors its caches. `kept` gets the same layout."""
    roots = {layer: Path(unquote(layer.name)) for layer in store.glob("*")} if layered else {store: Path("/")}
    for root, real in roots.items():
        for cache in _caches(env, project):
            if not cache.is_relative_to(real):
                continue
            folder = root / cache.relative_to(real)
            if folder.resolve().is_relative_to(store.resolve()):  # Otherwise it is still a link to the user's own.
                for path in _files(folder):
                    _link(path, kept / path.relative_to(store))


def plant_in_layers(kept: Path, layers: Path) -> None:
    for path in _files(kept):
        _link(path, layers / path.relative_to(kept))


def plant_in_mirror(kept: Path, caches: Mirror) -> None:
    for path in _files(kept):
        place = Path(caches.reach(f"/{path.relative_to(kept)}"))
        if place.parent.resolve().is_relative_to(Path(caches.root).resolve()):
            _link(path, place)
