"""What a derived run changes, and which framework's loop the program trains in. The modules of loops/ do the rest."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from . import handover, journal

_claims: list[tuple[str, Callable[[], dict[str, Any]]]] = []
_told = [False]


def wanted() -> Any:
    """The fields are those of `Variation`, in settings.py."""
    return SimpleNamespace(**journal.settings()["vary"])


def of(kind: str) -> Any:
    """None unless this is a derived run of that framework."""
    return wanted() if wanted().kind == kind else None


def claim(kind: str, describe: Callable[[], dict[str, Any]]) -> None:
    """Frameworks are built on one another, and the outermost comes first."""
    if not _claims:
        _claims.append((kind, describe))


def tell_loop() -> None:
    """At the first update, when the loop is all set up."""
    if _claims and not _told[0]:
        kind, describe = _claims[0]
        try:
            journal.write("loop", kind=kind, **describe())
        except (AttributeError, TypeError):
            journal.unseen.add(f"the settings of this release of {kind}")
    _told[0] = True


def change_ranks() -> None:
    """Makes two ranks of one, or one of several, whatever launched them."""
    own = wanted()
    if not own.ranks or handover.program() != own.program or os.environ.get("QUALIFY_RANKED"):
        return
    if os.environ.get("RANK", "0") != "0":
        os._exit(0)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(listener.getsockname()[1])}
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.update(place, QUALIFY_RANKED="1", WORLD_SIZE=str(own.ranks), LOCAL_WORLD_SIZE=str(own.ranks))
    for rank in reversed(range(own.ranks)):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        if rank:
            os.posix_spawn(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ)
