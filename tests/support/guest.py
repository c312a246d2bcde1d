"""A stack whose only node runs in an emulated machine, with cgroup v2 and swap.

Kafka, Postgres, the other services and the tests stay outside, since emulation is slow.
"""

import base64
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

from support.stack import BUILD, ROOT, Stack
from support.waiting import wait_until

KERNEL = Path(os.environ.get("DSEC_STACK_CACHE", "/var/cache/dsec")) / "guest-1"
SCRIPTS = ROOT / "tests/cgroup2"
TOOLS = ("busybox", "modprobe", "runc", "mkfs.btrfs", "nft", "ip", "slirp4netns")
NODE = ("keeper", "imagecache", "lifecycle")
STATE = "/var/lib/dsec"
QUICKER = "mitigations=off init_on_alloc=0 cryptomgr.notests"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def make_initramfs(folder, modules):
    tree = folder / "initramfs"
    copy("/bin/busybox", tree / "bin/busybox")
    copy(SCRIPTS / "initramfs-init", tree / "init")
    for name in ("dev", "disk", "modules"):
        (tree / name).mkdir()
    where = ("--dirname", modules.parents[2], "--set-version", modules.name)
    wanted = ("crc32c_generic", "virtio_pci", "virtio_blk", "ext4")
    plan = run("modprobe", *where, "--show-depends", "--all", *wanted, text=True)
    for order, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", plan))):
        copy(module, tree / "modules" / f"{order:02}-{Path(module).name}")
    names = b"\n".join(bytes(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    archive = run("cpio", "--quiet", "--create", "--format=newc", input=names, cwd=tree)
    (folder / "initrd").write_bytes(archive)


def make_tree(tree, home):
    """The programs, their libraries, and what a node needs of the stack's folder."""
    for name in ("busybox", "dev", "etc", "proc", "sys", "run", "tmp", "var/tmp", STATE[1:]):
        (tree / name).mkdir(parents=True)
    programs = {shutil.which(tool): tree / "usr/bin" / tool for tool in TOOLS}
    for program in BUILD.glob("bin/dsec-*"):
        programs[program] = tree / "dsec/bin" / program.name
    for source, target in programs.items():
        copy(source, target)
    needs = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    for library in set(re.findall(r"(/\S+) \(0x", needs)):
        copy(library, tree / library[1:])
    (tree / "bin").symlink_to("usr/bin")
    copy(SCRIPTS / "disk-init", tree / "init")
    inside = tree / home.relative_to("/")
    for name in ("services.conf", "secret"):
        copy(home / name, inside / name)
    shutil.copytree(home / "store", inside / "store", copy_function=os.link)


def make_disks(folder, modules, tree):
    copy(SCRIPTS / "serial-shell", tree / "serial-shell")
    shutil.copytree(modules, tree / "lib/modules" / modules.name, symlinks=True)
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", tree, folder / "disk.img", "16G")
    run("truncate", "--size=512M", folder / "swap.img")
    shutil.rmtree(tree)


class GuestStack(Stack):
    """`up()` starts it as usual and imports the images. `move_node()` then boots the guest."""

    logs = "tail -n {lines} /*.log"

    def __init__(self, home):
        super().__init__(home)
        self.node_states = STATE
        self.machine = None
        self.killed = []
        self.lock = threading.Lock()

    def stop_node(self):
        for name in reversed(NODE):
            self.signal(name, signal.SIGTERM)
            wait_until(lambda name=name: not self.services()[name]["running"])

    def move_node(self):
        """The guest takes the node's name and address, and a copy of the store."""
        self.stop_node()
        make_tree(self.home / "tree", self.home)
        self.boot(self.home / "tree")
        for name in NODE:
            self.start_service(name)

    def boot(self, tree):
        """Takes the tree for the guest's disk, and runs its /init."""
        host = self.setting("stack.host")
        with socket.create_server((host, 0)) as probe:
            self.port = probe.getsockname()[1]
        kernel, (modules,) = KERNEL / "vmlinuz", KERNEL.glob("kernel/lib/modules/*")
        folder = self.home / "guest"
        make_initramfs(folder, modules)
        make_disks(folder, modules, tree)
        servers = [f"//{self.setting('kafka.brokers')}", self.setting("postgres.url")]
        outside = ",".join(urlsplit(server).hostname for server in servers)
        ours, theirs = socket.socketpair()
        command = ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-nodefaults"]
        command += ["-accel", "tcg", "-smp", "2", "-m", "3G", "-display", "none", "-no-reboot"]
        command += ["-kernel", kernel, "-initrd", "initrd", "-append"]
        command += [f"console=ttyS0 quiet panic=-1 {QUICKER} OUTSIDE={outside}"]
        command += ["-serial", "file:../logs/console.log", "-serial", "chardev:shell"]
        command += ["-chardev", f"socket,id=shell,fd={theirs.fileno()}"]
        forward = f"tcp:{host}:{self.port}-:{self.port}"
        command += ["-nic", f"user,model=virtio-net-pci,ipv6=off,hostfwd={forward}"]
        for disk in ("disk.img", "swap.img"):
            command += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
        with theirs, ours:
            self.machine = subprocess.Popen(command, cwd=folder, pass_fds=[theirs.fileno()])
            ours.settimeout(600)
            self.shell = ours.makefile("rwb")
        assert self.shell.readline(), f"the guest did not boot:\n{self.log('console')[-4000:]}"

    def on_node(self, script):
        with self.lock:
            self.shell.write(base64.b64encode(script.encode()) + b"\n")
            self.shell.flush()
            status, _, encoded = self.shell.readline().partition(b" ")
        output = base64.b64decode(encoded).decode(errors="replace")
        assert status == b"0", f"{script}: {output or self.log('console')[-4000:]}"
        return output

    def service_command(self, name):
        settings = {"node.name": "node-1", "node.state": STATE}
        settings["node.listen"] = f"0.0.0.0:{self.port}"
        settings["node.address"] = f"{self.setting('stack.host')}:{self.port}"
        options = " ".join(f"--set {key}={value}" for key, value in settings.items())
        return f"dsec-{name} --config {self.home}/services.conf {options}"

    def start_service(self, name):
        command = f"setsid {self.service_command(name)} --set service.ready_fd=3"
        start = f"{command} 3>&1 >>/{name}.log 2>&1 & echo $! >/{name}.pid"
        self.on_node(f'[ "$( ({start}) | head -c 1 | wc -c)" = 1 ] || ! cat /{name}.log')

    def kill(self, name):
        assert name in NODE
        gone = "while grep -qs '^State:.[^Z]' /proc/$pid/task/*/status; do sleep 0.1; done"
        self.on_node(f"pid=$(cat /{name}.pid); kill -9 $pid; {gone}")
        self.killed.append(name)

    def up(self, *arguments):
        if not self.machine:
            super().up(*arguments)
        while self.killed:
            self.start_service(self.killed.pop())

    def log_tails(self, lines=12):
        alive = self.machine and self.machine.poll() is None
        inside = self.on_node(self.logs.format(lines=lines)) if alive else ""
        return super().log_tails(lines) + inside

    def down(self):
        if self.machine:
            self.machine.kill()
            self.machine.wait()
            self.shell.close()
        super().down()
