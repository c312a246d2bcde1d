"""Fixtures of the black-box tests. Every stack is real, and needs root."""

import contextlib
import os
import secrets
import shutil
import tempfile

import pytest

import dsec
from support import Stack, disks
from support.guest import KERNEL
from support.site import Site


def pytest_addoption(parser):
    parser.addoption(
        "--in-guest",
        action="store_true",
        help="run the shared stack's node in an emulated machine with cgroup v2 and swap",
    )


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "cgroup2" and not config.getoption("in_guest")) or None


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    # Not /tmp, which may be in memory. The workers inherit these variables.
    folder = tempfile.mkdtemp(prefix="dsec-test-", dir="/var/tmp")
    os.chmod(folder, 0o755)
    os.environ["DSEC_TEST_SITE"] = folder
    os.environ["ASAN_OPTIONS"] = f"log_path={folder}/sanitizer:detect_leaks=1"
    os.environ["UBSAN_OPTIONS"] = f"log_path={folder}/sanitizer:print_stacktrace=1"
    for name in ("DSEC_HOME", "DSEC_CONFIG"):
        os.environ.pop(name, None)


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):
        return
    if reports := Site(os.environ["DSEC_TEST_SITE"]).remove():
        print(f"\nThe sanitizers found:\n{reports}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Puts the end of the services' logs into the report of a failure."""
    report = yield
    if report.failed:
        given = getattr(item, "funcargs", {})
        stacks = [*given.values(), *getattr(given.get("new_stack"), "stacks", [])]
        for stack in {value for value in stacks if isinstance(value, Stack)}:
            report.sections.append((f"logs of {stack.home.name}", stack.log_tails()))
        if "cluster" in given:
            report.sections.append(("logs of the cluster", given["cluster"].log_tails()))
    return report


@pytest.fixture(scope="session")
def site():
    return Site(os.environ["DSEC_TEST_SITE"])


@pytest.fixture(scope="session")
def stack(site, request):
    """Two nodes that all tests share: kill nothing of it, and use names of your own."""
    if request.config.getoption("in_guest"):
        return request.getfixturevalue("guest_stack")
    return site.shared_stack()


@pytest.fixture(scope="session")
def guest_stack(site, request):
    """Tests take turns on it, so they may kill its node's services if they start them again."""
    if not KERNEL.exists():
        pytest.skip("set-up found no cloud kernel for this distribution and architecture")
    stack = site.guest_stack()
    request.addfinalizer(stack.down)
    stack.up()
    stack.move_node()
    return stack


@pytest.fixture(scope="session")
def client(stack):
    with stack.client() as client:
        yield client


@pytest.fixture
def job(client):
    job = client.job(f"test-{secrets.token_hex(6)}")
    yield job
    with contextlib.suppress(dsec.NotFound):
        client.get_job(job.name).end()


@pytest.fixture
def episode(job):
    return job.episode("episode")


def stack_factory(site):
    def make(nodes=1, settings=None, own_servers=False, start=True):
        """A stack of its own. Without `own_servers` it uses the shared Kafka and Postgres."""
        stack = site.new_stack(settings or {}, own_servers)
        make.stacks.append(stack)
        if start:
            stack.up("--nodes", nodes)
        return stack

    make.stacks = []
    yield make
    for stack in make.stacks:
        stack.down()
        shutil.rmtree(stack.home, ignore_errors=True)


@pytest.fixture
def new_stack(site):
    yield from stack_factory(site)


@pytest.fixture(scope="module")
def new_module_stack(site):
    yield from stack_factory(site)


@pytest.fixture(scope="session")
def debian_disk(client):
    """The name of a bootable disk: the image python, with systemd, which starts our init."""
    return client.import_image(disks.debian(), "debian-disk", init="add").name
