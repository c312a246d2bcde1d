"""The way in: a client of one stack."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Coroutine, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TextIO, TypeVar

from dsec import _arguments as convert
from dsec import _native, job, sandbox, streams, worker
from dsec._arguments import Path, SandboxOptions
from dsec._call import Call, Owned, create
from dsec._driver import Awaited, Blocking, Steps, operation, run_awaited, run_blocking
from dsec._projects import Projects
from dsec.job import AsyncEpisode, AsyncJob, Episode, EpisodeT, Job
from dsec.results import Image, Record
from dsec.sandbox import AsyncSandbox, Sandbox, SandboxT

if TYPE_CHECKING:
    from typing_extensions import Unpack

JobT = TypeVar("JobT")

# Clients that this process made and has not closed. Their throw-aways end when it exits.
_open_clients = weakref.WeakSet[Owned]()
os.register_at_fork(after_in_child=_open_clients.clear)


def _close(client: Owned) -> Steps[None]:
    try:
        _open_clients.remove(client)
    except KeyError:
        return
    yield from Call("client_close", client)


@atexit.register
def _close_all() -> None:
    for client in list(_open_clients):
        run_blocking(_close(client))


class BaseClient(Projects, Generic[JobT, EpisodeT, SandboxT]):
    """One client serves any number of threads and tasks, but not the child of a fork."""

    _kind = "client"
    _classes: ClassVar[dict[str, Any]]

    def __init__(
        self,
        config: Path | None = None,
        *,
        home: Path | None = None,
        gateway: str | None = None,
        token: str | None = None,
        settings: Mapping[str, str] | None = None,
        retry: float | None = None,
    ) -> None:
        """Reads `config`, else the settings in `home`, $DSEC_CONFIG or $DSEC_HOME.

        With `gateway`, a URL, it uses no other address, and works in the project of `token`.
        `settings` win over the file. A call waits `retry` seconds for a service that is away.
        """
        options = _native.options(
            _native.ClientOptions,
            config=convert.optional_text("config", config),
            home=convert.optional_text("home", home),
            settings=convert.variables("settings", settings),
            retry_ms=convert.milliseconds("retry", retry),
            gateway=convert.optional_text("gateway", gateway),
            token=convert.optional_text("token", token),
        )
        self._client = self._native = create("client", options)
        self._family = self._classes
        _open_clients.add(self._client)

    @operation
    def close(self) -> Steps[None]:
        """Stops renewing leases and ends throw-away sandboxes, but never a named job."""
        return _close(self._client)

    @operation
    def job(
        self,
        name: str,
        *,
        lease: float | None = None,
        grace: float | None = None,
        attempt: int | None = None,
        kill_on: Sequence[str] | None = None,
    ) -> Steps[JobT]:
        """Creates the job, or attaches to it and resumes it.

        With no client for `lease` seconds (60; math.inf for never) it is preempted, and `grace`
        seconds later (24 h) reaped. A higher `attempt` starts episode names afresh. `kill_on`
        names the kinds of violation for which a sandbox is killed.
        """
        options = _native.options(
            _native.JobOptions,
            lease_ms=convert.milliseconds("lease", lease),
            grace_ms=convert.milliseconds("grace", grace),
            attempt=convert.integer("attempt", 0 if attempt is None else attempt, least=0),
            kill_on=convert.strings("kill_on", kill_on),
        )
        return self._open("job", "open", convert.text("name", name), options)

    @operation
    def get_job(self, name: str) -> Steps[JobT]:
        """Never creates, resumes or holds a lease."""
        return self._open("job", "get", convert.text("name", name))

    @operation
    def get_sandbox(self, id: str) -> Steps[SandboxT]:
        """Never creates, resumes or holds a lease."""
        return self._open("sandbox", "get", convert.text("id", id))

    @operation
    def own_episode(self) -> Steps[EpisodeT]:
        """Inside a worker: the episode that it works for."""
        return self._open("episode", "own")

    def _throw_away(self, image: str, options: SandboxOptions) -> Steps[SandboxT]:
        arguments = convert.text("image", image), convert.sandbox_options(options)
        sandbox: SandboxT = yield from self._open("sandbox", "temporary", *arguments)
        return sandbox

    def _open(self, kind: str, how: str, *arguments: object) -> Steps[Any]:
        return self._wrap(kind, (yield from Call(f"{kind}_{how}", self._client, *arguments)))

    @operation
    def view(
        self,
        name: str,
        *,
        job: str | None = None,
        episode: str | None = None,
        sandbox: str | None = None,
        live_only: bool = False,
        columns: Sequence[str] | None = None,
    ) -> Steps[list[Record]]:
        """Rows of a view: jobs, episodes, sandboxes, steps, projects, grants and the others.

        With `columns` they have only those, and the ones that order them.
        """
        options = _native.options(
            _native.ListOptions,
            job=convert.optional_text("job", job),
            episode=convert.optional_text("episode", episode),
            sandbox=convert.optional_text("sandbox", sandbox),
            live_only=bool(live_only),
            columns=convert.strings("columns", columns),
        )
        return (yield from Call("list", self._client, convert.text("name", name), options)).rows()

    @operation
    def import_image(
        self,
        source: Path,
        name: str,
        *,
        hidden: bool = False,
        scrub_git: Sequence[Path] | None = None,
        format: str | None = None,
        init: str | None = None,
        firmware: str | None = None,
        hardware: str | None = None,
    ) -> Steps[Image]:
        """Imports a directory, an archive, a bootable disk, or a reference as skopeo spells it.

        A `hidden` image mounts only in graders. `scrub_git` names repositories in the image to cut
        back to their current commit. The rest is for disks: `format` is "qcow2" or "raw", `init`
        "none", "add" or "present", `firmware` "bios" or "uefi", `hardware` "virtio" or "generic".
        """
        options = _native.options(
            _native.ImportOptions,
            hidden=bool(hidden),
            scrub_git=convert.strings("scrub_git", scrub_git),
            format=convert.optional_text("format", format),
            init=convert.optional_text("init", init),
            firmware=convert.optional_text("firmware", firmware),
            hardware=convert.optional_text("hardware", hardware),
        )
        arguments = convert.text("source", source), convert.text("name", name), options
        return (yield from Call("image_import", self._client, *arguments)).image()

    @operation
    def pull_image(self, name: str, *, registry: str | None = None) -> Steps[Image]:
        """The catalog's image of this name, or else the registry's, which is imported once.

        A name without a host is looked for in `registry` ("docker.io"), or with "" nowhere.
        """
        host = None if registry is None else convert.text("registry", registry)
        return (
            yield from Call("image_pull", self._client, convert.text("name", name), host)
        ).image()

    @operation
    def build_image(
        self,
        context: Path,
        name: str,
        *,
        file: Path | None = None,
        target: str | None = None,
        build_args: Mapping[str, str] | None = None,
        registry: str | None = None,
        hidden: bool = False,
        no_cache: bool = False,
        network: Sequence[str] | str | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        timeout: float | None = None,
        log: TextIO | None = None,
    ) -> Steps[Image]:
        """Builds the Dockerfile in the directory `context`. A failed step is InvalidArgument.

        `network`, the limits and `timeout` (an hour) apply to each RUN. When the build has ended,
        however it did, its steps and their output are written to `log`.
        """
        options = _native.options(
            _native.BuildOptions,
            file=convert.optional_text("file", file),
            target=convert.optional_text("target", target),
            arguments=convert.variables("build_args", build_args),
            registry=b"" if registry == "" else convert.optional_text("registry", registry),
            hidden=bool(hidden),
            no_cache=bool(no_cache),
            network=convert.network("network", network),
            cpus=0 if cpus is None else convert.positive("cpus", cpus),
            memory_mb=0 if memory_mb is None else convert.integer("memory_mb", memory_mb),
            disk_mb=0 if disk_mb is None else convert.integer("disk_mb", disk_mb),
            timeout_ms=convert.milliseconds("timeout", timeout),
        )
        arguments = convert.text("context", context), convert.text("name", name), options
        call = Call("image_build", self._client, *arguments)
        call.lasting = True  # An interrupted build has a log too, so it is freed here.
        try:
            return (yield from call).image()
        finally:
            text = call.build_log()
            call.free()
            if log is not None:
                log.write(text)

    @operation
    def remove_image(self, name: str) -> Steps[None]:
        """Removes one version ("name@3") or all."""
        yield from Call("image_remove", self._client, convert.text("name", name))

    @operation
    def collect_garbage(self) -> Steps[Record]:
        """Deletes from the store what nothing names, and says what was freed."""
        return Record((yield from Call("image_gc", self._client)).json())


class Client(BaseClient[Job, Episode, Sandbox], Blocking):
    _classes: ClassVar[dict[str, Any]] = {
        "job": job.Job,
        "episode": job.Episode,
        "sandbox": sandbox.Sandbox,
        "worker": worker.Worker,
        "shell": sandbox.Shell,
        "process": streams.Process,
        "connection": streams.Connection,
        "events": streams.Events,
    }

    def sandbox(self, image: str, **options: Unpack[SandboxOptions]) -> Sandbox:
        """A throw-away sandbox, ended with its `with` block or with the client."""
        return run_blocking(self._throw_away(image, options))

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Starting(Coroutine[Any, Any, AsyncSandbox]):
    """A coroutine that `async with` accepts as it is."""

    def __init__(self, coroutine: Coroutine[Any, Any, AsyncSandbox]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> AsyncSandbox:
        self._sandbox = await self._coroutine
        return self._sandbox

    async def __aexit__(self, *exception: object) -> None:
        await self._sandbox.__aexit__(*exception)


class AsyncClient(BaseClient[AsyncJob, AsyncEpisode, AsyncSandbox], Awaited):
    _classes: ClassVar[dict[str, Any]] = {
        "job": job.AsyncJob,
        "episode": job.AsyncEpisode,
        "sandbox": sandbox.AsyncSandbox,
        "worker": worker.AsyncWorker,
        "shell": sandbox.AsyncShell,
        "process": streams.AsyncProcess,
        "connection": streams.AsyncConnection,
        "events": streams.AsyncEvents,
    }

    def sandbox(self, image: str, **options: Unpack[SandboxOptions]) -> _Starting:
        """A throw-away sandbox. Await it, or use it in `async with`."""
        return _Starting(run_awaited(self._throw_away(image, options)))

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
