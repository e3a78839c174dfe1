import shutil
import subprocess
from pathlib import Path

import pytest

import offerpilot

ROOT = Path(__file__).resolve().parents[2]
KEY = "test-key"


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    offerpilot.train(ROOT / "examples/points.toml", offerpilot.sample_log("points", 1000, 0), out=folder)
    return folder
