import os
from pathlib import Path

import pytest
from hypothesis import settings

from mxrepro.utils import runtime

runtime.start()

from mxrepro import cli  # noqa: E402
from mxrepro.api import schedule  # noqa: E402
from mxrepro.dataset.synthetic.shapes import write_shapes  # noqa: E402
from tests.helpers import ROOT, Result, tiny_recipe  # noqa: E402
from tests.tiny import write_tiny_sets  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The real data, which is other people's and so lives outside the repository."""
    named = os.environ.get("MXREPRO_TEST_DATA")
    folder = Path(named or ROOT.parent / "shared/data")
    if not folder.is_dir():
        (pytest.fail if named else pytest.skip)(f"needs the real data in {folder}")
    return folder


@pytest.fixture(autouse=True)
def untimed_init(request, monkeypatch):
    """`init` times real updates, which only the tests of the schedule wait for."""
    if not request.node.get_closest_marker("real_pace"):
        monkeypatch.setattr(schedule, "measure_pace", lambda *_: schedule.Pace(4, 100, 0.5, 0))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    devkit = tmp_path_factory.mktemp("shapes")
    write_shapes(devkit, {"train": 6, "val": 3, "test": 3})
    return devkit


@pytest.fixture
def recipe(shapes, tmp_path):
    return tiny_recipe(tmp_path, shapes)


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """The recipe of a finished run. Tests must not change its checkpoints."""
    path = tiny_recipe(tmp_path_factory.mktemp("trained"), shapes)
    assert cli.main(["train", "--cfg", str(path)]) == 0
    return path


@pytest.fixture
def run(capsys):
    """Run a command in this process."""

    def call(*arguments):
        capsys.readouterr()
        status = cli.main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def reference(shared):
    """Recorded outputs that derive from the real data."""
    return shared.parent / "reference"


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A folder of tiny generated sets, one for each model."""
    folder = tmp_path_factory.mktemp("generated")
    write_tiny_sets(folder)
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log file names that are not UTF-8, which pytest-xdist cannot send as they are."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
