"""The projector alone, on real Kafka and Postgres, with a log that the tests write."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import dsec
from support import wait_until, wire
from support.projector import running
from support.records import (
    beginning,
    ending,
    event,
    job_subject,
    sandbox_subject,
    step,
    whole_job,
)


@pytest.fixture
def projector(new_stack):
    with running(new_stack(start=False)) as projector:
        yield projector


def pick(row, *columns):
    return tuple(row[column] for column in columns)


def test_rows_follow_the_log(projector):
    job = job_subject("a")
    box = sandbox_subject(job, 0)
    projector.publish([event(job, job_created={}), *beginning(box)])
    [row] = projector.rows("sandboxes", live_only=True)
    assert pick(row, "state", "node", "image", "ended_ms") == ("running", "n", "busybox", None)

    late = [step(box, 1, summary="a repeat"), event(box, episode_ended={"reward": {"value": 9}})]
    projector.publish([*ending(box, 0.1), *late, *beginning(box)])
    assert projector.rows("sandboxes", live_only=True) == []
    [row] = projector.rows("sandboxes")
    assert pick(row, "state", "reason", "cpu_us", "image") == (
        "ended",
        "episode_ended",
        7,
        "busybox",
    )
    [row] = projector.rows("episodes", job="a")
    assert pick(row, "state", "reward", "info") == ("ended", 0.1, '{"turns": 2}')
    [row] = projector.rows("steps", episode="task/0")
    assert pick(row, "summary", "exit_code", "stdout") == ("'); DROP TABLE steps; --", 3, "a??é")
    [row] = projector.rows("violations")
    assert pick(row, "kind", "count") == ("network", 2**63 - 1)

    page = projector.ask("Steps", "StepQuery", "StepPage", sandbox_id=box["sandbox_id"], key="0")
    assert page.steps[0].result.output.data == b"a\0\xff\xc3\xa9"
    record = projector.ask("Sandbox", "SandboxQuery", "SandboxRecord", filter={"job": "a"})
    assert (record.subject.sandbox_id, record.plan.spec.image) == (box["sandbox_id"], "busybox")


def test_filters_pages_and_scopes(projector):
    projector.publish(whole_job("a", 2, "j-old") + whole_job("a", 7, "j-new") + whole_job("b", 1))
    assert [row["id"] for row in projector.rows("jobs", limit=1)] == ["j-old", "j-new", "j-b"]
    names = [row["name"] for row in projector.rows("episodes", job="a", limit=3)]
    assert names == [f"task/{number}" for number in range(7)]
    assert len(projector.rows("steps", job_id="j-old")) == 2
    assert projector.rows("episodes", job="a' OR true --") == []
    assert projector.rows("episodes", project="other") == []
    with pytest.raises(wire.CallError, match="the views are jobs, episodes"):
        projector.rows("cursors")

    scoped = projector.token("client", "default", "b")
    assert [row["job"] for row in projector.rows("steps", scoped)] == ["b"]
    assert projector.rows("steps", scoped, job_id="j-old") == []
    with pytest.raises(wire.CallError, match="only for the job b"):
        projector.rows("steps", scoped, job="a")
    with pytest.raises(wire.CallError, match="operator"):
        projector.rebuild(scoped)
    with pytest.raises(wire.CallError, match="expired"):
        projector.rows("jobs", projector.token(lifetime=-1))


def test_a_client_lists_chosen_columns(projector):
    projector.publish(whole_job("a", 2))
    with dsec.Client(config=str(projector.client_config())) as client:
        rows = client.view("sandboxes", job="a", columns=["episode", "state", "state"])
        assert [list(row) for row in rows] == [["episode", "state", "created_offset"]] * 2
        assert [row.episode for row in rows] == ["task/0", "task/1"]
        for column in ("record", 'id" FROM cursors --'):
            with pytest.raises(dsec.InvalidArgument, match="sandboxes has no column"):
                client.view("sandboxes", columns=[column])


def test_pages_of_large_steps_miss_none(projector):
    box = sandbox_subject(job_subject("a"), 0)
    projector.publish([step(box, n, input={"data": bytes(900_000)}) for n in range(1, 23)])
    assert len(projector.rows("steps")) == 22
    query = ("Steps", "StepQuery", "StepPage")
    first = projector.ask(*query, sandbox_id=box["sandbox_id"])
    rest = projector.ask(*query, sandbox_id=box["sandbox_id"], after_sequence=len(first.steps))
    assert (first.more, rest.more) == (True, False)
    assert [step.sequence for step in [*first.steps, *rest.steps]] == list(range(1, 23))


def test_kills_and_a_rebuild_give_the_same_rows(projector):
    records = whole_job("a", 150)
    for start in range(0, len(records), 401):
        projector.publish(records[start : start + 401])
        projector.kill()
        projector.start()
    before = projector.everything()
    assert [row["reward"] for row in before["episodes"]] == [n / 3 for n in range(150)]

    projector.sql("UPDATE sandboxes SET state = 'wrong'")
    with ThreadPoolExecutor() as pool:
        rebuilding = pool.submit(projector.rebuild)
        while not rebuilding.done():
            assert len(projector.rows("episodes", job="a")) == 150
    assert rebuilding.result().records == len(records)
    assert projector.everything() == before
    projector.publish(whole_job("b", 1))
    assert len(projector.rows("jobs")) == 2


def test_a_restart_reads_only_the_tail(projector):
    job = job_subject("live")
    box = sandbox_subject(job, 0)
    projector.publish([event(job, job_created={}), *beginning(box), *whole_job("old", 50)])
    assert len(projector.rows("jobs")) == 2
    assert projector.stop() == 0
    projector.publish(ending(box, 1))
    projector.start()
    assert projector.rows("episodes", job="live")[0]["state"] == "ended"
    wait_until(lambda: projector.counter("records") == 4)
    assert projector.counter("records_replayed") == 2  # The last of `events` and of `steps`.


def test_lost_tables_and_a_damaged_snapshot_lose_nothing(projector):
    job = job_subject("a")
    box = sandbox_subject(job, 0)
    projector.publish([event(job, job_created={}), *beginning(box)])
    before = projector.everything()
    projector.sql(f"DROP SCHEMA {projector.prefix} CASCADE")
    projector.wait_for_tables()
    assert projector.everything() == before

    projector.stop()
    projector.sql("DROP TABLE episodes CASCADE")
    projector.start()
    assert projector.everything() == before

    projector.stop()
    projector.sql("UPDATE snapshots SET state = ''")
    projector.start()
    projector.publish(ending(box, 1))
    assert projector.rows("sandboxes")[0]["state"] == "ended"


def test_repeats_in_later_commits_change_no_step_and_lose_no_row(projector):
    box = sandbox_subject(job_subject("a"), 0)
    projector.publish(whole_job("a", 1))
    [first] = projector.rows("steps")
    # The fold has forgotten the job, so the ids of its rows count as new again.
    projector.publish([step(box, 1, summary="a repeat"), step(box, 2), *whole_job("a", 2)])
    steps = projector.rows("steps", job="a", episode="task/0")
    assert (steps[0], [row["sequence"] for row in steps]) == (first, [1, 2])
    assert [row["state"] for row in projector.rows("sandboxes")] == ["ended"] * 2


def test_a_large_job_has_pages_and_a_snapshot_in_pieces(projector):
    job = job_subject("large")
    boxes = [sandbox_subject(job, number) for number in range(2200)]
    projector.publish([event(job, job_created={}), *(r for box in boxes for r in beginning(box))])
    ids = [box["sandbox_id"] for box in boxes]
    assert [row["id"] for row in projector.rows("sandboxes", limit=1000, columns=["node"])] == ids
    assert [row["id"] for row in projector.rows("sandboxes", job="large", limit=1000)] == ids
    assert projector.stop() == 0
    assert projector.sql("SELECT count(*) FROM snapshots") == [(3,)]

    projector.start()
    projector.publish([event(job, job_ended={})])
    assert [row["reason"] for row in projector.rows("sandboxes")] == ["job_ended"] * len(boxes)
    wait_until(lambda: projector.counter("records") == 1)
    assert projector.counter("records_replayed") == 1

    assert projector.stop() == 0
    projector.sql("DELETE FROM snapshots WHERE piece = 2")
    projector.start()
    projector.publish(ending(boxes[-1], 1))
    assert projector.rows("sandboxes", job="large", episode="task/2199")[0]["state"] == "ended"
    assert "lacks its last piece" in (projector.home / "logs/projector.log").read_text()


def test_views_of_another_log_are_replaced(projector):
    projector.publish(whole_job("old", 2))
    assert len(projector.rows("jobs")) == 1
    projector.stop()
    admin = AdminClient({"bootstrap.servers": projector.settings["kafka.brokers"]})
    topics = {f"{projector.prefix}.events", f"{projector.prefix}.steps"}
    for deletion in admin.delete_topics(list(topics)).values():
        deletion.result()
    wait_until(lambda: not topics & set(admin.list_topics().topics))
    for creation in admin.create_topics([NewTopic(name, 2) for name in topics]).values():
        creation.result()
    projector.publish(whole_job("new", 3))
    projector.start()
    wait_until(lambda: projector.counter("rebuilds") == 1)
    assert [row["name"] for row in projector.rows("jobs")] == ["new"]


def test_a_rebuild_spares_what_a_user_built_on_the_views(projector):
    projector.publish(whole_job("a", 2))
    assert len(projector.rows("episodes")) == 2
    projector.sql("CREATE VIEW mine AS SELECT count(*) FROM episodes")
    with pytest.raises(wire.CallError, match="mine depends on"):
        projector.rebuild()
    assert projector.sql("SELECT * FROM mine") == [(2,)]


def test_views_of_a_newer_version_are_refused(projector):
    projector.stop()
    projector.sql("INSERT INTO migrations VALUES (999)")
    assert not projector.spawn()
    assert projector.process.wait() == 2
    assert "version 999" in (projector.home / "logs/projector.log").read_text()
