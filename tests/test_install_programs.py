"""scripts/install-programs, in a checkout of its own and with a stand-in for micromamba."""

import os
import shutil
import subprocess

import pytest

from tests.support.environment import ROOT

# The real one refuses to `create` in a folder with files, and to `install` outside a prefix.
MICROMAMBA = """#!/bin/sh
[ "$1" = install ] && [ -f .tools/conda-meta/history ] && echo "$@" >asked
"""


@pytest.fixture
def install(tmp_path):
    (scripts := tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/install-programs", scripts)
    (scripts / "micromamba").write_text(MICROMAMBA)
    (scripts / "micromamba").chmod(0o755)
    env = os.environ | {"PATH": f"{scripts}:{os.environ['PATH']}"}

    def run(lines):
        (tmp_path / "list").write_text(lines)
        return subprocess.run([script, "list"], cwd=tmp_path, env=env, capture_output=True)

    return run


def test_it_installs_into_a_folder_that_holds_caches(install, tmp_path):
    (tmp_path / ".tools/wheels").mkdir(parents=True)
    assert install("conda etcd>=3.4  # why\n").returncode == 0
    assert (tmp_path / "asked").read_text().endswith("-c conda-forge etcd>=3.4\n")


def test_it_installs_only_what_is_missing(install, tmp_path):
    (tmp_path / ".tools/conda-meta").mkdir(parents=True)
    (tmp_path / ".tools/conda-meta/etcd-3.5.0-0.json").touch()
    assert install("conda etcd>=3.4\nconda coredns\n").returncode == 0
    assert (tmp_path / "asked").read_text().endswith("-c conda-forge coredns\n")
