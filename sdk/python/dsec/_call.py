"""A call of libdsec in flight, and what it yields as Python values."""

import contextlib
import ctypes
import errno
import json
import os
from collections.abc import Generator
from typing import Any

from dsec import _native, errors
from dsec._native import Code, copy, function
from dsec.results import (
    CallResult,
    CallResults,
    Change,
    FileInfo,
    Image,
    Record,
    Result,
    Run,
    Verdict,
)

_ERRORS: dict[int, type[errors.Error]] = {
    Code.INVALID: errors.InvalidArgument,
    Code.CONFLICT: errors.Conflict,
    Code.UNAVAILABLE: errors.Unavailable,
    Code.UNKNOWN: errors.Unavailable,
    Code.TIMEOUT: errors.Unavailable,
    Code.NOT_FOUND: errors.NotFound,
    Code.DENIED: errors.Denied,
    Code.QUOTA: errors.QuotaExceeded,
    Code.PREEMPTED: errors.Preempted,
    Code.SANDBOX_LOST: errors.SandboxLost,
    Code.CANCELLED: errors.Cancelled,
}
# For a file that fails a call which is not about files, such as the source of an import.
_OS_ERRORS: dict[int, type[errors.Error]] = {
    errno.ENOENT: errors.NotFound,
    errno.ENOTDIR: errors.NotFound,
    errno.EACCES: errors.Denied,
    errno.EPERM: errors.Denied,
}


def error_from(failure: Any) -> errors.Error:
    kind = (
        _OS_ERRORS.get(failure.os_errno) if failure.code == Code.FILE else _ERRORS.get(failure.code)
    )
    return (kind or errors.PlatformError)(failure.text.decode(errors="replace"))


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


_DECODER = json.JSONDecoder(object_pairs_hook=Record)


def parse(document: bytes) -> Any:
    return _DECODER.decode(document.decode(errors="replace"))


def _entries(yielded: Any) -> Any:
    return yielded.entries[: yielded.entry_count] if yielded.entry_count else []


def _fetched(yielded: Any) -> dict[str, bytes]:
    return {decode(entry.name): copy(entry.data) for entry in _entries(yielded)}


def _result_fields(yielded: Any) -> dict[str, Any]:
    return {
        "outcome": decode(yielded.outcome),
        "exit_code": yielded.exit_code,
        "signal": yielded.signal or None,
        "stdout": copy(yielded.out),
        "stderr": copy(yielded.err),
        "truncated": bool(yielded.truncated),
        "stdout_total": yielded.out_total,
        "stderr_total": yielded.err_total,
        "duration": yielded.duration_us / 1e6,
        "cpu_time": yielded.cpu_us / 1e6,
        "peak_memory": yielded.peak_memory_bytes,
        "replayed": bool(yielded.replayed),
        "shell_ended": bool(yielded.shell_ended),
        "shell_restarted": bool(yielded.shell_restarted),
    }


def _run(address: int) -> Run:
    yielded = _native.Yield.from_address(address)
    return Run(**_result_fields(yielded), files=_fetched(yielded))


class Owned:
    """A pointer of libdsec that is freed with its last reference."""

    pointer: int | None = None

    def __init__(self, kind: str, pointer: int | None) -> None:
        self._free = function(kind + "_free")
        self.pointer = pointer

    def free(self) -> None:
        pointer, self.pointer = self.pointer, None
        if pointer:
            self._free(pointer)

    __del__ = free

    def __reduce__(self) -> str:
        raise TypeError("handles cannot be pickled or copied: attach by name or id instead")


def create(kind: str, *arguments: object) -> Owned:
    """Calls dsec_<kind>_new()."""
    pointer, failure = ctypes.c_void_p(), _native.Failure()
    if function(f"{kind}_new")(*arguments, pointer, failure) < 0:
        raise error_from(failure)
    return Owned(kind, pointer.value)


