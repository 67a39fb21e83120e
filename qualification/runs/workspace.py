"""One run's view of the disk, which the runs that continue it share. Nothing done in it reaches the user's files."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from qualification.core.command import PROBES
from qualification.core.session import Session
from qualification.probes.sandbox import allowed, inside, mirror
from qualification.probes.sandbox.claims import COMMON_PLACES, Claims
from qualification.probes.sandbox.mirror import MEMORY, Mirror
from qualification.probes.sandbox.policy import RELAY_ADDRESS, SHARED_FILE, Policy, is_under
from qualification.runs import running_ray

MAX_COPIED_BYTES, MAX_PROJECT_ENTRIES, MAX_REPOSITORY_ENTRIES = 1 << 20, 200_000, 20_000
# For other places that a run without layers is likely to write to, such as a scratch disk that the project links to.
MAX_LINKED, MAX_NEIGHBOURS = 10, 500


@dataclass(frozen=True)
class Means:
    """What the kernel does for us. With none of these, a run works in a copy that nothing guards."""

    layered: bool
    """Its writes go to private layers. Otherwise it works in a mirror of the disk."""
    supervised: bool
    private_network: bool

    @property
    def enforce(self) -> bool:
        return self.layered or self.supervised


@dataclass(frozen=True)
class Terms:
    """What holds for all the runs of an entry."""

    means: Means
    allow: tuple[str, ...]
    cache_mirror: Path
    ray_folders: tuple[str, ...]
    # These three are learnt from a first run that could not write where it wanted to.
    covered: frozenset[str] = frozenset()
    """Further folders that get a layer."""
    copied: frozenset[str] = frozenset()
    """Paths that are copied before the run starts, since it resolves links before it writes."""
    redirected: frozenset[str] = frozenset()
    """Paths for which the run's arguments and variables name their place in the mirror."""


@dataclass(frozen=True)
class WarmPlace:
    """How a run and a warm interpreter in another sandbox reach each other."""

    sockets: Path
    """The folder that the interpreter listens in."""
    state: Path


@dataclass(frozen=True)
class Enclosed:
    """A command, as it must be started to run in the sandbox."""

    argv: list[str]
    env: dict[str, str]
    """What it adds to its variables."""
    for_workers: tuple[str, ...]
    """Those of them that a running cluster's workers need too."""
    state: Path


def hub_of(env: Mapping[str, str]) -> str:
    return env.get("HF_ENDPOINT") or "https://huggingface.co"


