"""`dsec up`, `down`, `status` and `doctor`."""

import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from support import BUILD, process_is_gone

NOBODY = 65534


@pytest.fixture
def as_nobody(site):
    """Runs a copy of `dsec` that a user without root can reach."""
    folder = site.folder / f"programs-{os.getpid()}"
    shutil.copytree(BUILD / "lib", folder / "lib", symlinks=True)
    (folder / "bin").mkdir()
    shutil.copy(BUILD / "bin/dsec", folder / "bin")

    def run(stack, *arguments):
        command = [folder / "bin/dsec", *stack.command(*arguments)[1:]]
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, check=False, **user, **options)

    yield run
    shutil.rmtree(folder)


def processes_naming(text):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if text in (entry / "cmdline").read_text(errors="replace"):
                found.append(entry.name)
        except OSError:
            continue
    return found


def test_the_whole_life_of_a_stack(new_stack, as_nobody):
    stack = new_stack(own_servers=True, start=False)
    stack.cli("up", "--nodes", 3, env={**os.environ, "SUDO_UID": str(NOBODY)})
    status = stack.json("status")
    names = {service["name"] for service in status["services"] if service["running"]}
    assert {"kafka", "postgres", "placer", "reaper", "projector", "lifecycle-3"} <= names
    assert status["kafka"].startswith("127.")
    assert "@" not in status["postgres"]
    assert {image["name"] for image in stack.json("image", "ls")} == {"busybox", "python"}

    for name in ("secret", "postgres.password", "services.conf", "client.conf", "nodes"):
        assert stat.S_IMODE((stack.home / name).stat().st_mode) & 0o077 == 0, name
    assert as_nobody(stack, "run", "busybox", "echo", "hi").stdout == "hi\n"
    assert as_nobody(stack, "token").stdout.startswith("dsec1,client,default,")
    assert as_nobody(stack, "token", "--job", "run").stdout.startswith("dsec1,client,default,run,")
    assert as_nobody(stack, "status").returncode == 0
    assert as_nobody(stack, "doctor").returncode == 0
    assert "sudo" in as_nobody(stack, "down").stderr

    before = stack.services()
    stack.kill("placer")
    doctor = stack.cli("doctor", check=False)
    assert (doctor.returncode, "not running: placer" in doctor.stdout) == (1, True)
    host, port = before["placer"]["address"].split(":")
    with socket.create_server((host, int(port))):
        assert f"port {port}, which placer needs, is in use" in stack.cli("up", check=False).stderr
    assert "dsec down" in stack.cli("up", "--nodes", 2, check=False).stderr
    stack.up()
    after = stack.services()
    assert [name for name in after if after[name]["pid"] != before[name]["pid"]] == ["placer"]

    box = stack.cli("create", "busybox").stdout.strip()
    marker = f"{os.getpid()}.987654"
    stack.cli("exec", box, "sh", "-c", f"setsid sleep {marker} >/dev/null 2>&1 &")
    stack.down()
    assert all(process_is_gone(service["pid"]) for service in after.values())
    assert processes_naming(marker) == processes_naming(str(stack.home)) == []
    assert str(stack.home) not in Path("/proc/self/mountinfo").read_text()
    assert not any(box in folder for folder, _, _ in os.walk("/sys/fs/cgroup"))
    stack.down()

    # The log and the images stay, and ports that were taken meanwhile are replaced.
    host, port = status["kafka"].split(":")
    with socket.create_server((host, int(port))):
        stack.up("--nodes", 1)
    assert box in stack.cli("events", "--job", "cli").stdout
    assert [image["version"] for image in stack.json("image", "ls")] == [1, 1]
    assert stack.cli("run", "busybox", "echo", "again").stdout == "again\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[node]\n\ncpuz = 3\n", 'dsec.conf:3: there is no setting "node.cpuz"'),
        ("\ufeff[node]\r\nmemory = lots\r\n", "dsec.conf:2: node.memory must be a size"),
        ("[stack]\nplacers = 0\n", "must be at least 1"),
        ("[stack]\nplacers = 1\nplacers = 2\n", "dsec.conf:3: stack.placers is set twice"),
        ("[languages]\nc.imgae = gcc\n", 'there is no setting "languages.c.imgae"'),
        ("[languages]\nc.run = cd a ; ./b\n", "dsec.conf:2: languages.c.run has"),
        ('[store]\nurl = "/srv"\n', "store.url is in quotes"),
        ("[store]\nurl =\u00a0/srv\n", "no-break space"),
        ("# Ours\r[node]\rmemory = 1G\r", "dsec.conf:1: lines must end with LF or CRLF"),
        ("[container]\ndisk_limits = FALSE  # fine\nwhat = 1\n", "dsec.conf:3: "),
        ("[stack\n", "dsec.conf:1: expected"),
        ("[stack]\nhost = somewhere\n", "dsec.conf:2: stack.host must be an IPv4 address"),
        ("[postgres]\nurl = what\n", "dsec.conf:2: postgres.url"),
    ],
)
def test_a_bad_setting_names_its_cause_and_starts_nothing(new_stack, text, cause):
    stack = new_stack(own_servers=True, start=False)
    (stack.home / "dsec.conf").write_text(text)
    done = stack.cli("up", check=False)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert processes_naming(str(stack.home)) == []


def test_a_fixed_port_that_is_busy_is_named(new_stack):
    stack = new_stack(own_servers=True, start=False)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        stack.configure({"stack.host": "127.0.0.1", "stack.port.kafka": port})
        complaint = stack.cli("up", check=False).stderr
    assert f"port {port}, which kafka needs, is in use" in complaint
    assert "change stack.port.kafka" in complaint


def test_a_missing_program_and_missing_root_come_with_their_cure(new_stack, as_nobody):
    stack = new_stack(own_servers=True, start=False)
    complaint = stack.cli("up", check=False, env={**os.environ, "PATH": "/absent"}).stderr
    assert "mkfs.btrfs is not in PATH; install the package btrfs-progs" in complaint
    assert "run this with sudo" in as_nobody(stack, "up").stderr
    assert "sudo dsec up" in stack.cli("status", check=False).stderr


def test_a_missing_kernel_feature_comes_with_its_cure(new_stack, tmp_path):
    stack = new_stack(own_servers=True, start=False)
    (tmp_path / "limit").write_text("0\n")
    cover = 'mount --bind "$0" /proc/sys/user/max_user_namespaces && exec "$@"'
    for verb in ["doctor", "--host"], ["up"]:
        command = ["unshare", "--mount", "sh", "-c", cover, tmp_path / "limit"]
        done = subprocess.run(
            [*command, *stack.command(*verb)], capture_output=True, text=True, check=False
        )
        assert done.returncode == 1
        assert "sysctl user.max_user_namespaces=" in done.stdout + done.stderr


def test_a_stack_without_disk_limits_needs_no_btrfs(new_stack, tmp_path):
    stack = new_stack(settings={"container.disk_limits": False}, start=False)
    (tmp_path / "runc").symlink_to(shutil.which("runc"))
    only_runc = {**os.environ, "PATH": str(tmp_path)}

    stack.cli("doctor", "--host", env=only_runc)
    stack.cli("up", env=only_runc)

    assert stack.cli("run", "busybox", "--", "echo", "hello").stdout == "hello\n"
