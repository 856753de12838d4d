import hashlib
import io
import os
from pathlib import Path

import httpx2
import pytest
from support import TIMEOUT, kill_private_server

from outboard import CommandError, NotFoundError, OutboardError, UnreachableError, WaitTimeoutError


def test_with_deletes_only_a_sandbox_that_it_made(outboard):
    with pytest.raises(ZeroDivisionError), outboard.sandbox(env={"A": "1"}) as box:
        with outboard.get_sandbox(box.id) as again:
            again.write_file("kept", "yes")
        box.update(env={"A": None, "B": "2"})
        assert box.sleep().state == "asleep"
        assert box.exec("cat kept; echo $A$B").stdout == "yes2\n"
        raise ZeroDivisionError
    assert list(outboard.sandboxes()) == []


def test_commands(box):
    box.make_dir("-a/b")
    output = box.exec("cat; echo $A >&2; basename $PWD; exit 3", stdin="in ", env={"A": "1"}, cwd=Path("-a/b"))
    assert (output.stdout, output.stderr, output.exit_code) == ("in b\n", "1\n", 3)
    assert box.exec(["echo", "$A; 'b'"]).stdout == "$A; 'b'\n"
    with pytest.raises(CommandError, match="exited with 2\nwhy") as failed:
        box.exec("echo why >&2; exit 2", check=True)
    assert failed.value.output.exit_code == 2
    with pytest.raises(CommandError, match="timed out"):
        box.exec("sleep 100", timeout_seconds=0.1, check=True)


def test_output_is_live_and_whole_and_the_result_is_bounded(box):
    out, err = [], []

    def on_stdout(text):
        if not out:
            box.write_file("go", "")
        out.append(text)

    command = r"printf 'a\303'; until [ -e go ]; do sleep 0.02; done; printf '\251'; seq 400000; echo oh >&2"
    output = box.exec(command, on_stdout=on_stdout, on_stderr=err.append)
    assert "".join(out) == "aé" + "".join(f"{number}\n" for number in range(1, 400001))
    assert output.truncated and len(output.stdout) < 1_100_000 and output.stdout.endswith("400000\n")
    assert "".join(err) == output.stderr == "oh\n"


def test_input_can_be_binary_large_or_unread(box):
    data = os.urandom(2_500_000)
    assert box.exec("sha256sum", stdin=data).stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert box.exec("true", stdin=io.BytesIO(data)).exit_code == 0
    assert box.exec("wc -c", stdin=b"").stdout == "0\n"
    assert box.exec("cat", stdin=bytearray(b"in")).stdout == "in"
    with pytest.raises(TypeError, match='"rb", not a StringIO'):
        box.exec("cat", stdin=io.StringIO("in"))


def test_input_that_fails_is_not_taken_for_its_end(box):
    class Failing(io.RawIOBase):
        def read(self, size):
            raise OSError("the disk failed")

    with pytest.raises(OSError, match="the disk failed"):
        box.exec("echo started; cat; touch finished", stdin=Failing())
    assert box.list_dir() == []


def test_a_live_command_is_never_repeated(outboard, box):
    with pytest.raises(UnreachableError, match="check what it did"):
        box.exec("echo ran | tee -a log; sleep 100", on_stdout=lambda _: kill_private_server(outboard))
    assert box.read_text("log") == "ran\n"


def test_files(box):
    name = "a folder/é?#&%2F+.bin"
    assert box.write_file(name, b"\0\xff123").created
    assert box.read_file(name, offset=1, length=2) == b"\xff1"
    assert [(entry.name, entry.size) for entry in box.list_dir("a folder")] == [(Path(name).name, 5)]
    with pytest.raises(CommandError):
        box.remove("a folder")
    box.remove("a folder", recursive=True)
    with pytest.raises(NotFoundError) as raised:
        box.read_file(name)
    assert raised.value.code == "file_not_found"
    box.exec("seq 1001 | xargs touch", check=True)
    assert len(box.list_dir()) == 1001


def test_folders_go_both_ways_and_links_stay_behind(box, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "empty").mkdir(parents=True)
    (source / "run").write_text("#!/bin/sh\necho ran")
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("run")
    box.upload(source, "it's here")
    assert box.exec("./link", cwd="it's here").stdout == "ran\n"

    with pytest.warns(UserWarning, match="link"):
        box.download("it's here", target)
    assert sorted(os.listdir(target)) == ["empty", "run"] and os.access(target / "run", os.X_OK)

    box.download("it's here/run", tmp_path / "one")
    with pytest.raises(NotFoundError):
        box.download("missing", tmp_path / "one")
    assert (tmp_path / "one").read_text() == "#!/bin/sh\necho ran"


def test_processes(box):
    process = box.spawn([Path("cat")])
    process.input("é\n")
    output = process.follow()
    assert next(output) == "é\n"
    with pytest.raises(WaitTimeoutError):
        process.wait(timeout=0.05)
    process.input(b"more")
    process.close_input()
    assert "".join(output) == "more" and process.wait(timeout=TIMEOUT).exit_code == 0
    assert box.process(process.id).output(tail=4).output == "more"
    assert not box.spawn("sleep 100").stop().running
    assert len(box.processes()) == 2 and box.daemons() == []


def test_a_process_is_followed_across_a_kill(outboard, box):
    process = box.spawn("echo before; head -n 1")
    output = process.follow()
    assert next(output) == "before\n"
    kill_private_server(outboard)
    process.input("after\n")
    assert "".join(output) == "after\n"


def test_ports(box):
    box.write_file("a b.txt", "served")
    assert box.request(8000).status_code == 502
    process = box.spawn("python3 -u -m http.server 8000 --bind 127.0.0.1")
    assert any("8000" in text for text in process.follow())
    assert box.request(8000, "/a b.txt?x=1").text == httpx2.get(box.port_url(8000) + "/a b.txt").text == "served"
    for path in ("/../../exec", "..#", "%2e%2e/"):
        with pytest.raises(ValueError):
            box.request(8000, path)


def test_a_pages_cookies_are_not_kept(box):
    program = """
from wsgiref.simple_server import make_server
def page(request, respond):
    respond("200 OK", [("Set-Cookie", "seen=1; Path=/")])
    return [request.get("HTTP_COOKIE", "none").encode()]
server = make_server("127.0.0.1", 8000, page)
print("ready", flush=True)
server.serve_forever()
"""
    next(box.spawn(["python3", "-c", program]).follow())
    assert [box.request(8000, headers=it).text for it in ({}, {}, {"cookie": "a=1"})] == ["none", "none", "a=1"]


def test_a_failed_setup_is_an_error_with_its_code(outboard):
    with outboard.sandbox(setup="echo broken; exit 1") as box:
        for options in ({}, {"on_stdout": print}):
            with pytest.raises(OutboardError, match="broken") as raised:
                box.exec("true", **options)
            assert raised.value.code == "sandbox_setup_failed"