def remove_tree(top: Path) -> None:
    """Also of folders without permissions, which the kernel leaves in a layer and a run may leave anywhere."""
    with contextlib.suppress(OSError):
        return shutil.rmtree(top)
    for parent, names, _ in os.walk(top):
        for folder in (Path(parent, name) for name in names):
            if not folder.is_symlink():
                with contextlib.suppress(OSError):
                    folder.chmod(0o700)
    shutil.rmtree(top, ignore_errors=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def copy_for_writing(disk: Mirror, real: str) -> None:
    """With the folders near it, which a program that removes one file often removes next."""
    disk.copy_tree(os.path.dirname(real), mirror.SMALL_BYTES, MAX_NEIGHBOURS)
    if disk.is_stand_in(place := disk.reach(real)) and os.path.isfile(real):
        with contextlib.suppress(OSError):  # Then the write is refused again, and reported.
            disk.copy_up(place)


@dataclass(frozen=True)
class Workspace:
    session: Session
    terms: Terms
    folder: Path
    temporary: Path
    """Its path is short, since sockets are made in it."""
    memory: Path | None
    bare: bool
    """It has no copy of the project, and no caches to write to."""

    @classmethod
    @contextlib.contextmanager
    def opened(cls, session: Session, terms: Terms, bare: bool = False) -> Iterator["Workspace"]:
        with contextlib.ExitStack() as stack:
            memory = None
            if terms.means.layered and os.access(MEMORY, os.W_OK):
                memory = stack.enter_context(session.annex(MEMORY))
            temporary = stack.enter_context(session.annex())
            workspace = cls(session, terms, session.scratch().resolve(), temporary, memory, bare)
            stack.callback(workspace._remove)
            yield workspace

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def changes(self) -> Path:
        """Holds what the run has written anywhere but in `out`."""
        return self.folder / ("layers/upper" if self.terms.means.layered else "root")

    @property
    def cwd(self) -> Path:
        if self.bare:
            return self.folder
        if self.terms.means.layered:
            return self.session.subject.cwd
        return Path(self._mirror.place_of(self._project))

    @property
    def _project(self) -> str:
        return os.path.realpath(self.session.subject.cwd)

    @property
    def _mirror(self) -> Mirror:
        return Mirror(str(self.changes), [str(self.session.shared), str(self.session.work)])

    def origin(self, path: str) -> Path | None:
        """The user's path that one of the run's stands for."""
        if not Path(path).is_relative_to(self.changes):
            return None if Path(path).is_relative_to(self.folder) else Path(path)
        parts = Path(path).relative_to(self.changes).parts
        return Path(unquote(parts[0]), *parts[1:]) if self.terms.means.layered else Path("/", *parts)

    def enclose(
        self,
        name: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        hidden: Sequence[Path] = (),
        warm: WarmPlace | None = None,
    ) -> Enclosed:
        """`env` has all of the command's variables. `hidden` is for the first command, since the disk then stays so."""
        state = self.folder / "sandbox" / quote(name, safe="")
        for folder in (self.out, self.folder / "layers", state):
            folder.mkdir(parents=True, exist_ok=True)
        added = {}
        if not self.terms.means.layered:
            if not self.bare and not os.path.lexists(self.changes):
                self._copy_project(hidden)
                self._link_staged_files(env)
            argv = [argv[0], *map(self._redirect, argv[1:])]
            added = self._mirrored(env)
        if not self.terms.means.enforce:
            return Enclosed(list(argv), added, (), state)

        policy_file = state / "policy.json"
        policy_file.write_text(json.dumps(asdict(self._policy(state, argv, env, hidden, warm))))
        everywhere = _through_the_relay(env) | {inside.POLICY: str(policy_file)}
        if allowed.openings(self.terms.allow):
            everywhere[inside.WORKERS] = "1"
        start = [sys.executable, "-I", "-S", "-B", str(PROBES / "sandbox"), str(policy_file)]
        return Enclosed([*start, *argv], added | everywhere, tuple(everywhere), state)

    def _policy(
        self, state: Path, argv: Sequence[str], env: Mapping[str, str], hidden: Sequence[Path], warm: WarmPlace | None
    ) -> Policy:
        terms, subject = self.terms, self.session.subject
        writable = [self.folder, self.temporary, *self._own_caches(), *map(Path, terms.ray_folders)]
        if warm:
            writable.append(warm.sockets)
        # A user's layer starts at the highest folder that is theirs, so each place that the run names may need its own.
        named = [word.rpartition("=")[2] for word in (*argv, *subject.own_env.values())]
        named += [env.get("HOME", ""), env.get("TMPDIR", ""), *mirror.caches(env).values(), *terms.covered]
        places = (Path(os.path.realpath(subject.cwd / word)) for word in named)
        cover = [str(next(filter(os.path.isdir, (path, *path.parents)))) for path in places]
        hide = list(map(str, hidden))
        if not terms.ray_folders:
            hide.append(running_ray.address_file(env))
        mirrored = not terms.means.layered and not self.bare
        return Policy(
            str(state),
            str(self.folder / "claims"),
            [os.path.realpath(path) for path in writable],
            # A run's temporary folder is beside this one's.
            [str(self.session.work), str(self.session.shared), str(self.temporary.parent)],
            terms.means.supervised,
            layers=str(self.folder / "layers") if terms.means.layered else "",
            memory=str(self.memory or ""),
            project=self._project,
            cover=cover,
            hide=hide,
            nest_in=str(warm.state) if warm else "",
            mirror=str(self.changes) if mirrored else "",
            cache_mirror=os.path.realpath(terms.cache_mirror.parent) + "/root" if mirrored else "",
            private_network=terms.means.private_network,
            allow=list(terms.allow),
            hub=hub_of(env),
        )

    def _own_caches(self) -> list[Path]:
        """The compilers' caches that qualify has made for this check. Any that the plan names are the user's."""
        subject = self.session.subject
        found = [path for name, path in subject.caches.items() if subject.fresh_caches and name not in subject.own_env]
        for path in found:
            path.mkdir(parents=True, exist_ok=True)
        return found

    def _copy_project(self, hidden: Sequence[Path]) -> None:
        disk = self._mirror
        # Git would take a link above the project for a changed file.
        if top := next((folder for folder in Path(self._project).parents if (folder / ".git").exists()), None):
            disk.copy_tree(str(top), MAX_COPIED_BYTES, MAX_REPOSITORY_ENTRIES)
        linked = disk.copy_tree(self._project, MAX_COPIED_BYTES, MAX_PROJECT_ENTRIES)
        for path in (*linked[:MAX_LINKED], *self.terms.redirected):
            disk.copy_tree(path, mirror.SMALL_BYTES, MAX_NEIGHBOURS)
        for path in self.terms.copied:
            if is_under(path, [self._project, *map(os.path.dirname, self.terms.redirected)]):
                copy_for_writing(disk, path)
        for gone in hidden:
            place = Path(disk.reach(os.path.join(os.path.realpath(gone.parent), gone.name)))
            if place.parent.resolve().is_relative_to(self.changes):
                _remove(place)

    def _link_staged_files(self, env: Mapping[str, str]) -> None:
        """A job may have put its data into $TMPDIR, for which the run gets a folder of its own."""
        if env.get("TMPDIR") and os.path.realpath(env["TMPDIR"]) not in COMMON_PLACES:
            for staged in (self.session.subject.cwd / env["TMPDIR"]).glob("*"):
                if staged != self.temporary and not self.session.shared.is_relative_to(staged.resolve()):
                    (self.temporary / staged.name).symlink_to(staged)

    def _redirect(self, word: str) -> str:
        key, equals, value = word.rpartition("=")
        if not self.bare and value.startswith("/") and is_under(os.path.realpath(value), self.terms.redirected):
            return key + equals + self._mirror.place_of(os.path.realpath(value))
        return word

    def _mirrored(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables that lead a run without layers away from the user's files."""
        added = {name: self._redirect(value) for name, value in env.items() if os.pathsep not in value}
        added = {name: value for name, value in added.items() if value != env[name]}
        caches, ours = Mirror(str(self.terms.cache_mirror)), [*map(str, self._own_caches()), str(self.folder)]
        for name, real in mirror.caches(env).items():
            if is_under(real, [self._project]) and not is_under(real, ours):
                added[name] = self._mirror.place_of(real)
            elif not is_under(real, ours):
                added[name] = caches.place_of(real)
        added |= {"TMPDIR": str(self.temporary), "PWD": str(self.cwd), "PYTHONDONTWRITEBYTECODE": "1"}
        if os.path.exists(os.path.join(self._project, ".venv")):
            added["UV_NO_SYNC"] = "1"  # uv would install the project into its environment again, from the new path.
        return added

    @property
    def _claims(self) -> Claims:
        return Claims(str(self.folder / "claims"))

    def used_shared_places(self) -> bool:
        return any(self.folder.glob(f"sandbox/*/{SHARED_FILE}")) or bool(self._claims.left())

    def _remove(self) -> None:
        self._claims.remove_all()
        remove_tree(self.folder)


def _through_the_relay(env: Mapping[str, str]) -> dict[str, str]:
    unproxied = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
    added = {"HF_ENDPOINT": RELAY_ADDRESS, "HF_HUB_DISABLE_XET": "1"}
    if any(name.lower().endswith("_proxy") for name in env):
        added |= {"no_proxy": unproxied, "NO_PROXY": unproxied}
    # gRPC's own resolver would not take an answer from the sandbox's name server.
    return added | {"GRPC_DNS_RESOLVER": "native"}
