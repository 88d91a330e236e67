"""Set up a virtual environment beside this file, then run Python in it.

python run.py examples/orings.py
python run.py -m pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 12):  # noqa: UP036 (this script is what an old Python meets first)
        sys.exit("pymc-maxent needs Python 3.12 or later.")
    # A script needs the base install; a tool such as pytest needs the development extras.
    extras = "[dev]" if arguments[:1] == ["-m"] else ""
    stamp, wanted = ENVIRONMENT / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if not (stamp.exists() and stamp.read_bytes() == wanted):
        if not PYTHON.exists():
            venv.create(ENVIRONMENT, with_pip=True)
        subprocess.check_call([PYTHON, "-m", "pip", "install", "--quiet", "-e", f"{ROOT}{extras}"])
        stamp.write_bytes(wanted)
    return subprocess.call([PYTHON, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
