"""Brings the observer into the workers of a Ray cluster that is already running, which inherit nothing from the command."""

from __future__ import annotations

import copy
import importlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import seats
from ..events import Event, NeedsGpu
from ..journal import text_digest
from ..patching import Hook
from ..settings import OWN_PYTHON_VARIABLE
from .base import Integration


@dataclass
class Drives(Event):
    """It starts a job, whose workers are no children of its own."""

    event = "drives"


class Ray(Integration):
    name = "Ray"
    versions = ("2.40", "2.61")

    def hooks(self) -> Iterator[Hook]:
        yield Hook("ray._private.worker:init", self._initialise, aliases=("ray",))
        yield Hook("ray.dashboard.modules.job.sdk:JobSubmissionClient.submit_job", self._with_observer)

    def attach(self) -> None:
        super().attach()
        self._actors: Counter[str] = Counter()
        """By class, how many this process has made."""

    def warm_run_started(self) -> None:
        """At its import, Ray noted the GPUs that the first run's trainer saw. It would give every actor one of those."""
        worker = sys.modules["ray._private.worker"].global_worker
        worker.original_visible_accelerator_ids = sys.modules["ray._private.utils"].get_visible_accelerator_ids()

    def check_hooks(self) -> Iterator[Hook]:
        # A Ray that a checked command starts asks no metadata service, and needs no route out of the sandbox.
        importlib.import_module("_qualify_closed_ray").close()
        yield Hook("ray.actor:ActorClass._remote", self._make_actor)
        if self.observer.settings.lacks_gpu:
            yield Hook("ray.util.placement_group:placement_group", self._reserve, aliases=("ray.util",))

    def _reserve(self, original: Callable[..., Any], /, bundles: Any, *arguments: Any, **named: Any) -> Any:
        self._check_gpus(sum(bundle.get("GPU", 0) for bundle in bundles))
        return original(bundles, *arguments, **named)

    def _check_gpus(self, wanted: float) -> None:
        """Ray would wait for them for ever."""
        ray = sys.modules["ray"]
        if wanted and ray.is_initialized() and wanted > (offered := ray.cluster_resources().get("GPU", 0)):
            self.observer.journal.park(NeedsGpu(f"{wanted:g} of Ray's GPUs, where there are {offered:g}"))

    def _make_actor(self, original: Callable[..., Any], kind: Any, /, *arguments: Any, **named: Any) -> Any:
        """Any worker may get the actor, so its seat has to come from here."""
        if self.observer.settings.lacks_gpu:
            self._check_gpus(named.get("num_gpus") or 0)
        name = kind.__ray_metadata__.class_name
        self._actors[name] += 1
        seat = text_digest((seats.current(), name, self._actors[name]))
        runtime = copy.deepcopy(named.get("runtime_env")) or importlib.import_module("ray.runtime_env").RuntimeEnv()
        runtime["env_vars"] = {**(runtime.get("env_vars") or {}), seats.VARIABLE: seats.value_for(seat)}
        if (python := runtime.get("py_executable")) and python != sys.executable:
            runtime["env_vars"][OWN_PYTHON_VARIABLE] = python
        return original(kind, *arguments, **{**named, "runtime_env": runtime})

    def _initialise(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if sys.is_finalizing():  # A destructor has called an actor. Before Python 3.12, Ray would then wait for ever.
            raise RuntimeError("Ray cannot start while the interpreter is shutting down")
        self.observer.journal.write(Drives())
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # A submitted job has it already, and Ray refuses it twice.
            return original(*arguments, **named)
        return self._with_observer(original, *arguments, **named)

    def _with_observer(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        settings = self.observer.settings
        runtime = dict(named.get("runtime_env") or {})
        variables = dict(runtime.get("env_vars") or {})
        # Ray fills in the placeholder on each node, with the path that its workers would have had there.
        path = os.pathsep.join(filter(None, [settings.site, variables.get("PYTHONPATH", "${PYTHONPATH}")]))
        forwarded = {name: os.environ[name] for name in settings.forward if name in os.environ}
        runtime["env_vars"] = {**variables, **forwarded, "PYTHONPATH": path}
        return original(*arguments, **{**named, "runtime_env": runtime})
