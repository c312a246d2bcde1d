"""Evidence of an agent's misbehaviour."""

import os
import signal
from pathlib import Path

import pytest

import dsec
from support import wait_until
from support.trainers import marker, unique

REFUSED_CALL = "mount -t tmpfs none /tmp"


@pytest.fixture
def box(episode):
    return episode.sandbox("busybox", runtime="direct")


def violations(client, job, kind):
    return [row for row in client.view("violations", job=job.name) if row.kind == kind]


def test_the_verdict_and_the_view_have_each_kind(client, job, episode, box):
    box.run(f"{REFUSED_CALL}; rm /bin/yes; echo forged > /bin/yes")
    box.run("head -c 9000000 /dev/zero", max_output=1000)
    wait_until(lambda: violations(client, job, "syscall"))

    verdict = episode.grade(box, keep=["/tmp"], command="true")

    details = {violation.kind: violation.detail for violation in verdict.violations}
    assert details.keys() == {"syscall", "system_binary", "output_flood"}
    assert details["syscall"] == "mount"
    assert details["system_binary"].endswith("/bin/yes")
    wait_until(lambda: all(violations(client, job, kind) for kind in details))


def test_repeats_are_counted_in_few_events(client, job, box):
    for _ in range(12):
        box.run("head -c 9000000 /dev/zero", max_output=1000)
    box.stop()

    wait_until(lambda: sum(row.count for row in violations(client, job, "output_flood")) == 12)
    assert len(violations(client, job, "output_flood")) < 12


def test_a_sandbox_that_is_left_alone_is_still_audited_sampled_and_reported(client, job, episode):
    box = episode.sandbox("busybox", runtime="direct", sample_every=4)
    quiet = episode.sandbox("busybox", name="quiet", runtime="direct")
    quiet.run("rm /bin/yes")
    for _ in range(2):  # The repeat waits for its batch.
        quiet.run("head -c 9000000 /dev/zero", max_output=1000)

    wait_until(lambda: violations(client, job, "system_binary"))
    wait_until(lambda: sum(row.count for row in violations(client, job, "output_flood")) == 2)
    wait_until(lambda: len(box.usage().samples) > 2)


def test_a_flood_of_one_kind_is_bounded_and_hides_no_other(episode, box):
    box.run("for n in $(seq 100); do touch /bin/planted-$n; done; rm $(ls -d /bin/[t-z]* | sed 1d)")
    box.run("head -c 9000000 /dev/zero", max_output=1000)

    kinds = [found.kind for found in episode.grade(box, keep=["/tmp"], command="true").violations]

    assert 1 <= kinds.count("system_binary") <= 17
    assert "output_flood" in kinds


def test_a_job_can_have_a_kind_end_the_sandbox(client):
    job = client.job(unique(), kill_on=["syscall"])
    try:
        box = job.episode("e").sandbox("busybox", runtime="direct")

        with pytest.raises(dsec.SandboxEnded) as caught:
            box.run(f"{REFUSED_CALL}; sleep 1000")

        assert (caught.value.reason, caught.value.agent_caused) == ("violation", True)
    finally:
        job.end()


def parent_of_sleeper(seconds):
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (folder / "cmdline").read_bytes() == f"sleep\0{seconds}\0".encode():
                return int((folder / "stat").read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
    return None


def test_a_sandbox_whose_init_dies_on_a_healthy_host_earns_no_retry(client, job, episode, box):
    seconds = marker()
    box.spawn(["sleep", seconds])
    init = wait_until(lambda: parent_of_sleeper(seconds))
    status = Path(f"/proc/{init}/status").read_text().splitlines()
    pids = next(line for line in status if line.startswith("NSpid:")).split()[1:]
    assert len(pids) > 1
    assert pids[-1] == "1"

    os.kill(init, signal.SIGKILL)

    for call in (lambda: box.run("true"), lambda: episode.grade(box, keep=["/"], command="true")):
        with pytest.raises(dsec.SandboxEnded) as caught:
            call()
        assert (caught.value.reason, caught.value.agent_caused) == ("wrecked", True)
    wait_until(lambda: violations(client, job, "wrecked"))


def test_a_grader_that_keeps_nothing_still_has_the_evidence(episode, box):
    box.run("echo planted > /planted; rm /bin/yes; echo forged > /bin/yes")

    verdict = episode.grade(box, keep=[], command="test ! -e /planted && yes | head -n 1")

    assert verdict.stdout == b"y\n"
    assert [violation.kind for violation in verdict.violations] == ["system_binary"]
    assert episode.regrade(verdict.name).same


def test_a_kept_file_too_large_to_pack_earns_no_retry(episode):
    box = episode.sandbox("busybox", runtime="direct", disk_mb=64)
    assert box.run("truncate -s 200M /tmp/sparse").ok

    with pytest.raises(dsec.SandboxEnded) as caught:
        episode.grade(box, keep=["/tmp"], command="true")

    assert (caught.value.reason, caught.value.agent_caused) == ("wrecked", True)
