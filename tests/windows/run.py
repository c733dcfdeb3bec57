"""Run the tests that concern ``hermes://``, and the demo, on a Windows Python under Wine.

    python -m tests.windows.run DIRECTORY [PYTEST ARGUMENTS]

Wine is a stand-in for Windows. Python and the packages are installed in DIRECTORY, and kept for the next run.
"""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
#: Later ones call a function of Windows that Wine 8 lacks.
PYTHON = "3.11"
#: pip judges environment markers by the system that it runs on, so what only Windows needs is named here.
WINDOWS_ONLY = ["colorama", "tzdata", "watchdog"]
FOR_TESTS = ["hypothesis", "msgpack", "psutil", "pytest", "pytest-timeout"]
SUITES = [
    "tests/stores/test_contract.py",
    "tests/stores/test_lines.py",
    "tests/result_backend",
    "tests/windows",
]


def install(prefix: Path) -> None:
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
    subprocess.run(
        [*create, "--platform=win-64", f"--prefix={prefix}", f"python={PYTHON}", "pip"], check=True
    )
    pip_install(prefix, f"{REPOSITORY}[ledger,redis,web]", *WINDOWS_ONLY, *FOR_TESTS)


def pip_install(prefix: Path, *arguments: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
    target = ["--platform=win_amd64", f"--python-version={PYTHON}", f"--target={prefix}/Lib/site-packages"]
    subprocess.run([*pip, *target, *arguments], check=True)


def wine(directory: Path, *command: str) -> int:
    environment = {
        "WINEPREFIX": str(directory / "wine"),
        "WINEDEBUG": "-all",
        "PYTHONPATH": f"Z:{REPOSITORY}",
    }
    # Wine's Python cannot start on every kind of standard stream, but it can on pipes.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["wine", *command], cwd=REPOSITORY, env=os.environ | environment, **pipes
    ) as process:
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode


def main(directory: Path, arguments: list[str]) -> int:
    python, marker = str(directory / "python/python.exe"), directory / "installed"
    if marker.exists():  # The demo runs the installed code.
        pip_install(directory / "python", "--upgrade", "--no-deps", str(REPOSITORY))
    else:
        install(directory / "python")
        if status := wine(directory, "winecfg", "-v", "win10"):
            return status
        marker.touch()
    # Under Wine, pytest's own tracebacks take minutes to format.
    tests = wine(
        directory,
        python,
        "-m",
        "pytest",
        "--tb=native",
        "--timeout=1200",
        "-m",
        "not long",
        *(arguments or SUITES),
    )
    return tests if arguments else tests or wine(directory, python, "examples/demo/run.py")


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