class Call(Owned):
    """Starts dsec_<name>(). `yield from call` gives it back once it has succeeded, or raises."""

    timeout: float | None = None
    """Seconds after which the driver stops waiting, and raises TimeoutError."""
    lasting = False
    """It runs on when its waiter gives up, and may be waited for again."""

    _status = _native.PENDING

    def __init__(self, name: str, subject: Owned, *arguments: object, os_errors: bool = False):
        Owned.__init__(self, "call", function(name)(subject.pointer, *arguments))
        self._os_errors = os_errors

    def wait(self, timeout_ms: int) -> bool:
        """Returns whether the call has finished."""
        if self._status == _native.PENDING:
            self._status = function("call_wait")(self.pointer, timeout_ms, None)
        return self._status != _native.PENDING

    def __iter__(self) -> Generator["Call", None, "Call"]:
        yield self
        return self.check()

    def check(self) -> "Call":
        """Raises the error of a call that has finished, if it has one."""
        self.wait(0)
        if self._status < 0:
            raise self._error()
        return self

    def _error(self) -> Exception:
        failure = _native.Failure()
        function("call_wait")(self.pointer, 0, failure)
        message = failure.text.decode(errors="replace")
        if failure.code == Code.FILE and self._os_errors:
            return OSError(failure.os_errno, message or os.strerror(failure.os_errno))
        if failure.code == Code.SANDBOX_ENDED:
            yielded = self.yielded
            return errors.SandboxEnded(message, decode(yielded.reason), bool(yielded.agent_caused))
        return error_from(failure)

    @property
    def yielded(self) -> Any:
        """The `struct dsec_result`. It is valid only while this object lives."""
        return function("call_result")(self.pointer).contents

    def take(self, kind: str) -> Owned:
        return Owned(kind, function(f"call_take_{kind}")(self.pointer))

    def data(self) -> bytes:
        return copy(self.yielded.data)

    def document(self) -> bytes:
        return copy(self.yielded.json) or b"null"

    def json(self) -> Any:
        return parse(self.document())

    def records(self) -> list[Record]:
        return list(self.json())

    def rows(self) -> list[Record]:
        """Of a view. An episode's `info` is text there, since a client in C may write anything."""
        rows = self.records()
        for row in rows:
            if isinstance(row.get("info"), str):
                with contextlib.suppress(ValueError):
                    row["info"] = parse(row["info"].encode())
        return rows

    def change(self) -> Change:
        return Change(bool(self.yielded.replayed))

    def image(self) -> Image:
        facts = self.json()
        image = Image(f"{facts.name}@{facts.version}")
        image.name, image.version, image.digest = facts.name, facts.version, facts.digest
        image.config = facts.get("config") or Record()
        return image

    def build_log(self) -> str:
        block, log = ctypes.create_string_buffer(1 << 16), bytearray()
        while size := function("image_build_log")(self.pointer, block, len(block)):
            log += block.raw[:size]
        return log.decode(errors="replace")

    def files(self) -> list[FileInfo]:
        return [
            FileInfo(
                name=decode(entry.name),
                size=entry.size,
                mode=entry.mode,
                uid=entry.uid,
                gid=entry.gid,
                modified=entry.modified_ns / 1e9,
                link_target=decode(entry.link_target) or None,
            )
            for entry in _entries(self.yielded)
        ]

    def result(self) -> Result:
        return Result(**_result_fields(self.yielded))

    def verdict(self) -> Verdict:
        facts = self.json()
        return Verdict(
            **_result_fields(self.yielded),
            name=facts.name,
            files=_fetched(self.yielded),
            violations=facts.violations,
            inputs=facts.inputs,
            same=facts.get("same"),
        )

    def _function_fields(self, yielded: Any) -> dict[str, Any]:
        return {
            "id": self.json().id,
            "compile": _run(yielded.compile) if yielded.compile else None,
            "queued": yielded.queued_us / 1e6,
        }

    def function_result(self) -> CallResult:
        yielded = self.yielded
        return CallResult(
            **_result_fields(yielded),
            **self._function_fields(yielded),
            files=_fetched(yielded),
            ran=yielded.result_count > 0,
        )

    def function_results(self) -> CallResults:
        yielded = self.yielded
        results = [_run(address) for address in yielded.results[: yielded.result_count]]
        return CallResults(**self._function_fields(yielded), results=results)
