"""Streams and events. All work is done when its call returns, so there is never anything to wait for."""

from __future__ import annotations

import functools
import threading
import time
from typing import Any

from . import devices


class _Thread(threading.local):
    stream: Stream | None = None
    """None for the device's default one."""


_thread = _Thread()


class Event:
    def __init__(self, enable_timing: bool = False, *_: Any, **__: Any) -> None:
        self._is_timed = enable_timing
        self._recorded_at: float | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded_at = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._is_timed and end_event._is_timed) or self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("both events must have been made with `enable_timing=True`, and recorded")
        return 1000 * (end_event._recorded_at - self._recorded_at)

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    cuda_stream = 0

    def __init__(self, device: Any = None, priority: int = 0, **_: Any) -> None:
        self.device, self.priority = devices.StandInGpu(devices.index_of(device)), priority
        self._outer: list[Stream | None] = []

    def __enter__(self) -> Stream:
        self._outer.append(_thread.stream)
        _thread.stream = self
        return self

    def __exit__(self, *_: Any) -> None:
        _thread.stream = self._outer.pop()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass


@functools.cache
def _default_of(index: int) -> Stream:
    return Stream(index)


def default_stream(device: Any = None) -> Stream:
    return _default_of(devices.index_of(device))


def current_stream(device: Any = None) -> Stream:
    own = _thread.stream
    return own if own and own.device.index == devices.index_of(device) else default_stream(device)


def set_stream(stream: Stream | None) -> None:
    _thread.stream = stream or _thread.stream


def stream(stream: Stream | None) -> Stream:
    return stream or current_stream()
