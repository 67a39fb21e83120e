"""Answers the kernel's questions about a run's system calls. A call that cannot be judged is refused."""

from __future__ import annotations

import errno
import os

from . import paths, processes, seccomp, sockets, system
from .files import Files
from .inside import ASK, JOIN
from .network import Network
from .policy import ERROR, Policy, Refusals, load
from .processes import Members
from .seccomp import Call

_SENDS = ("sendto", "sendmsg", "sendmmsg")
_NETWORK = ("connect", "bind", "listen", *_SENDS)
_SIGNALS = ("kill", "pidfd_send_signal")


class _Guards:
    """Those of one run."""

    def __init__(self, policy: Policy) -> None:
        self.refusals = Refusals(policy)
        self.files = Files(policy, self.refusals)
        self.network = Network(policy, self.refusals, self.files)
        self.system = system.System(policy, self.refusals)
        self.members = Members(policy, self.refusals)


class Supervisor:
    def __init__(self, policy: Policy, command: int) -> None:
        self._own = _Guards(policy)
        self._own.members.add_parent_of(command)
        # A warm interpreter's children stay under its supervisor, and each follows the policy of the run that it joins.
        self._by_keeper: dict[str, _Guards] = {}
        self._by_policy: dict[str, _Guards] = {}

    def serve(self, listener: int) -> None:
        for call in seccomp.calls(listener):
            call.answer(self._answer(call))

    def _answer(self, call: Call) -> int | None:
        guards = self._own
        try:
            if call.name in _SENDS and not sockets.destinations(call):
                return None
            guards = self._guards_of(call.thread)
            return self._decide(call, guards)
        except PermissionError as error:
            problem: Exception = error
        except OSError as error:  # The call's own mistake, such as a loop of links, or its process has gone.
            return error.errno or errno.EIO
        except Exception as error:
            problem = error
        guards.refusals.add(ERROR, f"{call.name}: {problem!r}")
        return errno.EPERM

    def _guards_of(self, thread: int) -> _Guards:
        if self._by_keeper:
            for ancestor in processes.ancestors(thread):
                if ancestor in self._by_keeper:
                    return self._by_keeper[ancestor]
        return self._own

    def _decide(self, call: Call, guards: _Guards) -> int | None:
        if call.name in _NETWORK:
            return guards.network.decide(call)
        if call.name in _SIGNALS:
            return guards.members.decide(call)
        if call.name in system.CALLS:
            return guards.system.decide(call)
        changes = paths.changes(call)
        if changes and changes[0].path == ASK:
            return 0
        if changes and changes[0].path.startswith(JOIN):
            self._join(call.thread, os.path.normpath(changes[0].path[len(JOIN) :]))
            return 0
        return guards.files.decide(call.thread, changes)

    def _join(self, thread: int, policy_file: str) -> None:
        if policy_file not in self._by_policy:
            self._by_policy[policy_file] = _Guards(load(policy_file))
        guards = self._by_policy[policy_file]
        self._by_keeper[guards.members.add_parent_of(thread)] = guards
