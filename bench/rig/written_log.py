"""Large logs, made by copying the records of one real episode under other ids, names and times."""

import contextlib
import hashlib
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from rig.stack import ROOT, Stack

sys.path.insert(0, str(ROOT / "tests"))
from support import wire

# A copy is made by replacing bytes, so these have the length of what takes their place.
JOB, JOB_ID = "J" * 12, "j-" + "J" * 26
EPISODE, EPISODE_ID, SANDBOX_ID = "E" * 12, "e-" + "E" * 20, "s-" + "S" * 20
NODE, NODES = "NNNNNNNN", 160
TIME_MS = 2**41
NO_REQUEST = 2**60  # An offset that no real request will have.
STEPS = 4
WAIT_S = 60
# Nobody sends heartbeats for the written nodes.
SETTINGS = {"reaper.node_timeout": 86400}

Record = tuple[str, bytes]  # A topic and a value.


def _varint(number: int) -> bytes:
    return bytes(number >> shift & 127 | (128 if shift < 35 else 0) for shift in range(0, 42, 7))


def _template(message: Any) -> bytes:
    names = {"job": JOB, "job_id": JOB_ID, "episode": EPISODE}
    for field, name in {**names, "episode_id": EPISODE_ID, "sandbox_id": SANDBOX_ID}.items():
        if getattr(message.subject, field):
            setattr(message.subject, field, name)
    message.time_ms = TIME_MS
    if message.DESCRIPTOR.name == "Event":
        message.ClearField("cause")
        message.ClearField("requests_done")
        if message.HasField("answer"):
            message.answer.request_offset = NO_REQUEST
        if message.HasField("placed"):
            message.placed.node = NODE
        if message.HasField("report"):
            message.report.node, message.report.order_offset = NODE, NO_REQUEST
    return bytes(message.SerializeToString())


def job_name(number: int) -> str:
    return f"job-{number:08}"


def episode_name(number: int) -> str:
    return f"task/{number:07}"


def _digits(job: str, episode: int) -> str:
    return hashlib.sha256(f"{job} {episode}".encode()).hexdigest()


def sandbox_id(job: str, episode: int) -> str:
    return "s-" + _digits(job, episode)[:20]


class WrittenLog:
    """Writes as the placer and the nodes would. Stop the placer and the reaper meanwhile."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._prefix = stack.setting("kafka.prefix", "dsec")
        self._brokers = {"bootstrap.servers": stack.setting("kafka.brokers")}
        events, steps = self._record_an_episode()
        types = [event.WhichOneof("body") for event in events]
        copies: list[Record] = [("events", _template(event)) for event in events]
        started, job_ended = types.index("started") + 1, types.index("job_ended")
        self._job_created, self._job_ended = copies[0], copies[job_ended]
        self._beginning = copies[1:started]
        self._ending = [("steps", _template(step)) for step in steps] + copies[started:job_ended]

    def _read(self, topic: str, type_name: str, job: str) -> Iterator[Any]:
        name = f"{self._prefix}.{topic}"
        with contextlib.closing(Consumer({**self._brokers, "group.id": "unused"})) as consumer:
            partitions = consumer.list_topics(name, WAIT_S).topics[name].partitions
            consumer.assign([TopicPartition(name, at, OFFSET_BEGINNING) for at in partitions])
            while record := consumer.poll(WAIT_S):
                message = wire.message_type(type_name).FromString(record.value())
                if message.subject.job == job:
                    yield message
        raise TimeoutError(f"{name} lacks records of the job {job}")

    def _record_an_episode(self) -> tuple[list[Any], list[Any]]:
        with self._stack.client() as client:
            job = client.job(f"model-{secrets.token_hex(4)}")
            episode = job.episode("model")
            box = episode.sandbox("busybox", runtime="direct")
            for step in range(STEPS):
                box.run("ls /", step=step)
            episode.end(reward=1.0)
            job.end()
        events = []
        for event in self._read("events", "Event", job.name):
            events.append(event)
            if event.HasField("job_ended"):
                break
        steps = self._read("steps", "Step", job.name)
        return events, [next(steps) for _ in range(STEPS)]

    def add_jobs(self, numbers: Iterable[int], episodes: int, *, ended: bool) -> int:
        """Each episode has one sandbox. Ended jobs lie days back. Returns the count of records."""
        options = {"partitioner": "murmur2_random", "enable.idempotence": True, "linger.ms": 20}
        failures: list[object] = []
        producer = Producer(
            {**self._brokers, **options, "delivery.report.only.error": True},
            on_delivery=lambda error, _: failures.append(error),
        )
        count = 0
        for number in numbers:
            for topic, key, value in self._job(number, episodes, ended):
                while count % 1000 == 0 and len(producer) > 50_000:
                    producer.poll(0.05)
                producer.produce(f"{self._prefix}.{topic}", value, key)
                count += 1
        if producer.flush(WAIT_S) or failures:
            raise OSError(f"Kafka did not take the records: {failures[:1]}")
        return count

    def _job(self, number: int, episodes: int, ended: bool) -> Iterator[tuple[str, str, bytes]]:
        job = job_name(number)
        key = f"default/{job}"
        began_ms = int(time.time() * 1000)
        if ended:
            began_ms += (number - 50_000) * 60_000

        def of_job(value: bytes) -> bytes:
            value = value.replace(JOB_ID.encode(), b"j-" + _digits(job, -1)[:26].encode())
            return value.replace(JOB.encode(), job.encode())

        def at(time_ms: int, value: bytes) -> bytes:
            return value.replace(_varint(TIME_MS), _varint(time_ms))

        yield "events", key, at(began_ms, of_job(self._job_created[1]))
        records = self._beginning + self._ending if ended else self._beginning
        # One replacement for all of an episode's records, whose bounds stay where they are.
        whole = b"".join(of_job(value) for _, value in records)
        for episode in range(episodes):
            digits, box = _digits(job, episode), sandbox_id(job, episode)
            copy = at(began_ms + episode // 5, whole)
            for old, new in (
                (EPISODE_ID, "e-" + digits[20:40]),
                (SANDBOX_ID, box),
                (EPISODE, episode_name(episode)),
                (NODE, f"node-{episode % NODES:03}"),
            ):
                copy = copy.replace(old.encode(), new.encode())
            for topic, value in records:
                yield topic, box if topic == "steps" else key, copy[: len(value)]
                copy = copy[len(value) :]
        if ended:
            yield "events", key, at(began_ms + episodes, of_job(self._job_ended[1]))
