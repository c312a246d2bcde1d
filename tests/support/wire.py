"""The platform's formats, spoken by other implementations: protobuf, a Kafka client and curl."""

import functools
import hmac
import struct
import subprocess
import time
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from support.stack import ROOT

CONTENT_TYPE = "application/vnd.dsec.rpc.v1"
MESSAGE, ERROR = 0, 3


def described(folder):
    """The descriptors of the .proto files in a folder like schemas/."""
    names = [str(path.relative_to(folder)) for path in folder.glob("dsec/v1/*.proto")]
    command = ["protoc-c", "--include_imports", "--descriptor_set_out=/dev/stdout", *names]
    output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    return descriptor_pb2.FileDescriptorSet.FromString(output).file


@functools.cache
def _schemas():
    pool = descriptor_pool.DescriptorPool()
    for file in described(ROOT / "schemas"):
        pool.Add(file)
    return pool


def message_type(name: str) -> Any:
    return message_factory.GetMessageClass(_schemas().FindMessageTypeByName(f"dsec.v1.{name}"))


def pack(type_name, /, **fields):
    return message_type(type_name)(**fields).SerializeToString()


def publish(brokers, records):
    """Appends (topic, partition, bytes) records, and waits until they are in the log."""
    failures = []
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    for topic, partition, data in records:
        producer.produce(
            topic, data, partition=partition, on_delivery=lambda error, _: failures.append(error)
        )
    assert producer.flush(120) == 0
    assert not any(failures), failures


class CallError(Exception):
    def __init__(self, http_status, error):
        super().__init__(error.text)
        self.http_status = http_status


def frame(payload, kind=MESSAGE):
    return struct.pack(">BI", kind, len(payload)) + payload


def post(address, path, body, token=None, content_type=CONTENT_TYPE, node=None):
    """Makes one call, and returns the payload of its reply."""
    command = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "--data-binary", "@-"]
    command += ["-w", "%{http_code}", "-H", f"content-type: {content_type}"]
    command += ["-H", f"authorization: Bearer {token}"] if token else []
    command += ["-H", f"dsec-node: {node}"] if node else []
    done = subprocess.run(
        [*command, f"http://{address}{path}"], input=body, capture_output=True, check=False
    )
    if len(done.stdout) < len(frame(b"")) + len("200"):
        raise ConnectionError(done.stderr)
    kind, size = struct.unpack_from(">BI", done.stdout)
    payload = done.stdout[5 : 5 + size]
    if kind == ERROR:
        raise CallError(int(done.stdout[-3:]), message_type("CallError").FromString(payload))
    return payload


def counters(address, token):
    reply = post(address, "/dsec.v1.Service/Status", frame(b""), token)
    return {c.name: c.value for c in message_type("StatusReply").FromString(reply).counters}


def address_of(stack, service):
    arguments = Path(f"/proc/{stack.services()[service]['pid']}/cmdline").read_text().split("\0")
    return next(word.partition("=")[2] for word in arguments if ".listen=" in word)


def token_of(stack, *scope):
    return sign(Path(stack.setting("auth.secret_file")).read_text().strip(), *scope)


def counters_of(stack, service):
    return counters(address_of(stack, service), token_of(stack))


def sign(secret, role="operator", project="", job="", lifetime=3600, rights="all"):
    body = f"dsec1,{role},{project},{job},{int(time.time()) + lifetime},{rights},,0,,,,,"
    return body + hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()
