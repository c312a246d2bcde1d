"""What the Python binding adds: asyncio, interruption, threads, forks and the paper's calls."""

import asyncio
import gc
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import dsec
from dsec.paper import DSecClient, DSecContainerRunArgs
from support import wait_until
from support.trainers import marker, sleepers, trainer

GATED = "echo >> /tmp/runs; until [ -e /tmp/go ]; do sleep 0.05; done; cat /tmp/runs"


def test_a_whole_rollout_under_asyncio(stack, job):
    async def rollout():
        async with dsec.AsyncClient(home=stack.home) as client:
            episode = await (await client.job(job.name)).episode("awaited")
            box = await episode.sandbox("busybox")
            assert isinstance(box, dsec.AsyncSandbox)
            assert (episode.state, box.state) == ("open", "running")
            threads = threading.active_count()
            results = await asyncio.gather(*(box.run(["echo", str(n)]) for n in range(64)))
            assert [int(result.stdout) for result in results] == list(range(64))
            assert threading.active_count() <= threads

            process = await box.spawn("cat")
            await process.write(b"\xff\0")
            await process.close_stdin()
            assert b"".join([chunk.data async for chunk in process]) == b"\xff\0"
            assert (await (await box.shell()).run("echo hi")).stdout == b"hi\n"

            await box.pause()
            assert box.state == "paused"
            await episode.end(reward=2)
            assert (episode.state, episode.reward) == ("ended", 2)
            assert (await box.refresh()).state == box.state == "ended"

    asyncio.run(rollout())


def test_an_async_client_serves_one_event_loop_after_another(stack):
    client = dsec.AsyncClient(home=stack.home)
    box = asyncio.run(client.sandbox("busybox"))

    assert asyncio.run(box.run("echo again")).stdout == b"again\n"

    asyncio.run(client.close())


def test_a_cancelled_task_stops_waiting_and_its_step_can_be_joined(stack):
    async def scenario():
        async with dsec.AsyncClient(home=stack.home) as client, client.sandbox("busybox") as box:
            task = asyncio.create_task(box.run(GATED, step=0))
            await box.run("until [ -e /tmp/runs ]; do sleep 0.05; done")
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await box.write("/tmp/go", "")
            return await box.run(GATED, step=0)

    result = asyncio.run(scenario())

    assert (result.stdout, result.replayed) == (b"\n", True)


def test_a_read_that_is_given_up_loses_no_output(stack):
    async def scenario():
        async with dsec.AsyncClient(home=stack.home) as client, client.sandbox("busybox") as box:
            process = await box.spawn("head -n 1")
            with pytest.raises(TimeoutError):
                await process.read(timeout=0.05)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(process.read(), 0.05)
            await process.write("kept\n")
            await process.wait()
            return b"".join([chunk.data async for chunk in process])

    assert asyncio.run(scenario()) == b"kept\n"


def test_a_connection_has_one_reader_at_a_time_and_closes_with_its_block(stack):
    async def scenario():
        async with dsec.AsyncClient(home=stack.home) as client, client.sandbox("busybox") as box:
            await box.spawn("nc -l -p 7000 -e cat")
            await box.run("until netstat -ltn | grep -q :7000; do sleep 0.05; done")
            async with await box.connect(7000) as connection:
                first = asyncio.create_task(connection.read())
                await asyncio.sleep(0)
                with pytest.raises(dsec.InvalidArgument, match="another thread or task"):
                    await connection.read()
                await connection.write("x")
                assert await first == b"x"
            with pytest.raises(dsec.InvalidArgument, match="closed"):
                await connection.read()

    asyncio.run(scenario())


def test_a_blocking_wait_times_out_and_the_process_runs_on(episode):
    process = episode.sandbox("busybox").spawn("head -n 1")
    for wait in (process.read, process.wait):
        with pytest.raises(TimeoutError):
            wait(timeout=0.05)

    process.write("kept\n")

    assert b"".join(chunk.data for chunk in process) == b"kept\n"
    assert process.wait().ok


