"""brisknet as it was at an earlier commit, in a process that answers questions line by line."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]


@contextmanager
def asking(commit, module, function):
    """Give what calls a function of the benchmarks under that commit's source.

    None stands for the working tree. The arguments and the result are plain data.
    """
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            archive = Path(folder, "src.tar")
            subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=ROOT, check=True)
            with tarfile.open(archive) as content:
                content.extractall(folder, filter="data")
        source = Path(folder if commit else ROOT, "src")
        command = [sys.executable, "-W", "ignore", "-m", __name__, module, function]
        path = {"PYTHONPATH": os.pathsep.join(map(str, (source, ROOT)))}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | path, **pipes) as process:

            def ask(*arguments):
                print(json.dumps(arguments), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            yield ask


if __name__ == "__main__":
    answer = getattr(import_module(sys.argv[1]), sys.argv[2])
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), flush=True)
