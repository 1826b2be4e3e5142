"""The g2p example, on the real weights."""

import re
import sys

import pytest
from support import ROOT, run


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    options = ("--no-deps", "--only-binary=:all:", "--dest", folder)
    run(sys.executable, "-m", "pip", "download", *options, "g2p-en==2.1.0")
    return next(folder.glob("*.whl"))


def example(script, *arguments):
    return run(sys.executable, ROOT / "examples/g2p" / script, *arguments, env={"PYTHONPATH": ROOT})


def test_it_spells_words(wheel):
    """The first is the sample in g2p-en's own description, and is in no dictionary."""
    assert example("g2p.py", wheel, "activationist", "Phone").splitlines() == [
        "activationist AE2 K T IH0 V EY1 SH AH0 N IH0 S T",
        "Phone F OW1 N",
    ]


def test_it_agrees_with_numpy(wheel):
    found = re.findall(r"^(\w+): (\d+) of (\d+) words", example("compare.py", wheel), re.M)
    changed = {precision: int(count) for precision, count, _ in found}
    assert int(found[0][2]) > 300
    assert changed["f32"] == 0
    assert changed["f16"] <= 2 and changed["int8"] <= 15


def test_a_missing_wheel_is_explained(tmp_path):
    with pytest.raises(AssertionError, match="pip download --no-deps"):
        example("g2p.py", tmp_path / "absent.whl", "word")
