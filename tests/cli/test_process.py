"""What only a whole process shows: imports, signals, pipes and the disk cache."""

import os
import signal
import subprocess
import sys

import pytest

from bayeshmm.cache import use_disk_cache

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and file modes")
COMMAND = [sys.executable, "-m", "bayeshmm"]
FIT_OWN = [*COMMAND, "fit", "own.py", "--model", "own.py"]


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("JAX_", "BAYESHMM_")) and "CACHE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_and_usage_errors_import_no_jax():
    commands = ["", "--help", "--version", "fit --help", "tagger tag --help"]
    mistakes = [
        "fix",
        "fit",
        "fit - --states 2",
        "fit - --method x",
        "decode none.nc -",
        "tagger train --out x",
    ]
    result = python(
        "import sys; from bayeshmm.cli import main\n"
        f"codes = [int(main(command.split())) for command in {commands + mistakes}]\n"
        "print(codes, {'jax', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert result.stdout.splitlines()[-1] == f"{[0] * len(commands) + [2] * len(mistakes)} set()"


SPINNING = """
import jax, threading
spin = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jax.numpy.cos, x)).lower(0.0).compile()
threading.Timer(0.5, print, ["busy"], {"flush": True}).start()
spin(0.0).block_until_ready()
"""
WRAPPING = """
import time
try:
    print("busy", flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    raise RuntimeError("wrapped") from None
"""


@pytest.mark.parametrize("code", [SPINNING, WRAPPING], ids=["endless compiled call", "wrapped in an error"])
def test_ctrl_c_stops_the_command(tmp_path, code):
    (tmp_path / "own.py").write_text(code)
    # A shell's background job inherits an ignored SIGINT.
    launch = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); from bayeshmm import cli"
    command = [sys.executable, "-c", f"{launch}; raise SystemExit(cli.main())", *FIT_OWN[len(COMMAND) :]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "busy\n" in process.stderr
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    code = "from bayeshmm.cli.console import show; show('x' * 100_000); show('x'); raise SystemExit(3)"
    result = subprocess.run([sys.executable, "-c", code], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (3, b"")


def test_commands_cache_even_quick_programs_in_private(tmp_path):
    (tmp_path / "own.py").write_text("import jax\njax.jit(lambda x: x + 1)(1)")
    subprocess.run(FIT_OWN, capture_output=True)
    folder = tmp_path / "cache" / "bayeshmm"
    assert folder.stat().st_mode & 0o777 == 0o700
    assert list(folder.glob("jit__lambda*"))


def test_the_cache_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESHMM_NO_CACHE", "1")
    assert subprocess.run([*COMMAND, "report", "none.nc"], capture_output=True).returncode == 2
    assert not (tmp_path / "cache").exists()


def test_an_unusable_cache_does_not_stop_a_command(tmp_path):
    (tmp_path / "cache").touch()
    (tmp_path / "train.txt").write_text("The/DET dog/NOUN\n")
    result = subprocess.run([*COMMAND, "tagger", "train", "train.txt", "--out", "t.nc"], capture_output=True)
    assert result.returncode == 0 and b"will not be kept on disk" in result.stderr


def test_python_can_start_the_cache_after_compiling(tmp_path):
    python(
        "import jax; from bayeshmm.cache import use_disk_cache\n"
        "jax.jit(jax.lax.sin)(1.0); use_disk_cache('own'); jax.jit(jax.lax.cos)(1.0)"
    )
    assert [path.name[:7] for path in (tmp_path / "own").iterdir()] == ["jit_cos"]


def test_a_folder_that_others_can_reach_is_refused(tmp_path, monkeypatch):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    with pytest.warns(UserWarning, match="open to other users"):
        assert use_disk_cache("open") is None
    with pytest.warns(UserWarning, match="any user can replace"):
        assert use_disk_cache("open/inner") is None
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="another user"):
        assert use_disk_cache("theirs") is None
