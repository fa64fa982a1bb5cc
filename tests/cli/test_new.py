"""What flower-cl new writes: a Flower app that can be published, or a hub and three sites."""

import io
import shutil
import socket
import stat
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from flwr.cli.app_cmd.publish import (
    _collect_file_paths,
    _validate_app_name,
    _validate_description,
    _validate_files,
)
from flwr.cli.build import build, build_fab_from_disk
from flwr.cli.config_utils import load_and_validate
from flwr.cli.install import install_from_fab
from flwr.supercore.utils import is_valid_name

from flower_cl.cli.new import FLOWERS_NAMES
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.site import Site
from tests.helpers import cli, run

SITES = ("north", "south", "west")
BUNDLED = {"LICENSE", "my_model.py", "pyproject.toml", "scenario.toml"}
PRIVATE = (
    "data/rows.jsonl",
    "data/saved/README.md",
    "export.json",
    "runs/first/resolved.toml",
    "elsewhere/labeling/batch-001.json",
    "state/north/audit.jsonl",
    "consortium.hub/operator.json",
    "site.key.old-1",
)
"""Files that git would track or Flower upload, where a user or flower-cl may put them."""


def add_private_files(folder):
    for name in PRIVATE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("private")


def published(folder):
    """Take the steps of ``flwr app publish`` between logging in and uploading."""
    config, warnings = load_and_validate(folder / "pyproject.toml", check_module=False)
    assert warnings == []
    assert config["tool"]["flwr"]["app"]["fab-format-version"] == 1
    _validate_app_name(folder.name, "The folder")
    _validate_description(config["project"]["description"])
    paths = _collect_file_paths(folder)
    _validate_files(paths)
    return {path.relative_to(folder).as_posix() for path in paths}


def bundled(fab):
    return set(zipfile.ZipFile(fab).namelist()) - {".info/CONTENT"}


@pytest.mark.parametrize(
    "options", [(), ("--family", "label-sharing"), ("--rows", "text"), ("--rows", "images")]
)
def test_a_new_project_can_be_published_and_its_rows_stay_behind(options, tmp_path):
    folder = tmp_path.resolve() / "farm"
    said = cli("new", folder, *options).stdout
    add_private_files(folder)
    assert published(folder) == BUNDLED | {".gitignore", "README.md"}
    build(folder)
    (fab,) = Path().glob("*.fab")
    assert bundled(fab) == BUNDLED
    assert (install_from_fab(fab, tmp_path / "flwr", skip_prompt=True) / "scenario.toml").exists()
    assert "Choose a licence" in said
    assert "rename" not in said


def test_flower_downloads_nothing_for_a_new_project():
    """By default Flower runs ``uv sync`` on the bundle, which would fetch all that flwr needs."""
    cli("new", "farm")
    zipfile.ZipFile(io.BytesIO(build_fab_from_disk(Path("farm")))).extractall("app")
    sync = "sync", "--python", sys.executable, "--no-install-project", "--inexact"
    options = "--no-install-package", "flwr", "--offline", "--no-cache"
    done = run(sys.executable, "-m", "uv", *sync, *options, cwd="app")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["a", "a-1", "Zürich", "a_b", "1a", "a b", "a" * 32, "a" * 33])
def test_a_folders_name_is_judged_as_flower_does(name):
    assert bool(FLOWERS_NAMES.fullmatch(name)) == is_valid_name(name)[0]


def test_a_folder_that_flower_would_refuse_gets_a_name_that_it_takes(tmp_path):
    assert "rename it to my-farm." in cli("new", "My_Farm").stdout
    assert published(Path("My_Farm").rename(tmp_path.resolve() / "my-farm")) > BUNDLED


@pytest.mark.parametrize("family", ["prediction-sharing", "label-sharing"])
def test_each_site_of_a_new_consortium_is_whole_wherever_it_is_moved(family):
    assert cli("new", "trio", "--consortium", "--family", family).exit_code == 0
    hub = Consortium.read(Path("trio/consortium.toml"))
    fingerprint = hub.fingerprint()
    assert hub.address.is_loopback
    socket.create_server((hub.address.host, hub.address.port)).close()
    assert stat.S_IMODE(Path("trio/consortium.hub").stat().st_mode) == 0o700
    paths = [Path("trio", name).rename(name) / "site.toml" for name in SITES]
    shutil.rmtree("trio")
    for path in paths:
        site = Site.read(path)
        assert site.consortium().fingerprint() == fingerprint
        assert stat.S_IMODE(site.key_path.stat().st_mode) == 0o600
        checked = cli("check", path)
        assert (checked.exit_code, checked.stderr) == (0, "")
    assert len({tomllib.loads(path.read_text())["model"] for path in paths}) == 3


def test_two_new_consortia_share_no_key():
    for folder in ("one", "two"):
        cli("new", folder, "--consortium")
    secrets = [*Path().rglob("*.key"), *Path().rglob("authority.pem")]
    assert len({path.read_bytes() for path in secrets}) == 8


def tracked(folder):
    subprocess.run("git init -q && git add .", shell=True, cwd=folder, check=True)
    return set(run("git", "ls-files", cwd=folder).stdout.split())


def test_keys_rows_and_state_stay_out_of_git_and_of_a_flower_app(tmp_path):
    app = tmp_path.resolve() / "farm"
    cli("new", app)
    cli("new", app / "trio", "--consortium")
    add_private_files(app / "trio")
    add_private_files(app / "trio/north")
    uploaded = published(app) | bundled(io.BytesIO(build_fab_from_disk(app)))
    assert not any(name.endswith((*PRIVATE, ".key", ".pem", ".csv")) for name in uploaded)

    own = {".gitignore", "consortium.toml", "site.toml"}
    assert tracked(shutil.copytree(app / "trio/north", "moved")) == own
    hubs = {".gitignore", "README.md", "consortium.toml", "scenario.toml"}
    assert tracked(app / "trio") == hubs | {f"{site}/{name}" for site in SITES for name in own}


@pytest.mark.parametrize("rows", ["text", "images"])
def test_a_consortium_of_other_rows_is_refused_before_anything_is_written(rows):
    done = cli("new", "trio", "--consortium", "--rows", rows)
    assert (done.exit_code, "Leave out --rows" in done.stderr) == (1, True)
    assert not Path("trio").exists()
