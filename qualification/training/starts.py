"""Whether an entry's runs start cold or warm: from what its first run imports, or from what an earlier check has kept."""

import contextlib
import os
from dataclasses import replace

import msgspec

from qualification.core.folder import Folder, Recorder
from qualification.history.journals import Journals, Program
from qualification.runs import remembered, warm
from qualification.runs.executor import Executor
from qualification.runs.run import FIRST_HASHES, OTHER_HASHES, Run
from qualification.runs.sandbox import Sandbox
from qualification.runs.workspace import Workspace


class Starts:
    def __init__(self, executor: Executor, sandbox: Sandbox) -> None:
        self._executor, self._sandbox, self._session = executor, sandbox, executor.session
        self._seeds = [executor.hash_seed(seed) for seed in (OTHER_HASHES, FIRST_HASHES)]
        self._head_start = warm.HeadStart(self._session, sandbox, self._seeds)
        self._running = contextlib.ExitStack()
        self._key = ""
        self._own_files: list[str] = []
        self._changed: dict[str, str] = {}
        self.is_recalled = False
        """The first run was warm too."""

    def close(self) -> None:
        self._head_start.close()
        self._running.close()
        self._executor.warm, self.is_recalled = None, False

    def begin(self, first: Run, may_recall: bool) -> None:
        """Before each start of the first run."""
        self.close()
        executor = self._executor
        self._key = remembered.key(self._session, first.argv, first.env, first.experiments, executor.stand_in)
        imports = remembered.recall(self._key) if self._session.warm and may_recall else None
        if not imports or not (started := self._scout(first, imports.program)):
            return
        self._session.say("this code has been checked here before; every run starts warm")
        trainer = msgspec.structs.replace(started, modules=imports.modules)
        executor.warm = warm.WarmInterpreters(
            self._session, self._sandbox, trainer, imports.programs, executor.stand_in, self._running, {}
        )
        for seed in self._seeds:
            executor.warm.for_hash_seed(seed)
        self.is_recalled, self._changed = True, imports.changed

    def sets_other_variables(self, first: Journals) -> bool:
        """Than in the check that was remembered. Its imports have not seen them, and might have done otherwise."""
        late = ((name, trainer.changed[name]) for trainer in first.trainers for name in trainer.late)
        return any(self._changed.get(name) != digest for name, digest in late)

    def _scout(self, first: Run, program: str) -> Program | None:
        """Variables may be secret and are not kept, so the command is started to learn those that its trainer gets."""
        unkept = Recorder(Folder(self._session.scratch()), self._executor.out.redact)
        scouting = replace(self._executor, out=unkept, made=lambda run, seconds: None)
        with self._sandbox.workspace() as workspace:
            _, journals = scouting.in_sandbox(replace(first, name="scout", is_first=False, scouts=program), workspace)
        return next((started for started in journals.started if os.path.exists(started.python)), None)

    def follow(self, first: Journals) -> None:
        if not self.is_recalled:
            self._head_start.follow(first, self._executor.stand_in)

    def note_own_code(self, first: Journals, workspace: Workspace) -> None:
        origins = (workspace.origin(path) for trainer in first.trainers for path in trainer.own_files)
        self._own_files = sorted({str(origin) for origin in origins if origin})

    def go_warm(self, first: Journals, for_saving: bool) -> None:
        """After the first run. The runs that save have an interpreter of their own, which imports beside the others."""
        executor = self._executor
        if not self.is_recalled:
            executor.warm = warm.learnt_from(
                first, self._session, self._sandbox, executor.stand_in, self._head_start, self._running
            )
        if executor.warm and for_saving:
            executor.warm.for_hash_seed(executor.hash_seed(FIRST_HASHES))

    def remember(self) -> None:
        """Once a warm control has equalled the first run."""
        if (interpreters := self._executor.warm) and not self.is_recalled:
            remembered.remember(self._key, interpreters.trainer, interpreters.programs, self._own_files)

    def forget(self) -> None:
        remembered.forget(self._key)
        self.is_recalled = False
