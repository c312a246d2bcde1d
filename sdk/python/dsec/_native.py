"""dsec.h in ctypes. tests/python/test_abi.py holds the two together."""

import ctypes
import enum
import functools
import os
from collections.abc import Callable, Mapping
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from dsec.errors import Error

NEVER = 2**63 - 1
QUOTA_ZERO = -(2**63)
PENDING = 1
END, STDOUT, STDERR = range(3)

c_strings = POINTER(c_char_p)


class Code(enum.IntEnum):
    INVALID = -1
    CONFLICT = -2
    UNAVAILABLE = -3
    UNKNOWN = -4
    OS = -5
    NOT_FOUND = -6
    DENIED = -7
    QUOTA = -8
    PREEMPTED = -9
    SANDBOX_ENDED = -10
    SANDBOX_LOST = -11
    PLATFORM = -12
    FILE = -13
    CANCELLED = -14
    TIMEOUT = -15


def _struct(name: str, /, **members: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(members.items()), "__slots__": ()})


def _options(kind: str, /, **members: Any) -> Any:
    return _struct(f"dsec_{kind}_options", size=c_size_t, **members)


Failure = _struct("dsec_error", code=c_int, os_errno=c_int, text=ctypes.c_char * 512)
Bytes = _struct("dsec_bytes", data=c_void_p, size=c_size_t)
Entry = _struct(
    "dsec_entry",
    name=c_char_p,
    link_target=c_char_p,
    data=Bytes,
    size=c_uint64,
    modified_ns=c_int64,
    mode=c_uint32,
    uid=c_uint32,
    gid=c_uint32,
    link_mode=c_uint32,
)
# The same two as arguments: a c_char_p keeps its bytes alive.
LentBytes = _struct("dsec_bytes", data=c_char_p, size=c_size_t)
LentEntry = _struct("dsec_entry", **{**dict(Entry._fields_), "data": LentBytes})
Yield = _struct(
    "dsec_result",
    outcome=c_char_p,
    out=Bytes,
    err=Bytes,
    out_total=c_uint64,
    err_total=c_uint64,
    duration_us=c_uint64,
    cpu_us=c_uint64,
    peak_memory_bytes=c_uint64,
    exit_code=c_int32,
    signal=c_int32,
    truncated=c_uint32,
    replayed=c_uint32,
    data=Bytes,
    json=Bytes,
    entries=POINTER(Entry),
    entry_count=c_size_t,
    offset=c_uint64,
    channel=c_uint32,
    found=c_uint32,
    reason=c_char_p,
    agent_caused=c_uint32,
    shell_ended=c_uint32,
    shell_restarted=c_uint32,
    compile=c_void_p,
    results=POINTER(c_void_p),
    result_count=c_size_t,
    queued_us=c_uint64,
)
ClientOptions = _options(
    "client",
    config=c_char_p,
    home=c_char_p,
    settings=c_strings,
    retry_ms=c_int64,
    gateway=c_char_p,
    token=c_char_p,
)
ListOptions = _options(
    "list", job=c_char_p, episode=c_char_p, sandbox=c_char_p, live_only=c_int64, columns=c_strings
)
ExportOptions = _options("export", job_id=c_char_p, episode=c_char_p)
EventsOptions = _options("events", job=c_char_p, follow=c_int64)
JobOptions = _options("job", lease_ms=c_int64, grace_ms=c_int64, attempt=c_int64, kill_on=c_strings)
StepOptions = _options("step", step=c_char_p)
EndOptions = _options("end", reward=POINTER(c_double), info=c_char_p)
SandboxOptions = _options(
    "sandbox",
    name=c_char_p,
    backend=c_char_p,
    runtime=c_char_p,
    layers=c_strings,
    cpus=c_double,
    memory_mb=c_int64,
    disk_mb=c_int64,
    pids=c_int64,
    env=c_strings,
    secrets=c_strings,
    user=c_char_p,
    start=c_int64,
    network=c_strings,
    link=c_char_p,
    protect=c_strings,
    qos=c_char_p,
    idle_timeout_ms=c_int64,
    pause_after_ms=c_int64,
    ttl_ms=c_int64,
    create_timeout_ms=c_int64,
    devices=c_strings,
    exclusive_devices=c_int64,
    ends_episode=c_int64,
    metadata=c_char_p,
    pause_at_ttl=c_int64,
    stay_paused=c_int64,
    unpinned=c_int64,
    start_at_home=c_int64,
    sample_every_ms=c_int64,
    node_labels=c_strings,
)
PackOptions = _options(
    "pack", step=c_char_p, exclude=c_strings, scrub_git=c_strings, standalone=c_int64
)
ForkOptions = _options("fork", step=c_char_p, name=c_char_p, memory=c_int64, ttl_ms=c_int64)
ReplayOptions = _options(
    "replay", into=c_void_p, name=c_char_p, keep_going=c_int64, secrets=c_strings
)
RunOptions = _options(
    "run",
    argv=c_strings,
    script=c_char_p,
    cwd=c_char_p,
    env=c_strings,
    user=c_char_p,
    input=c_char_p,
    input_size=c_size_t,
    timeout_ms=c_int64,
    max_output=c_int64,
    step=c_char_p,
    shell=c_char_p,
    rows=c_int64,
    columns=c_int64,
    paced=c_int64,
    secrets=c_strings,
    patience_ms=c_int64,
    no_input=c_int64,
)
FileOptions = _options(
    "file",
    user=c_char_p,
    step=c_char_p,
    mode=c_int64,
    recursive=c_int64,
    no_follow=c_int64,
    inner_links=c_int64,
    max_size=c_int64,
    patience_ms=c_int64,
    privileged=c_int64,
)
MouseOptions = _options(
    "mouse",
    step=c_char_p,
    x=c_int64,
    y=c_int64,
    button=c_char_p,
    clicks=c_int64,
    drags=c_int64,
    to_x=c_int64,
    to_y=c_int64,
    scroll=c_int64,
)
WorkerOptions = _options(
    "worker",
    argv=c_strings,
    script=c_char_p,
    cwd=c_char_p,
    timeout_ms=c_int64,
    max_output=c_int64,
    sandbox_network=c_strings,
    without_sdk=c_int64,
)
GradeOptions = _options(
    "grade",
    name=c_char_p,
    keep=c_strings,
    exclude=c_strings,
    layers=c_strings,
    fetch_files=c_strings,
    live=c_int64,
)
FunctionOptions = _options(
    "function",
    language=c_char_p,
    image=c_char_p,
    input=c_char_p,
    input_size=c_size_t,
    files=POINTER(LentEntry),
    file_count=c_size_t,
    fetch_files=c_strings,
    timeout_ms=c_int64,
    cpu_timeout_ms=c_int64,
    compile_timeout_ms=c_int64,
    max_output=c_int64,
    memory_mb=c_int64,
    compile_memory_mb=c_int64,
    queue_timeout_ms=c_int64,
    devices=c_strings,
    exclusive_devices=c_int64,
)
ImportOptions = _options(
    "import",
    hidden=c_int64,
    scrub_git=c_strings,
    format=c_char_p,
    init=c_char_p,
    firmware=c_char_p,
    hardware=c_char_p,
)
BuildOptions = _options(
    "build",
    file=c_char_p,
    target=c_char_p,
    arguments=c_strings,
    registry=c_char_p,
    hidden=c_int64,
    no_cache=c_int64,
    network=c_strings,
    cpus=c_double,
    memory_mb=c_int64,
    disk_mb=c_int64,
    timeout_ms=c_int64,
)
QuotaOptions = _options(
    "quota", sandboxes=c_int64, cpu_millis=c_int64, memory_mb=c_int64, devices=c_int64
)
GrantOptions = _options("grant", project=c_char_p, rights=c_char_p, job=c_char_p, ttl_ms=c_int64)

