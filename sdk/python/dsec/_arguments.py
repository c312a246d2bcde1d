"""Python values as C arguments.

libdsec judges what values mean. This refuses only what C could not see: a wrong type, a NUL that
would cut a string short, a number that would wrap, and a zero that would read as "the default".
"""

import functools
import json
import math
import numbers
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_char_p, c_double, pointer
from typing import Any, TypedDict

from dsec import _native
from dsec.errors import InvalidArgument

Path = str | os.PathLike[str]
Data = bytes | bytearray | memoryview | str
Step = int | str | None
Command = str | Sequence[Path]


def _refuse(what: str, wanted: str, value: object) -> InvalidArgument:
    return InvalidArgument(f"{what} must be {wanted}, not {type(value).__name__}")


def data(what: str, value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise _refuse(what, "bytes or a string", value)
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"{what} is not valid Unicode at position {error.start}") from None


def text(what: str, value: object) -> bytes:
    if type(value) is str and value.isascii() and "\0" not in value:
        return value.encode()
    if not isinstance(value, str | bytes | os.PathLike):
        raise _refuse(what, "a string", value)
    encoded = data(what, os.fspath(value))
    if b"\0" in encoded:
        raise InvalidArgument(f"{what} must not contain a NUL character")
    return encoded


def optional_text(what: str, value: object) -> bytes | None:
    if value == "":
        raise InvalidArgument(f"{what} must not be empty")
    return None if value is None else text(what, value)


def _items(what: str, wanted: str, values: object) -> Iterable[object]:
    if isinstance(values, list):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise _refuse(what, wanted, values)
    return values


@functools.lru_cache
def _strings_type(count: int) -> Any:
    """ctypes alone would make the type anew after each garbage collection."""
    return c_char_p * (count + 1)


def strings(what: str, values: object) -> Any:
    if values is None:
        return None
    each = f"each item of {what}"
    encoded = [text(each, value) for value in _items(what, "a list of strings", values)]
    return _strings_type(len(encoded))(*encoded)


def variables(what: str, values: object) -> Any:
    if values is None:
        return None
    if not isinstance(values, Mapping):
        raise _refuse(what, "a mapping of names to strings", values)
    pairs = []
    for name, value in values.items():
        encoded = text(f"each name in {what}", name)
        if not encoded or b"=" in encoded:
            raise InvalidArgument(f"names in {what} must not be empty or contain '='")
        pairs.append(encoded + b"=" + text(f"{what}[{name!r}]", value))
    return strings(what, pairs)


def integer(what: str, value: Any, least: int = 1, most: int = _native.NEVER) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise _refuse(what, "an integer", value)
    if not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise InvalidArgument(f"{what} must be {bound}, not {value}")
    return operator.index(value)


