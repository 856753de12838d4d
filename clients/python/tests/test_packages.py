"""What users install, tried outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ECHO, PROJECT, call, run, supplied


def build(project, target, folder, **variables):
    # Compressing a debug binary would take longer than all the rest.
    code = "import zlib; zlib.Z_DEFAULT_COMPRESSION = 0\n"
    code += f"import sys, hatchling.build; print(hatchling.build.build_{target}(sys.argv[1]))"
    return folder / run(sys.executable, "-c", code, folder, cwd=project, env={**os.environ, **variables}).strip()


def install(wheel, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", "--no-index"]
    run(*pip, "--disable-pip-version-check", "--find-links", supplied("OUTBOARD_TEST_PYTHON_WHEELS"), wheel)
    return folder / "bin"


@pytest.fixture
def example(model, tmp_path, monkeypatch):
    monkeypatch.delenv("OUTBOARD_BINARY")
    model.on("order 17", call("look_up_order", id=17), ECHO)
    return shutil.copy(PROJECT / "examples/orders.py", tmp_path)


def test_the_platform_wheel_needs_nothing_else(example, tmp_path):
    (tmp_path / "notices").write_text("Licences.")
    variables = {
        "OUTBOARD_WHEEL_BINARY": supplied("OUTBOARD_TEST_BINARY"),
        "OUTBOARD_WHEEL_NOTICES": str(tmp_path / "notices"),
    }
    wheel = build(PROJECT, "wheel", tmp_path, **variables)
    assert "-py3-none-manylinux_2_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert {"LICENSE", "LICENSE-THIRD-PARTY", "py.typed"} <= {Path(name).name for name in archive.namelist()}

    bin = install(wheel, tmp_path / "venv")
    env = {**os.environ, "PATH": "/usr/bin:/bin"}
    assert run(bin / "python", example, env=env) == "Order 17 left the depot today.\nLinux\n"
    assert run(bin / "outboard", "--version", env=env) == f"outboard {wheel.name.split('-')[1]}\n"
    shutil.rmtree(tmp_path)


def test_the_sdist_builds_a_pure_wheel_that_is_a_client_of_a_server(example, server, tmp_path):
    run("tar", "-xf", build(PROJECT, "sdist", tmp_path), "-C", tmp_path)
    (project,) = (path for path in tmp_path.iterdir() if path.is_dir())
    wheel = build(project, "wheel", tmp_path)
    assert wheel.name.endswith("-py3-none-any.whl")

    bin = install(wheel, tmp_path / "venv")
    env = {**os.environ, "PATH": str(bin)}
    command = subprocess.run([bin / "outboard"], capture_output=True, text=True, env=env)
    assert command.returncode == 1 and command.stderr.startswith("error: this package has no `outboard` binary")
    env |= {"OUTBOARD_URL": server.url, "OUTBOARD_TOKEN": server.token}
    assert run(bin / "python", example, env=env) == "Order 17 left the depot today.\nLinux\n"
