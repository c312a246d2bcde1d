"""The containers that a stack's nodes make ahead of demand."""

PREFIX = "spare-"


def _birth_ids(stack, pattern):
    """A spare has the link once it is ready, and passes it on to its sandbox."""
    links = f"{stack.node_states}/containers/boxes/{pattern}/birth-id"
    return stack.on_node(f"for link in {links}; do readlink $link; done; true").split()


def ready_spares(stack):
    return set(_birth_ids(stack, f"{PREFIX}*"))


def spare_of(stack, box):
    """The name of the spare that a live sandbox was made from, or None."""
    return next(iter(_birth_ids(stack, box.id)), None)


def cgroup_name(stack, box):
    """Cgroup v2 cannot rename. The name is remembered, for a search after the sandbox's end."""
    if box.id not in stack.cgroup_names:
        is_v2 = "cgroup.controllers" in stack.on_node("ls /sys/fs/cgroup")
        stack.cgroup_names[box.id] = (is_v2 and spare_of(stack, box)) or box.id
    return stack.cgroup_names[box.id]