# Operations take a handle and return a call. These are their other arguments.
_OPERATIONS: Mapping[str, tuple[Any, ...]] = {
    "client_close": (),
    "list": (c_char_p, POINTER(ListOptions)),
    "events": (POINTER(EventsOptions),),
    "export": (c_char_p, POINTER(ExportOptions)),
    "stream_read": (),
    "stream_write": (c_char_p, c_size_t),
    "job_open": (c_char_p, POINTER(JobOptions)),
    "job_get": (c_char_p,),
    "job_describe": (),
    "job_preempt": (),
    "job_end": (),
    "job_remove": (),
    "job_call": (c_char_p, c_size_t, POINTER(FunctionOptions)),
    "job_call_many": (c_char_p, c_size_t, POINTER(LentBytes), c_size_t, POINTER(FunctionOptions)),
    "episode_open": (c_char_p,),
    "episode_get": (c_char_p,),
    "episode_describe": (),
    "episode_save": (c_char_p, c_size_t, POINTER(StepOptions)),
    "episode_load": (),
    "episode_end": (POINTER(EndOptions),),
    "sandbox_open": (c_char_p, POINTER(SandboxOptions)),
    "sandbox_temporary": (c_char_p, POINTER(SandboxOptions)),
    "sandbox_get": (c_char_p,),
    "sandbox_describe": (),
    "sandbox_pause": (POINTER(StepOptions),),
    "sandbox_resume": (POINTER(StepOptions),),
    "sandbox_stop": (POINTER(StepOptions),),
    "sandbox_set_network": (c_strings, POINTER(StepOptions)),
    "sandbox_steps": (),
    "sandbox_set_ttl": (c_int64, POINTER(StepOptions)),
    "sandbox_usage": (c_int64,),
    "sandbox_connect": (c_int,),
    "sandbox_pack_diff": (c_char_p, POINTER(PackOptions)),
    "sandbox_fork": (POINTER(c_void_p), c_size_t, POINTER(ForkOptions)),
    "sandbox_replay": (POINTER(ReplayOptions),),
    "run": (POINTER(RunOptions),),
    "spawn": (POINTER(RunOptions),),
    "shell_open": (POINTER(RunOptions),),
    "shell_close": (c_char_p, POINTER(StepOptions)),
    "process_attach": (c_char_p, c_uint64, c_uint64),
    "process_list": (),
    "process_read": (),
    "process_write": (c_char_p, c_size_t, POINTER(StepOptions)),
    "process_signal": (c_int, POINTER(StepOptions)),
    "process_resize": (c_int, c_int),
    "process_wait": (),
    "file_read": (c_char_p, POINTER(FileOptions)),
    "file_write": (c_char_p, c_char_p, c_size_t, POINTER(FileOptions)),
    "file_stat": (c_char_p, POINTER(FileOptions)),
    "file_list": (c_char_p, POINTER(FileOptions)),
    "file_mkdir": (c_char_p, POINTER(FileOptions)),
    "file_move": (c_char_p, c_char_p, POINTER(FileOptions)),
    "file_remove": (c_char_p, POINTER(FileOptions)),
    "upload": (c_char_p, c_char_p, POINTER(FileOptions)),
    "download": (c_char_p, c_char_p, POINTER(FileOptions)),
    "screenshot": (),
    "keyboard_type": (c_char_p, POINTER(StepOptions)),
    "keyboard_press": (c_char_p, POINTER(StepOptions)),
    "mouse": (POINTER(MouseOptions),),
    "console_read": (c_uint64, c_int64),
    "console_write": (c_char_p, c_size_t, POINTER(StepOptions)),
    "grade": (POINTER(RunOptions), POINTER(GradeOptions)),
    "regrade": (c_char_p,),
    "worker_open": (c_char_p, POINTER(WorkerOptions), POINTER(SandboxOptions)),
    "worker_wait": (),
    "worker_output": (),
    "episode_own": (),
    "sandbox_find": (c_char_p,),
    "image_import": (c_char_p, c_char_p, POINTER(ImportOptions)),
    "image_build": (c_char_p, c_char_p, POINTER(BuildOptions)),
    "image_pull": (c_char_p, c_char_p),
    "image_remove": (c_char_p,),
    "image_gc": (),
    "project_create": (c_char_p, POINTER(QuotaOptions)),
    "project_set": (c_char_p, POINTER(QuotaOptions)),
    "project_remove": (c_char_p,),
    "grant_create": (c_char_p, POINTER(GrantOptions)),
    "grant_revoke": (c_char_p,),
}
_YIELDED = ("job", "episode", "sandbox", "process", "stream")
_NAMES = ("job_name", "job_id", "episode_name", "sandbox_id", "sandbox_name", "process_id")

