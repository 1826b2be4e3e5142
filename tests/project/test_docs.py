"""The manual's examples run, its commands parse and its links lead somewhere."""

import re
import shlex
import sys

import click
import pytest
from compiler.sketch import one_gru
from support import ROOT, cli, code_blocks, quick_host, run

from mobilegemm.cli.main import main
from mobilegemm.compiler import limits
from mobilegemm.compiler.frontends.onnx import walk
from mobilegemm.hardware.target import load_target, shipped_targets
from mobilegemm.recipes.given_files import workload_or_models
from mobilegemm.recipes.model import MOST_FILE_BYTES
from scripts.update_docs import operator_table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]


def pages_with(language):
    pages = [page for page in PAGES if code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python")
def test_python_examples(page, tmp_path):
    """A page's blocks run in order, in an empty folder."""
    code = "\n".join(code_blocks(page, "python"))
    run(
        sys.executable,
        "-W",
        "error::RuntimeWarning",
        "-c",
        code,
        cwd=tmp_path,
        env={"PYTHONPATH": ROOT},
    )


@pages_with("sh")
def test_commands_have_the_options_that_they_are_shown_with(page):
    for line in "\n".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["mobilegemm"]:
            command = main.commands[words[1]]
            command.make_parser(click.Context(command)).parse_args(words[2:])


def test_the_c_example(need, tmp_path):
    cli("build", "--target", "host", "-o", tmp_path)
    (tmp_path / "app.c").write_text(code_blocks(ROOT / "docs/c.md", "c")[0])
    run(need("gcc"), "-Wall", "-Werror", "-Iinclude", "app.c", "host/libmobilegemm.a", cwd=tmp_path)
    assert run(tmp_path / "a.out") == "6 0\n"


MODELS = ROOT / "docs/models.md"


def table_under(heading):
    """The last cell of each row."""
    section = MODELS.read_text("utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^\|.*\| (.*) \|$", section, re.M)[1:]


def test_the_tables_of_operators_and_limits():
    assert operator_table() in MODELS.read_text("utf-8"), "run scripts/update_docs.py"
    assert f"from {walk.OLDEST_OPSET} to {walk.NEWEST_OPSET}." in MODELS.read_text("utf-8")
    values = [value for name, value in vars(limits).items() if name.startswith("MOST_")]
    assert sorted(table_under("Limits")) == sorted(f"{x:,}" for x in (*values, MOST_FILE_BYTES))


def test_the_c_example_and_the_list_of_models(need, tmp_path):
    (tmp_path / "models.toml").write_text(code_blocks(MODELS, "toml")[0])
    vad, denoise = workload_or_models([str(tmp_path / "models.toml")])[1]
    assert vad.name == "vad" and vad.shapes["input"] == (1, 576) and vad.constants["sr"] == 16000
    one_gru(denoise.path)
    cli("build", denoise.path, "--state=h=h_out", "--target", quick_host(tmp_path), "-o", tmp_path)
    (tmp_path / "app.c").write_text(code_blocks(MODELS, "c")[0])
    run(need("gcc"), "-Wall", "-Werror", "-Iinclude", "app.c", "host/libmobilegemm.a", cwd=tmp_path)
    assert run(tmp_path / "a.out")


def test_the_page_of_targets(tmp_path):
    page = ROOT / "docs/targets.md"
    (tmp_path / "board.toml").write_text(code_blocks(page, "toml")[0])
    assert load_target(str(tmp_path / "board.toml")).cores["cortex-a53"].block_kb == 256
    for target in map(load_target, shipped_targets()):
        assert f"`{target.name}`" in page.read_text()
        assert ", ".join(f"`{tier}`" for tier in target.tiers) + " |" in page.read_text()


def test_the_source_files_that_pages_name_exist():
    """A page may leave out the start of a path, and a template's `.j2`."""
    folders = ("examples", "mobilegemm", "scripts", "targets", "templates", "tests", "workloads")
    paths = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*")]
    endings = "".join(f"{path}\n{path.removesuffix('.j2')}\n" for path in paths)
    for page in PAGES:
        named = re.findall(r"`(\w[\w/]*/[\w.]+\.(?:py|c|h|cl|j2|toml))`", page.read_text("utf-8"))
        built = ("build/", "include/")
        assert [x for x in named if f"/{x}\n" not in endings and not x.startswith(built)] == []


def test_links():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page, file, anchor)
