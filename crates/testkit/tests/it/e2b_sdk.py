"""Drives the E2B stand-in with E2B's own SDK. The argument names a scenario."""

import sys
from contextlib import contextmanager

from e2b import (
    AuthenticationException,
    CommandExitException,
    GuestUnresponsiveException,
    NotFoundException,
    Sandbox,
    SandboxException,
    SandboxQuery,
    TimeoutException,
)


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"expected {kind.__name__}")


def wait_until(sandbox, condition):
    sandbox.commands.run(f"until {condition}; do sleep 0.05; done")


def lifecycle():
    with raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "1" * 40)
    with raises(SandboxException, "not found"):
        Sandbox.create("no-such-template")

    Sandbox.create(metadata={"team": "other"})
    ours = [Sandbox.create(metadata={"team": "ours"}) for _ in range(3)]
    pages = Sandbox.list(SandboxQuery(metadata={"team": "ours"}))
    found = []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    assert sorted(found) == sorted(sandbox.sandbox_id for sandbox in ours)

    sandbox = ours[0]
    sandbox.set_timeout(900)
    info = sandbox.get_info()
    assert (info.end_at - info.started_at).total_seconds() >= 900

    waiting = sandbox.commands.run("read -r word; echo $word >heard", background=True, stdin=True, timeout=0)
    sandbox.pause()
    assert not sandbox.is_running()
    assert sandbox.get_info().state == "paused"
    sandbox = Sandbox.connect(sandbox.sandbox_id)
    sandbox.commands.send_stdin(waiting.pid, "thawed\n")
    wait_until(sandbox, "grep -qs thawed heard")

    assert sandbox.kill()
    assert not sandbox.kill()
    with raises(NotFoundException):
        Sandbox.connect(sandbox.sandbox_id)


def commands_and_files():
    sandbox = Sandbox.create(envs={"A": "1"})
    result = sandbox.commands.run("echo $A$B $(id -u) $PWD; echo oops >&2", envs={"B": "2"})
    assert (result.stdout, result.stderr, result.exit_code) == ("12 1000 /home/user\n", "oops\n", 0)
    assert sandbox.commands.run("id -u; pwd", user="root", cwd="/tmp").stdout == "0\n/tmp\n"
    with raises(CommandExitException, "code 7"):
        sandbox.commands.run("exit 7")
    assert sandbox.commands.run("ls -A /root /tmp /var/tmp; ls /home").stdout.split() == [
        "/root:",
        "/tmp:",
        "/var/tmp:",
        "user",
    ]

    content = bytes(range(256)) * 1000
    sandbox.files.write("new folder/a&b", content, use_octet_stream=True)
    assert sandbox.files.read("/home/user/new folder/a&b", format="bytes") == content
    sandbox.commands.run("test ! -x 'new folder/a&b'")
    with raises(NotFoundException):
        sandbox.files.read("missing")

    cat = sandbox.commands.run("cat", background=True, stdin=True)
    assert [process.pid for process in sandbox.commands.list()] == [cat.pid]
    sandbox.commands.send_stdin(cat.pid, "hello")
    sandbox.commands.close_stdin(cat.pid)
    assert cat.wait().stdout == "hello"


def awkward_envd():
    sandbox = Sandbox.create()

    # The request's deadline is the process's.
    with raises((TimeoutException, CommandExitException)):
        sandbox.commands.run("exec sleep 601", timeout=1)
    wait_until(sandbox, "! grep -qsa '^sleep.601' /proc/[0-9]*/cmdline")

    # A process outlives its stream, and what it prints meanwhile is gone.
    script = "read -r _; echo unheard; sleep 0.2; touch said; read -r _; echo heard"
    talker = sandbox.commands.run(script, background=True, stdin=True, timeout=0)
    talker.disconnect()
    sandbox.commands.send_stdin(talker.pid, "\n")
    wait_until(sandbox, "test -e said")
    listener = sandbox.commands.connect(talker.pid)
    sandbox.commands.send_stdin(talker.pid, "\n")
    assert listener.wait().stdout == "heard\n"

    # A signal spares the children, and the end waits for the child that holds the output pipe.
    script = "(until test -e go; do sleep 0.05; done; echo survivor) & touch forked; wait"
    parent = sandbox.commands.run(script, background=True)
    wait_until(sandbox, "test -e forked")
    assert parent.kill()
    sandbox.commands.run("touch go")
    try:
        parent.wait()
    except CommandExitException as error:
        assert (error.exit_code, error.stdout) == (-1, "survivor\n")
    else:
        raise AssertionError("a killed process must not succeed")


def sizes_keys_and_old_envd():
    with raises(SandboxException, "size"):
        Sandbox.create(cpu_count=4)
    sized = Sandbox.create("python", cpu_count=4, memory_mb=1024, idempotency_key="a-1")
    info = sized.get_info()
    assert (info.cpu_count, info.memory_mb) == (4, 1024)
    assert Sandbox.create("python", cpu_count=4, memory_mb=1024, idempotency_key="a-1").sandbox_id == sized.sandbox_id
    with raises(SandboxException, "another request"):
        Sandbox.create(idempotency_key="a-1")

    # The SDK falls back to a form by itself.
    old, content = Sandbox.create("old"), bytes(range(256))
    old.files.write("file", content, use_octet_stream=True)
    assert old.files.read("file", format="bytes") == content
    old.kill()
    sized.commands.run("touch kept; sleep 600 >/dev/null 2>&1 &")


def unresponsive():
    [paused] = Sandbox.list().next_items()
    assert Sandbox.get_info(paused.sandbox_id).envd_unresponsive_at_pause
    with raises(GuestUnresponsiveException):
        Sandbox.connect(paused.sandbox_id)
    sandbox = Sandbox.connect(paused.sandbox_id, on_resume="reboot")
    wait_until(sandbox, "test -e kept && ! grep -qsa '^sleep.600' /proc/[0-9]*/cmdline")


globals()[sys.argv[1]]()