def test_ctrl_c_interrupts_a_call_and_exiting_ends_throw_aways(stack):
    seconds = marker()
    code = """
        client = dsec.Client(settings={"client.lease": "3600"})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = client.sandbox("busybox")
        try:
            box.run(["sleep", arguments[0]])
        except KeyboardInterrupt:
            say(box.run("echo still usable").text)
    """
    with trainer(stack, code, seconds) as process:
        wait_until(lambda: sleepers(seconds))

        process.send_signal(signal.SIGINT)

        assert process.hear() == "still usable\n"
        assert process.wait() == 0
    wait_until(lambda: sleepers(seconds) == 0)


def test_one_client_serves_many_threads(episode):
    box = episode.sandbox("busybox")

    def echo(number):
        return int(box.run("cat", stdin=str(number)).stdout)

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(echo, range(128))) == list(range(128))


def test_closing_a_client_ends_the_calls_of_other_threads(stack, job):
    client, seconds = stack.client(), marker()
    box = client.job(job.name).episode("e").sandbox("busybox")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(box.run, ["sleep", seconds])
        wait_until(lambda: sleepers(seconds))

        client.close()

        with pytest.raises(dsec.Cancelled):
            running.result()
    client.close()
    with pytest.raises(dsec.InvalidArgument, match="closed"):
        box.run("true")


def test_a_read_that_timed_out_goes_on_under_another_event_loop(stack):
    async def begin():
        box = await dsec.AsyncClient(home=stack.home).sandbox("busybox")
        process = await box.spawn(["cat"])
        with pytest.raises(TimeoutError):
            await process.read(timeout=0.05)
        return box, process

    async def finish(box, process):
        async with box:
            return (await asyncio.gather(process.read(), process.write("late")))[0]

    assert asyncio.run(finish(*asyncio.run(begin()))).data == b"late"


def test_a_closed_client_keeps_no_descriptor_or_thread_though_its_handles_live(stack):
    code = """
        box = client.sandbox("busybox")
        box.run("true")
        client.close()
        say("closed")
        signal.pause()
    """
    with trainer(stack, code) as process:
        assert process.hear() == "closed"
        wait_until(lambda: len(os.listdir(f"/proc/{process.pid}/task")) == 1)
        assert sorted(os.listdir(f"/proc/{process.pid}/fd")) == ["0", "1", "2"]


def test_the_child_of_a_fork_is_told_to_make_its_own_client(stack):
    code = """
        import os
        box = client.sandbox("busybox")
        id = box.id
        if os.fork() == 0:
            try:
                box.run("true")
            except dsec.InvalidArgument as error:
                say(str(error))
            say(dsec.Client().get_sandbox(id).run("echo child").text)
            sys.exit()
        say(os.wait()[1])
        say(box.run("echo parent").text)
    """
    with trainer(stack, code) as process:
        assert "fork" in process.hear()
        assert [process.hear() for _ in range(3)] == ["child\n", 0, "parent\n"]


def test_a_handle_keeps_its_client_alive(stack):
    box = stack.client().sandbox("busybox")
    gc.collect()

    with box:
        assert box.run("true").ok


def test_results_and_errors_cross_processes_but_handles_do_not(episode):
    box = episode.sandbox("busybox")
    values = [box.run("echo hi"), box.stat("/"), box.steps()]
    box.stop()
    with pytest.raises(dsec.SandboxEnded) as raised:
        box.run("true")

    assert pickle.loads(pickle.dumps(values)) == values
    assert pickle.loads(pickle.dumps(raised.value)).reason == "stopped"
    with pytest.raises(TypeError, match="attach by name"):
        pickle.dumps(box)


def test_the_calls_of_the_paper(stack):
    args = DSecContainerRunArgs(
        container_image="python",
        memory_limit_mb=256,
        cpu_cores_limit=1,
        ttl_running_stop=300,
        network_rules={"pypi": False, "npm": False},
        init_user="nobody",
    )

    async def scenario():
        client = DSecClient(stack.home / "client.conf")
        await client.open()
        sandbox = await client.run_container(args, timeout=120)
        assert (await sandbox.run_shell("whoami; nproc")).text == "nobody\n1\n"
        await sandbox.stop()
        with pytest.raises(dsec.SandboxEnded):
            await sandbox.run_shell("true")
        await client.close()

    asyncio.run(scenario())