def number(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) and not hasattr(value, "__float__"):
        raise _refuse(what, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise InvalidArgument(f"{what} is too large") from None


def positive(what: str, value: object) -> float:
    converted = number(what, value)
    if not converted > 0:
        raise InvalidArgument(f"{what} must be more than 0, not {value}")
    return converted


def milliseconds(what: str, seconds: object) -> int:
    if seconds is None:
        return 0
    value = positive(what, seconds) * 1000
    return _native.NEVER if value == math.inf else integer(f"{what} in ms", math.ceil(value))


def step_key(step: object) -> bytes | None:
    if step is None or isinstance(step, str):
        return optional_text("step", step)
    if not hasattr(step, "__index__"):
        raise _refuse("step", "an integer or a string", step)
    return b"%d" % operator.index(step)


def step_options(step: Step) -> Any:
    return _native.options(_native.StepOptions, step=step_key(step))


def file_options(
    user: str | None, step: Step = None, mode: int | None = None, **flags: bool
) -> Any:
    return _native.options(
        _native.FileOptions,
        user=optional_text("user", user),
        step=step_key(step),
        mode=0 if mode is None else integer("mode", mode, most=0o7777),
        **{name: bool(value) for name, value in flags.items()},
    )


def end_options(reward: float | None, info: object) -> Any:
    options = _native.options(_native.EndOptions)
    if reward is not None:
        value = number("reward", reward)
        if not math.isfinite(value):
            raise InvalidArgument(f"reward must be finite, not {value}")
        options.reward = pointer(c_double(value))
    if info is not None:
        try:
            options.info = json.dumps(info, allow_nan=False, separators=(",", ":")).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArgument(f"info cannot be written as JSON: {error}") from None
    return options


class CommandOptions(TypedDict, total=False):
    """What `run`, `spawn`, a shell's `run` and `grade` accept. None means the default."""

    cwd: Path | None
    env: Mapping[str, str] | None
    secrets: Mapping[str, str] | None
    user: str | None
    stdin: Data | None
    timeout: float | None
    max_output: int | None
    step: Step


class SandboxOptions(TypedDict, total=False):
    """What `sandbox` accepts. Times are seconds, and None means the default."""

    name: str | None
    backend: str | None
    runtime: str | None
    layers: Sequence[str] | None
    cpus: float | None
    memory_mb: int | None
    disk_mb: int | None
    pids: int | None
    env: Mapping[str, str] | None
    secrets: Mapping[str, str] | None
    user: str | None
    start: bool | None
    network: Sequence[str] | str | None
    link: str | None
    protect: Sequence[Path] | None
    qos: str | None
    idle_timeout: float | None
    pause_after: float | None
    ttl: float | None
    create_timeout: float | None
    devices: Sequence[str] | None
    exclusive_devices: bool | None
    ends_episode: bool | None
    metadata: str | None
    pause_at_ttl: bool | None
    stay_paused: bool | None
    unpinned: bool | None
    start_at_home: bool | None
    sample_every: float | None
    node_labels: Sequence[str] | None


class CallOptions(TypedDict, total=False):
    """What `call` and `call_many` accept. Times are seconds, and None means the default."""

    files: Mapping[str, Data] | None
    fetch_files: Sequence[Path] | None
    timeout: float | None
    cpu_timeout: float | None
    compile_timeout: float | None
    queue_timeout: float | None
    max_output: int | None
    memory_mb: int | None
    compile_memory_mb: int | None
    image: str | None
    devices: Sequence[str] | None
    exclusive_devices: bool | None


def patience(timeout: float | None) -> float | None:
    return None if timeout is None else max(0.0, number("timeout", timeout))


def network(what: str, rules: object) -> Any:
    return strings(what, [rules] if isinstance(rules, str) else rules or [])


def _fill(structure: Any, known: Mapping[str, Any], given: Mapping[str, object]) -> Any:
    """Each entry of `known` is an option's conversion. Times go to members that end in _ms."""
    options = _native.options(structure)
    for name, value in given.items():
        convert = known.get(name)
        if convert is None:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None:
            setattr(
                options, f"{name}_ms" if convert is milliseconds else name, convert(name, value)
            )
    return options


_COMMAND_OPTIONS = {
    **dict.fromkeys(("cwd", "user"), optional_text),
    **dict.fromkeys(("env", "secrets"), variables),
    "timeout": milliseconds,
    "max_output": integer,
    "step": lambda _, step: step_key(step),
}
_SANDBOX_OPTIONS = {
    **dict.fromkeys(("name", "backend", "runtime", "user", "link", "qos"), optional_text),
    **dict.fromkeys(("layers", "protect", "devices", "node_labels"), strings),
    **dict.fromkeys(("memory_mb", "disk_mb", "pids"), integer),
    **dict.fromkeys(("env", "secrets"), variables),
    **dict.fromkeys(("idle_timeout", "pause_after", "ttl", "create_timeout"), milliseconds),
    "cpus": positive,
    **dict.fromkeys(("start", "exclusive_devices", "ends_episode"), lambda _, flag: bool(flag)),
    "network": network,
    "metadata": optional_text,
    "sample_every": milliseconds,
    **dict.fromkeys(
        ("pause_at_ttl", "stay_paused", "unpinned", "start_at_home"), lambda _, flag: bool(flag)
    ),
}

_CALL_OPTIONS = {
    **dict.fromkeys(("timeout", "cpu_timeout", "compile_timeout", "queue_timeout"), milliseconds),
    **dict.fromkeys(("max_output", "memory_mb", "compile_memory_mb"), integer),
    **dict.fromkeys(("fetch_files", "devices"), strings),
    "image": optional_text,
    "exclusive_devices": lambda _, exclusive: bool(exclusive),
}


def _span(what: str, value: object) -> Any:
    """A `struct dsec_bytes`. Whatever it is put into keeps the bytes alive."""
    encoded = data(what, value)
    return _native.LentBytes(encoded, len(encoded))


def spans(what: str, values: object) -> Any:
    given = _items(what, "a list of bytes or strings", values)
    items = [_span(f"each item of {what}", value) for value in given]
    return (_native.LentBytes * len(items))(*items)


def call_options(language: str, stdin: Data | None, given: CallOptions) -> Any:
    rest = dict(given)
    files = rest.pop("files", None)
    options = _fill(_native.FunctionOptions, _CALL_OPTIONS, rest)
    options.language = optional_text("language", language)
    if stdin is not None:
        encoded = data("stdin", stdin)
        options.input, options.input_size = encoded, len(encoded)
    if files is not None:
        if not isinstance(files, Mapping):
            raise _refuse("files", "a mapping of paths to bytes or strings", files)
        entries = [
            _native.LentEntry(
                name=text("each path in files", path), data=_span(f"files[{path!r}]", item)
            )
            for path, item in files.items()
        ]
        options.files, options.file_count = (
            (_native.LentEntry * len(entries))(*entries),
            len(entries),
        )
    return options


def _set_command(options: Any, command: Command) -> None:
    if isinstance(command, str | bytes):
        options.script = text("command", command)
    else:
        options.argv = strings("command", command)


def worker_options(command: Command, sdk: bool, **given: object) -> Any:
    options = _fill(_native.WorkerOptions, {**_COMMAND_OPTIONS, "sandbox_network": network}, given)
    options.without_sdk = not sdk
    _set_command(options, command)
    return options


def run_options(command: Command, given: CommandOptions) -> Any:
    rest = dict(given)
    stdin = rest.pop("stdin", None)
    options = _fill(_native.RunOptions, _COMMAND_OPTIONS, rest)
    _set_command(options, command)
    if stdin is not None:
        encoded = data("stdin", stdin)
        options.input, options.input_size = encoded, len(encoded)
    return options


def sandbox_options(given: SandboxOptions) -> Any:
    return _fill(_native.SandboxOptions, _SANDBOX_OPTIONS, given)
