"""Tests that kernels compile and run whatever the state of the disk cache."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import iblds
from harness.processes import Service, eventually
from iblds.search.caching import KERNEL_FOLDERS, SEPARATE_FOLDERS

pytestmark = pytest.mark.slow

PROGRAM = """
from iblds.search.compiling import announcing_compilation, kernel

@kernel
def double(number):
    return 2 * number

with announcing_compilation(lambda: print("compiled")):
    print(double(21))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(**options):
        variables = os.environ | {"IBLDS_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, tmp_path / "program.py"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


def test_kernels_run_when_the_cache_folder_cannot_be_created(run, tmp_path):
    (tmp_path / "cache").touch()
    assert run() == run() == ["compiled", "42"]


def test_kernels_run_when_the_cache_is_full(run):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000))

    assert run(preexec_fn=limit_files) == run() == ["compiled", "42"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_file_is_replaced(run, tmp_path, suffix):
    run()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:100])
    assert (run(), run()) == (["compiled", "42"], ["42"])


def test_an_edit_to_any_compiled_code_renews_the_cache():
    package = Path(iblds.__file__).parent
    decorators = ("\n@kernel", "\n@compiled", "\n@inlined")
    files = [p for p in package.rglob("*.py") if any(m in p.read_text("utf-8") for m in decorators)]
    assert {path.parent.relative_to(package).as_posix() for path in files} == {
        *KERNEL_FOLDERS,
        *(folder for folders in SEPARATE_FOLDERS.values() for folder in folders),
    }


def test_ctrl_c_while_compiling_prints_no_traceback(tmp_path):
    command = Service(["evaluate", "iris"], {"IBLDS_CACHE_DIR": str(tmp_path)})
    eventually(lambda: command.lines)
    command.process.send_signal(signal.SIGINT)
    assert command.wait() == 1
    assert [line.split()[0] for line in command.lines] == ["Compiling", "Aborted!"]
