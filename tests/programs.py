"""Runs Python in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def run_python(source, *arguments, **environment):
    """What it printed. It must exit normally, with nothing on stderr."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source, *map(str, arguments)]
    root, variables = Path(__file__).parent.parent, {**os.environ, **environment}
    done = subprocess.run(command, cwd=root, env=variables, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
