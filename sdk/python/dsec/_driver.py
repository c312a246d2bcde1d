"""One definition of each operation, run by blocking or by asyncio.

An operation is a generator that yields each Call that it must wait for. A class that also derives
from Blocking gets a plain method for each of its operations, and one that derives from Awaited
gets a coroutine method. The overloads of `operation.__get__` tell type checkers the same.
"""

import asyncio
import ctypes
import functools
import inspect
import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from dsec._call import Call, create
from dsec._native import function

P = ParamSpec("P")
T = TypeVar("T")
Steps = Generator[Call, None, T]

# Python handles a signal only between calls into C, and only in the main thread.
_MAIN_THREAD_SLICE_S = 0.05
_OTHER_THREAD_SLICE_S = 3600.0


def _timed_out(call: Call) -> TimeoutError:
    return TimeoutError(f"still waiting after {call.timeout} s")


def _block_on(call: Call) -> None:
    main = threading.current_thread() is threading.main_thread()
    slice_s = _MAIN_THREAD_SLICE_S if main else _OTHER_THREAD_SLICE_S
    left = math.inf if call.timeout is None else call.timeout
    deadline = time.monotonic() + left
    while not call.wait(math.ceil(min(slice_s, left) * 1000)):
        left = deadline - time.monotonic()
        if left <= 0:
            raise _timed_out(call)


class _Notifier:
    """Wakes the tasks of one event loop when libdsec's queue announces their calls."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._queue = create("queue")
        self._tags = itertools.count()
        self._futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(function("queue_fd")(self._queue.pointer), self._drain)

    def watch(self, call: Call) -> tuple[int, asyncio.Future[None]]:
        """A future that is done once the call is, and the tag by which to `forget` it."""
        tag = next(self._tags)
        future = self._futures[tag] = asyncio.get_running_loop().create_future()
        function("queue_watch")(self._queue.pointer, call.pointer, tag)
        return tag, future

    def forget(self, tag: int) -> None:
        del self._futures[tag]

    def _drain(self) -> None:
        tag, take = ctypes.c_uint64(), function("queue_next")
        place = ctypes.byref(tag)
        while take(self._queue.pointer, place):
            future = self._futures.get(tag.value)
            if future is not None and not future.done():
                future.set_result(None)


_notifiers = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Notifier]()


def _notifier() -> _Notifier:
    loop = asyncio.get_running_loop()
    return _notifiers.get(loop) or _notifiers.setdefault(loop, _Notifier(loop))


async def _await_in_time(call: Call, finished: asyncio.Future[None]) -> None:
    try:
        await asyncio.wait_for(finished, call.timeout)
    except asyncio.TimeoutError:
        if not call.wait(0):
            raise _timed_out(call) from None


def _abandon(steps: Steps[T], call: Call) -> None:
    if not call.lasting:
        call.free()  # Cancels it now, rather than when the traceback is dropped.
    steps.close()


def run_blocking(steps: Steps[T]) -> T:
    while True:
        try:
            call = next(steps)
        except StopIteration as stop:
            return cast(T, stop.value)
        try:
            _block_on(call)
        except BaseException:
            _abandon(steps, call)
            raise


async def run_awaited(steps: Steps[T]) -> T:
    notifier = _notifier()
    while True:
        try:
            call = next(steps)
        except StopIteration as stop:
            return cast(T, stop.value)
        tag, finished = notifier.watch(call)
        try:
            await (finished if call.timeout is None else _await_in_time(call, finished))
        except BaseException:
            _abandon(steps, call)
            raise
        finally:
            notifier.forget(tag)


class operation(Generic[P, T]):
    """Marks a generator as an operation."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps

    @overload
    def __get__(self, instance: "Blocking", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: "Awaited", owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> "operation[P, T]": ...
    def __get__(self, instance: object, owner: type) -> object:
        return self


class _Driven:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in dir(cls):
            member = inspect.getattr_static(cls, name, None)
            if isinstance(member, operation):
                method = functools.wraps(member.steps)(cls._method(member.steps))
                method.__qualname__ = f"{cls.__name__}.{name}"
                setattr(cls, name, method)

    @staticmethod
    def _method(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
        raise NotImplementedError


class Blocking(_Driven):
    @staticmethod
    def _method(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
        def method(*arguments: Any, **options: Any) -> Any:
            return run_blocking(steps(*arguments, **options))

        return method


class Awaited(_Driven):
    @staticmethod
    def _method(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
        async def method(*arguments: Any, **options: Any) -> Any:
            return await run_awaited(steps(*arguments, **options))

        return method
