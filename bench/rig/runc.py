"""A peer: runc alone, on busybox, with a Docker-style seccomp profile."""

import contextlib
import json
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Podman's default, which derives from Docker's. It is installed with skopeo.
PROFILE = Path("/usr/share/containers/seccomp.json")


def seccomp_profile() -> dict[str, Any]:
    """The profile as podman would hand it to runc on x86-64, without added capabilities."""
    profile = json.loads(PROFILE.read_text())
    native = next(row for row in profile["archMap"] if row["architecture"] == "SCMP_ARCH_X86_64")
    return {
        "defaultAction": profile["defaultAction"],
        "defaultErrnoRet": profile["defaultErrnoRet"],
        "architectures": [native["architecture"], *native["subArchitectures"]],
        "syscalls": [
            rule
            for rule in profile["syscalls"]
            if not rule["includes"].get("caps")
            and "amd64" in rule["includes"].get("arches", ["amd64"])
        ],
    }


class Runc:
    def __init__(self, folder: Path) -> None:
        self._runc = ["runc", "--root", str(folder / "state")]
        self._folder = folder
        programs = folder / "rootfs/bin"
        programs.mkdir(parents=True)
        for name in "true", "sleep":
            shutil.copy(shutil.which("busybox") or "busybox", programs / name)
        self._write_bundle("true", ["/bin/true"])
        self._write_bundle("sleep", ["/bin/sleep", "86400"])

    def _write_bundle(self, name: str, command: list[str]) -> None:
        bundle = self._folder / name
        bundle.mkdir()
        self._call("spec", "--bundle", str(bundle))
        config = json.loads((bundle / "config.json").read_text())
        config["root"] = {"path": str(self._folder / "rootfs")}
        config["process"].update(args=command, terminal=False)
        config["linux"]["seccomp"] = seccomp_profile()
        (bundle / "config.json").write_text(json.dumps(config))

    @staticmethod
    def _new_name() -> str:
        return f"dsec-bench-{secrets.token_hex(6)}"

    def _call(self, *arguments: str) -> None:
        subprocess.run(
            [*self._runc, *arguments],
            check=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

    def run(self) -> None:
        """`runc run` of `true`, to the container's end."""
        self._call("run", "--bundle", str(self._folder / "true"), self._new_name())

    def start(self) -> str:
        """Leaves a container asleep, and returns its name. Threads may call this at once."""
        name = self._new_name()
        self._call("run", "--detach", "--bundle", str(self._folder / "sleep"), name)
        return name

    def exec(self, name: str) -> None:
        """`runc exec` of `true`."""
        self._call("exec", name, "/bin/true")

    def remove(self, *names: str) -> None:
        for name in names:  # Otherwise each deletion waits 100 ms for its container to die.
            with contextlib.suppress(subprocess.CalledProcessError):
                self._call("kill", name, "KILL")
        for name in names:
            self._call("delete", "--force", name)


@contextlib.contextmanager
def runc() -> Iterator[Runc]:
    with tempfile.TemporaryDirectory(prefix="dsec-bench-", dir="/var/tmp") as folder:
        peer = Runc(Path(folder))
        try:
            yield peer
        finally:
            peer.remove(*(path.name for path in Path(folder).glob("state/*")))
