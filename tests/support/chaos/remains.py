"""What one stack holds of the host. Other stacks may run beside it, and don't count."""

import contextlib
import os
from collections import Counter
from pathlib import Path

from support.spares import PREFIX, ready_spares

MOUNT_POINT_WORD, BACKING_FILE_WORD = 5, 2


def _read(path):
    """Empty for what has gone meanwhile."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def parents():
    """Of every process that is not a zombie."""
    fields = {
        int(pid): _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
        for pid in os.listdir("/proc")
        if pid.isdigit()
    }
    return {pid: int(stat[1]) for pid, stat in fields.items() if stat and stat[0] not in "ZX"}


def _doubled(lines, word):
    """A restarted service must take over what its predecessor made, and not make it again."""
    counts = Counter(line.split()[word] for line in lines)
    return [line for line in lines if counts[line.split()[word]] > 1]


class Remains:
    """Each listing is of lines that begin with their kind."""

    def __init__(self, stack):
        self.stack = stack
        # Not the whole path: a bind mount shows only the part within its file system.
        self.mark = f"/{stack.home.name}/"
        self.folders = sorted(stack.home.glob("nodes/*/containers"))
        self.cgroup_names = [
            f"dsec-{status.st_dev:x}-{status.st_ino:x}{kind}"
            for status in map(os.stat, self.folders)
            for kind in ("", "-idle")
        ]
        self.folders += sorted(stack.home.glob("nodes/*/*vms"))

    def _processes(self):
        """Those that name the stack's folder, see a mount of it, or are in a node's cgroup."""
        marks = [self.mark, *(f"/{name}{end}" for name in self.cgroup_names for end in "/\n")]
        found = {}
        for pid in parents():
            facts = "".join(_read(f"/proc/{pid}/{file}") for file in ("cgroup", "mountinfo"))
            command = _read(f"/proc/{pid}/cmdline").replace("\0", " ")
            if any(mark in facts + command for mark in marks):
                found[pid] = f"process {pid}: {command[:200]}"
        return found

    def _mounts(self, pids):
        lines = {line for pid in pids for line in _read(f"/proc/{pid}/mountinfo").splitlines()}
        return sorted(f"mount {line[:400]}" for line in lines if self.mark in line)

    def _loop_devices(self):
        files = Path("/sys/block").glob("loop*/loop/backing_file")
        backing = {file.parts[3]: _read(file).strip() for file in files}
        return [f"loop {name} {path}" for name, path in backing.items() if self.mark in path]

    def _cgroups(self):
        found = []
        for path, children, _ in os.walk("/sys/fs/cgroup"):
            if set(Path(path).parts) & set(self.cgroup_names):
                found.append(f"cgroup {path}")
            elif Path(path).name.startswith("dsec-"):
                children.clear()
        return found

    def everything(self):
        processes = self._processes()
        mounts = self._mounts([*processes, "self"])
        return [*processes.values(), *mounts, *self._loop_devices(), *self._cgroups()]

    def _files(self, keeper):
        """The sandboxes' folders, as a node's namespace shows them."""
        for folder in self.folders:
            for part in ("boxes", "pool"):
                with contextlib.suppress(FileNotFoundError):
                    for name in os.listdir(f"/proc/{keeper}/root{folder}/{part}"):
                        yield f"file {folder}/{part}/{name}"

    def beyond_services(self, sandbox_ids):
        """What a stack that is up should not hold once these sandboxes, its only ones, are dead.

        It may hold spare containers that are ready."""
        spares = ready_spares(self.stack)

        def of_a_spare(text):
            return any(spare in text for spare in spares)

        services = {name: service["pid"] for name, service in self.stack.services().items()}
        own = set(services.values())
        processes, parent_of = self._processes(), parents()
        strays = [
            line
            for pid, line in processes.items()
            if pid in parent_of
            and not {pid, parent_of[pid]} & own
            and not of_a_spare(_read(f"/proc/{pid}/cgroup"))
        ]
        for keeper in (pid for name, pid in services.items() if name.startswith("keeper")):
            mounts = self._mounts([keeper])
            named = [*mounts, *self._files(keeper)]
            marks = [*sandbox_ids, f"/{PREFIX}"]
            strays += [line for line in named if any(mark in line for mark in marks)]
            strays += _doubled(mounts, MOUNT_POINT_WORD)
        strays += _doubled(self._loop_devices(), BACKING_FILE_WORD)
        strays += [line for line in self._cgroups() if Path(line).name not in self.cgroup_names]
        return [line for line in strays if not of_a_spare(line)]
