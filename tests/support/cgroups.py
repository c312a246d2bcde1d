"""A sandbox's cgroups, as its node sees them."""

import shlex
from pathlib import Path

from support.spares import cgroup_name


def cgroups_of(stack, box):
    """The sandbox's cgroup in each hierarchy."""
    patterns, name = [], cgroup_name(stack, box)
    for line in stack.on_node("cat /proc/self/cgroup").splitlines():
        _, controllers, own = line.split(":", 2)
        top = Path("/sys/fs/cgroup", controllers.removeprefix("name="))
        for parent in [Path(own), *Path(own).parents]:
            patterns.append(f"{shlex.quote(str(top / parent.relative_to('/')))}/dsec-*/{name}")
    return stack.on_node(f"ls -d {' '.join(patterns)} 2>/dev/null; true").splitlines()


def cgroup_figure(stack, box, *files):
    """The first word of whichever of these files the host's version has."""
    paths = [f"{folder}/{file}" for folder in cgroups_of(stack, box) for file in files]
    return int(stack.on_node(f"cat {shlex.join(paths)} 2>/dev/null; true").split()[0])
