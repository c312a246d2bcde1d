"""A stack under measurement, driven through the `dsec` command."""

import configparser
import contextlib
import json
import os
import secrets
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import dsec
from rig import processes

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DSEC_BUILD", ROOT / "build"))
# Java's optimising compiler would make Kafka faster in the second half, and hide a growing cost.
STEADY_KAFKA = {"stack.java_options": "-Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1"}
CACHE = Path(os.environ.get("DSEC_STACK_CACHE", "/var/cache/dsec"))
COMPILING_SHARE_MAX = 0.03


def _settings(path: Path) -> configparser.ConfigParser:
    file = configparser.ConfigParser(interpolation=None)
    file.optionxform = str  # type: ignore[assignment,method-assign]
    file.read(path)
    return file


class Stack:
    def __init__(self, home: Path) -> None:
        self.home = home

    def configure(self, settings: Mapping[str, object]) -> None:
        """Adds {"section.name": value} to dsec.conf. It counts for services started later."""
        file = _settings(self.home / "dsec.conf")
        for key, value in settings.items():
            section, _, name = key.partition(".")
            file.read_dict({section: {name: str(value)}})
        with (self.home / "dsec.conf").open("w") as stream:
            file.write(stream)

    def setting(self, key: str, default: str = "") -> str:
        """A setting that the services run with, such as "kafka.brokers"."""
        section, _, name = key.partition(".")
        return _settings(self.home / "services.conf").get(section, name, fallback=default)

    def cli(self, *arguments: object, **variables: str) -> str:
        command = [BUILD / "bin/dsec", "--home", self.home, *arguments]
        return subprocess.check_output(
            list(map(str, command)), stdin=subprocess.DEVNULL, text=True, env=os.environ | variables
        )

    def client(self) -> dsec.Client:
        return dsec.Client(home=str(self.home))

    @contextlib.contextmanager
    def job(self) -> Iterator[dsec.Job]:
        """A new job on a new client, which ends with the block."""
        with self.client() as client:
            job = client.job(f"bench-{secrets.token_hex(4)}")
            try:
                yield job
            finally:
                job.end()

    def pids(self) -> dict[str, int]:
        """The services that run, by name: "kafka", "postgres", "placer", "lifecycle" and so on."""
        services = json.loads(self.cli("status", "--json"))["services"]
        return {service["name"]: service["pid"] for service in services if service["running"]}

    def warm_up(self, seconds_max: float) -> None:
        """Runs episodes until Java has all but stopped compiling the broker."""
        broker = self.pids().get("kafka")
        deadline = time.monotonic() + seconds_max
        with self.job() as job:
            while broker and (began := time.monotonic()) < deadline:
                before_s = processes.threads_cpu_seconds(broker, "Compiler")
                while time.monotonic() < min(began + 2, deadline):
                    episodes = [job.episode(secrets.token_hex(8)) for _ in range(20)]
                    episodes[0].sandbox("busybox", runtime="direct").run(["true"])
                    episodes[0].end()
                spent_s = processes.threads_cpu_seconds(broker, "Compiler") - before_s
                if 0 <= spent_s < COMPILING_SHARE_MAX * (time.monotonic() - began):
                    return

    def cpu_meter(self, **others: int) -> processes.CpuMeter:
        """Counts from now the CPU time of each service, this process, and the others named."""
        return processes.CpuMeter({**self.pids(), "client": os.getpid(), **others})
