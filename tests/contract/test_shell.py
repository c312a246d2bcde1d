"""Lasting shells."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

import dsec
from support import wait_until


@pytest.fixture
def shell(box):
    shell = box.shell(secrets.token_hex(4))
    assert shell.run("kept=yes").ok
    yield shell
    shell.close()


@pytest.mark.core
def test_directory_variables_functions_and_jobs_last(shell):
    result = shell.run("cd /usr; declare -a a=(1 2); f() { echo f$1; }; sleep 600 & PS1=x; false")
    assert (result.exit_code, result.text) == (1, "")
    assert shell.run("echo $? $PWD ${a[1]}; f 1; kill %1").text == "1 /usr 2\nf1\n"


@pytest.mark.parametrize(
    ("command", "exit_code", "stdout"),
    [
        ("cat <<EOF\n$kept\n\t!x\nEOF", 0, b"yes\n\t!x\n"),
        ("cat <<EOF\nunended", 0, b"unended\n"),
        ("echo 'open", 2, b""),
        ("if true; then", 2, b""),
        ("echo a # comment", 0, b"a\n"),
        ("echo a \\", 0, b"a \\\n"),
        ('echo "!!"', 0, b"!!\n"),
        ("cat; read line", 1, b""),
        ("", 0, b""),
        (r"printf '\377\0a'", 0, b"\xff\0a"),
        ("(exit 7)", 7, b""),
        ("no-such-program", 127, b""),
        ("echo ${unset?}", 1, b""),
        ("exec 3>/dev/null 9>/dev/null; PATH=; PROMPT_COMMAND=", 0, b""),
    ],
)
def test_it_does_what_bash_does_and_stays_usable(shell, command, exit_code, stdout):
    result = shell.run(command, timeout=120)
    assert (result.outcome, result.exit_code, result.stdout) == ("exited", exit_code, stdout)
    assert shell.run("echo $kept").text == "yes\n"


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [("exit 3", 3), ("exec true", 0), ("kill -9 $$", 137), ("set -e; false", 1)],
)
@pytest.mark.core
def test_it_says_when_it_ended(shell, command, exit_code):
    result = shell.run(command)
    assert (result.shell_ended, result.exit_code) == (True, exit_code)
    assert shell.run("echo new$kept").text == "new\n"


@pytest.mark.parametrize(
    "command",
    [
        "setsid sleep 902 & sleep 902",
        "while :; do :; done",
        "f() { while :; do sleep 902; done; }; f",
        "sh -c 'trap \"\" INT; sleep 902'",
        "wait",
        "while :; do x=$(echo a | cat); done",
        "for i in 1 2; do sh -c 'trap exit INT; sleep 902'; done",
        "x=$(sleep 902 | cat)",
        "kill -STOP $$; sleep 902",
    ],
)
def test_a_timeout_interrupts_the_command_and_keeps_the_shell(shell, command, scale):
    shell.run("kept=yes; sleep 901 &")
    result = shell.run(f"{command}; kept=no", timeout=0.3 * scale)
    assert (result.outcome, result.shell_ended) == ("timeout", False)
    after = shell.run("echo $kept; pgrep -cfx 'sleep 902'; kill -0 $(jobs -p | head -1)")
    assert (after.ok, after.stdout) == (True, b"yes\n0\n")


def test_a_timeout_keeps_the_shell_whenever_it_strikes(shell):
    shell.run("kept=yes")
    for milliseconds in range(1, 31):
        result = shell.run("while :; do x=$(echo a | cat); done", timeout=milliseconds / 1000)
        assert (result.outcome, result.shell_ended) == ("timeout", False)
    assert shell.run("echo $kept").stdout == b"yes\n"


def test_stdin_stderr_and_max_output(shell):
    result = shell.run("cat; echo e >&2", stdin=b"0123456789", max_output=4)
    assert (result.stdout, result.stderr, result.truncated) == (b"0189", b"e\n", True)


def test_commands_take_turns(shell):
    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: int(shell.run("echo $((++n))").stdout), range(24))
        assert sorted(counts) == list(range(1, 25))


def test_a_new_client_finds_it_by_name(stack, box, shell):
    with stack.client() as other:
        assert other.get_sandbox(box.id).shell(shell.name).run("echo $kept").text == "yes\n"


def test_it_starts_as_asked_and_closing_kills_its_jobs(box, count_running):
    shell = box.shell("guest", cwd="/usr", env={"A": "b"}, user="nobody")
    assert shell.run("sleep 903 & echo $PWD $A $UID").text == "/usr b 65534\n"
    wait_until(lambda: count_running("sleep 903") == 1)
    shell.close()
    wait_until(lambda: count_running("sleep 903") == 0)


def test_sh_stands_in_where_there_is_no_bash(new_box, scale):
    shell = new_box("busybox").shell()
    assert shell.run("cd /tmp; kept=yes; false").exit_code == 1
    assert shell.run("echo 'open").exit_code == 2
    assert shell.run("sleep 600; kept=no", timeout=0.3 * scale).outcome == "timeout"
    assert shell.run("echo $PWD $kept").text == "/tmp yes\n"


def test_there_is_a_bound_on_shells(new_box):
    sandbox = new_box("busybox")
    for number in range(64):
        sandbox.shell(str(number), cwd="/tmp")
    with pytest.raises(dsec.QuotaExceeded, match="64 shells"):
        sandbox.shell("more").run("true")
    sandbox.shell("0").close()
    assert sandbox.shell("more").run("true").ok
