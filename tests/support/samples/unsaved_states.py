"""Does what a reason asks of a person."""

import os
import subprocess
import sys
from pathlib import Path


def paste(command, typed=""):
    env = os.environ | {"PATH": f"{os.environ['PATH']}{os.pathsep}{Path(sys.executable).parent}"}
    done = subprocess.run(command, shell=True, env=env, input=typed, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stderr}"


def push(reason):
    command = reason.partition("push it: ")[2].partition(". Then")[0]
    assert command, reason
    paste(command)
