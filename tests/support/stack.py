"""A real stack, driven through the `dsec` command."""

import configparser
import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

import dsec
from support.waiting import process_is_gone, wait_until

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DSEC_BUILD", ROOT / "build"))
SETTINGS = {
    "stack.start_timeout": 400,
    # No broker lives long enough to repay Java's optimising compiler.
    "stack.java_options": "-Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
}


class Stack:
    program = BUILD / "bin/dsec"

    def __init__(self, home):
        self.home = Path(home)
        self.node_states = f"{self.home}/nodes/*"  # A pattern for `on_node`.
        self.cgroup_names = {}  # By sandbox.

    def configure(self, settings):
        """Adds {"section.name": value} to dsec.conf. It counts for services started later."""
        self.home.mkdir(parents=True, exist_ok=True)
        file = self._read("dsec.conf")
        if not file.has_option("stack", "host"):
            # With an address of its own, no stack can take the port of another's dead service.
            host = ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))])
            settings = {"stack.host": host, **SETTINGS, **settings}
        for key, value in settings.items():
            section, name = key.split(".", 1)
            text = str(value).lower() if isinstance(value, bool) else str(value)
            file.read_dict({section: {name: text}})
        with (self.home / "dsec.conf").open("w") as stream:
            file.write(stream)

    def _read(self, name):
        file = configparser.ConfigParser(interpolation=None)
        file.optionxform = str
        file.read(self.home / name)
        return file

    def configured(self, key):
        """A setting of dsec.conf, which is there before the stack starts."""
        return self._read("dsec.conf").get(*key.split(".", 1))

    def setting(self, key):
        """A setting that the services run with, such as "kafka.brokers" or "postgres.url"."""
        return self._read("services.conf").get(*key.split(".", 1))

    def topic(self, name):
        return self._read("services.conf").get("kafka", "prefix", fallback="dsec") + "." + name

    @property
    def environment(self):
        return {**os.environ, "DSEC_HOME": str(self.home)}

    def command(self, *arguments):
        return [str(self.program), "--home", str(self.home), *map(str, arguments)]

    def cli(self, *arguments, check=True, text=True, **options):
        """Runs `dsec`, and returns the completed process."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            self.command(*arguments), capture_output=True, text=text, check=False, **options
        )
        assert not check or done.returncode == 0, f"dsec {arguments}: {done.stderr}"
        return done

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def up(self, *arguments):
        """Starts the stack, or whatever died of it."""
        self.cli("up", *arguments)

    def down(self):
        self.cli("down")

    def client(self, **options):
        return dsec.Client(home=str(self.home), **options)

    def services(self):
        """By name: "kafka", "placer", "lifecycle" (of node-1), "lifecycle-2" and so on."""
        return {service["name"]: service for service in self.json("status")["services"]}

    def signal(self, name, number):
        service = self.services()[name]
        assert service["running"], f"{name} is not running:\n{self.log(name)[-2000:]}"
        os.kill(service["pid"], number)
        return service["pid"]

    def kill(self, name):
        """Sends SIGKILL, and waits for the end. `up()` starts the service again."""
        pid = self.signal(name, signal.SIGKILL)
        wait_until(lambda: process_is_gone(pid))

    def on_node(self, script):
        """The output of a shell script that runs, and succeeds, on the machine of the nodes."""
        return subprocess.check_output(["sh", "-c", script], text=True)

    def log(self, name):
        return (self.home / "logs" / f"{name}.log").read_text(errors="replace")

    def log_tails(self, lines=12):
        names = sorted(path.stem for path in self.home.glob("logs/*.log"))
        ours = [name for name in names if name not in ("kafka", "postgres")]
        return "\n".join(line for name in ours for line in self.log(name).splitlines()[-lines:])