# Each function's result, then its arguments.
PROTOTYPES: Mapping[str, tuple[Any, ...]] = {
    "call_wait": (c_int, c_void_p, c_int64, POINTER(Failure)),
    "call_result": (POINTER(Yield), c_void_p),
    "image_build_log": (c_size_t, c_void_p, c_char_p, c_size_t),
    "queue_new": (c_int, POINTER(c_void_p), POINTER(Failure)),
    "queue_fd": (c_int, c_void_p),
    "queue_watch": (None, c_void_p, c_void_p, c_uint64),
    "queue_next": (c_int, c_void_p, POINTER(c_uint64)),
    "client_new": (c_int, POINTER(ClientOptions), POINTER(c_void_p), POINTER(Failure)),
    **{name: (c_void_p, c_void_p, *arguments) for name, arguments in _OPERATIONS.items()},
    **dict.fromkeys(_NAMES, (c_char_p, c_void_p)),
    **{f"call_take_{kind}": (c_void_p, c_void_p) for kind in _YIELDED},
    **{f"{kind}_free": (None, c_void_p) for kind in (*_YIELDED, "call", "queue", "client")},
}


@functools.cache
def library() -> ctypes.CDLL:
    """Loads $DSEC_LIBRARY, else the package's own libdsec, else the system's."""
    bundled = Path(__file__).with_name("libdsec.so")
    path = os.environ.get("DSEC_LIBRARY") or (str(bundled) if bundled.exists() else bundled.name)
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise Error(
            f"cannot load libdsec: {error}. Install the package with pip from its checkout, "
            "or set DSEC_LIBRARY to the library's path."
        ) from None
    return loaded


@functools.cache
def function(name: str) -> Any:
    """The C function `dsec_<name>`. It releases the interpreter's lock while it runs."""
    try:
        found = library()[f"dsec_{name}"]
    except AttributeError as error:
        raise Error(f"libdsec is older than this package: {error}") from None
    found.restype, *found.argtypes = PROTOTYPES[name]
    return found


# Unlike ctypes.string_at, it goes past 2 GiB.
_bytes_at: Callable[[int | None, int], bytes] = ctypes.PYFUNCTYPE(
    ctypes.py_object, c_void_p, ctypes.c_ssize_t
)(("PyBytes_FromStringAndSize", ctypes.pythonapi))


def options(structure: Any, /, **members: object) -> Any:
    """DSEC_OPTIONS()."""
    return structure(size=ctypes.sizeof(structure), **members)


def copy(span: Any) -> bytes:
    """The contents of a `struct dsec_bytes`."""
    return _bytes_at(span.data, span.size)
