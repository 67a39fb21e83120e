"""Makes two ranks of one, or one of several, whatever launched them."""

from __future__ import annotations

import os
import socket
import sys

from .. import handover
from ..settings import RANKED_VARIABLE, Variation


def change(vary: Variation) -> None:
    """Before the program starts. This process becomes rank 0, and starts the others."""
    if not vary.ranks or handover.program() != vary.program or RANKED_VARIABLE in os.environ:
        return
    if os.environ.get("RANK", "0") != "0":
        os._exit(0)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(listener.getsockname()[1])}
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ[RANKED_VARIABLE] = "1"
    os.environ.update(place, WORLD_SIZE=str(vary.ranks), LOCAL_WORLD_SIZE=str(vary.ranks))
    for rank in reversed(range(vary.ranks)):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        if rank:
            os.posix_spawn(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ)
