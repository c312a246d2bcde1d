"""The projector alone, on real Kafka and Postgres. support.records makes a log for it."""

import configparser
import contextlib
import json
import secrets
import subprocess

import psycopg

from support import wire
from support.stack import BUILD
from support.waiting import wait_until

VIEWS = ["jobs", "episodes", "sandboxes", "steps", "verdicts", "violations", "images"]


class Projector:
    def __init__(self, stack):
        self.home = stack.home
        file = configparser.ConfigParser(interpolation=None)
        file.read(self.home / "dsec.conf")
        self.settings = {f"{part}.{key}": file[part][key] for part in file for key in file[part]}
        self.prefix = self.settings["kafka.prefix"]
        self.address = self.settings["stack.host"] + ":17001"
        self.secret = secrets.token_hex(32)
        (self.home / "secret").write_text(self.secret + "\n")
        (self.home / "logs").mkdir()
        self.process = None

    def spawn(self):
        command = [BUILD / "bin/dsec-projector", "--config", self.home / "dsec.conf"]
        command += ["--set", f"projector.listen={self.address}", "--set", "kafka.partitions=2"]
        command += ["--set", f"auth.secret_file={self.home}/secret", "--set", "service.ready_fd=1"]
        with (self.home / "logs/projector.log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as ready:
            return ready.read() == b"\n"

    def start(self):
        assert self.spawn()
        self.wait_for_tables()

    def wait_for_tables(self):
        def answers():
            try:
                return not self.ask("List", "ViewRequest", "ViewReply", view="nodes").stale
            except wire.CallError:
                return False

        wait_until(answers)

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def token(self, *scope, **options):
        return wire.sign(self.secret, *scope, **options)

    def ask(self, method, request_type, reply_type, token=None, **fields):
        body = wire.frame(wire.pack(request_type, **fields))
        reply = wire.post(self.address, f"/dsec.v1.Query/{method}", body, token or self.token())
        return wire.message_type(reply_type).FromString(reply)

    def rows(self, view, token=None, limit=0, columns=(), **filters):
        rows, page = [], ""
        while True:
            fields = {"view": view, "filter": filters, "page": page, "limit": limit}
            reply = self.ask("List", "ViewRequest", "ViewReply", token, columns=columns, **fields)
            if reply.stale:
                continue
            rows += map(json.loads, reply.rows)
            if not (page := reply.next_page):
                return rows

    def everything(self):
        return {view: self.rows(view) for view in VIEWS}

    def rebuild(self, token=None):
        return self.ask("Rebuild", "RebuildRequest", "RebuildReply", token)

    def counter(self, name):
        return wire.counters(self.address, self.token())[name]

    def publish(self, records):
        named = [(f"{self.prefix}.{topic}", 0, data) for topic, data in records]
        wire.publish(self.settings["kafka.brokers"], named)

    def sql(self, statement):
        options = f"-c search_path={self.prefix}"
        with psycopg.connect(self.settings["postgres.url"], options=options) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def client_config(self):
        """The path of settings with which a client reaches it."""
        path = self.home / "client.conf"
        path.write_text(
            f"[kafka]\nbrokers = {self.settings['kafka.brokers']}\nprefix = {self.prefix}\n"
            f"[projector]\naddress = {self.address}\n[auth]\ntoken = {self.token()}\n"
        )
        return path

    def export(self, *arguments):
        """Runs `dsec export`, and returns the completed process."""
        command = [BUILD / "bin/dsec", "--home", self.client_config().parent, "export", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)


@contextlib.contextmanager
def running(stack):
    """A projector with the settings of a stack that is not started."""
    projector = Projector(stack)
    try:
        projector.start()
        yield projector
    finally:
        if projector.process and projector.process.poll() is None:
            assert projector.stop() == 0
