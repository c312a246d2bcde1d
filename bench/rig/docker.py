"""A peer: Debian's Docker, with a daemon of its own and the image busybox.

The daemon has its own mount, network and PID namespaces, so it leaves the host alone, and a Docker
that runs there too. Containers get no bridge, which spares them a veth pair, as it does sandboxes.
"""

import contextlib
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rig import processes
from rig.stack import CACHE

PROGRAMS = CACHE / "docker/usr"
START_TIMEOUT_S = 120
# The daemon writes below these whatever its options say.
PRIVATE = """for top in /run /opt; do mount -t tmpfs tmpfs $top; done
mount -t overlay -o "lowerdir=/etc,upperdir=$0/etc,workdir=$0/work" overlay /etc
exec "$@" """


class Docker:
    def __init__(self, folder: Path) -> None:
        self._command = [str(PROGRAMS / "bin/docker"), "--config", str(folder / "client")]
        self._command += ["--host", f"unix://{folder}/socket"]

    def call(self, *arguments: str) -> str:
        done = subprocess.run(
            [*self._command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            env={},
        )
        if done.returncode:
            raise RuntimeError(f"docker {arguments[0]}: {done.stderr}")
        return done.stdout.strip()

    def start(self) -> str:
        """`docker run -d` of a sleeper. Returns its id. Threads may call this at once."""
        return self.call("run", "--detach", "--network", "none", "busybox", "sleep", "86400")

    def exec(self, name: str) -> None:
        """`docker exec` of `true`."""
        self.call("exec", name, "true")

    def remove(self, *names: str) -> None:
        if names:
            self.call("rm", "--force", *names)


def _await_daemon(peer: Docker, daemon: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while daemon.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(RuntimeError):
            peer.call("version")
            return
        time.sleep(0.2)
    raise RuntimeError(f"dockerd did not start:\n{log.read_text()[-2000:]}")


def _remove_cgroups(name: str) -> None:
    for parent, folders, _ in os.walk("/sys/fs/cgroup"):
        if name in folders:
            folders.remove(name)
            for path, _, _ in os.walk(Path(parent, name), topdown=False):
                os.rmdir(path)


@contextlib.contextmanager
def docker() -> Iterator[Docker]:
    if not PROGRAMS.exists():
        raise RuntimeError(f"{PROGRAMS} is missing: run `sudo scripts/setup --bench`")
    cgroup = f"dsec-bench-{secrets.token_hex(4)}"  # Relative, and so below our own.
    with tempfile.TemporaryDirectory(prefix="dsec-bench-", dir="/var/tmp") as name:
        folder = Path(name)
        for part in "etc", "work":
            (folder / part).mkdir()
        (folder / "daemon.json").write_text("{}")
        command = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"]
        command += ["sh", "-ec", PRIVATE, name, "dockerd", f"--config-file={folder}/daemon.json"]
        command += [f"--host=unix://{folder}/socket", f"--data-root={folder}/data", "--group=root"]
        command += ["--bridge=none", "--iptables=false", "--storage-driver=overlay2"]
        command += ["--exec-opt=native.cgroupdriver=cgroupfs", f"--cgroup-parent={cgroup}"]
        path = f"{PROGRAMS}/bin:{PROGRAMS}/sbin:{os.environ['PATH']}"
        peer = Docker(folder)
        with (folder / "log").open("w") as log:
            daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={"PATH": path}
            )
        try:
            _await_daemon(peer, daemon, folder / "log")
            peer.call("import", str(CACHE / "images/busybox.tar"), "busybox")
            yield peer
        finally:
            # The end of a PID namespace's first process is that of all the others.
            with contextlib.suppress(OSError):
                for pid in processes.children(daemon.pid):
                    os.kill(pid, 9)
            daemon.wait()
            _remove_cgroups(cgroup)
