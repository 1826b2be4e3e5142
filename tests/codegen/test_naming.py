"""`--name`, and reading the API from its headers."""

import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support import cli, python, run

import mobilegemm as mg
from mobilegemm.c_api.api import parse_api
from mobilegemm.codegen import header
from mobilegemm.codegen.library import library_sources
from mobilegemm.hardware.target import load_target
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload_files import load_workload

SECTION = """typedef enum mg_kind { MG_LOW = -1, /* the lower, or; not */
  MG_HIGH = 0x10 } mg_kind;
typedef struct mg_pair { const float *a, b; mg_kind kind; } mg_pair;
/* First; with

 * a gap. */
MG_API const char *mg_first(void); /* after */
MG_API mg_status
mg_second(void *const *arrays,

          mg_pool **pool);
"""


def test_the_api_is_read_as_c_whatever_its_layout():
    api = parse_api(SECTION)
    assert api.enums == {"mg_kind": (("MG_LOW", -1, "the lower, or; not"), ("MG_HIGH", 16, ""))}
    fields = (("const float *", "a"), ("const float", "b"), ("mg_kind", "kind"))
    assert api.structs == {"mg_pair": fields}
    first, second = api.functions["mg_first"], api.functions["mg_second"]
    assert first[:2] == ("const char *", ())
    assert second[:2] == ("mg_status", (("void *const *", "arrays"), ("mg_pool **", "pool")))
    assert first.span == range(SECTION.index("/* First"), SECTION.index("MG_API mg_status"))
    assert second.span == range(first.span.stop, len(SECTION))


def test_exports_do_not_depend_on_blank_lines(monkeypatch):
    render = header.render
    monkeypatch.setattr(header, "render", lambda file: render(file).replace("\n\n", "\n"))
    options = Options(workload=load_workload("rnnoise"))
    text = library_sources(Recipe(load_target("x86"), options)).files["mobilegemm.h"]
    assert "mg_gru_step(" in text
    assert "mg_sgemm(" not in text and "mg_gemm(" not in text


def test_a_warm_start_parses_no_c():
    code = """
import sys, numpy as np, mobilegemm as mg
mg.Linear(np.eye(2, dtype="f"))(np.ones(2, "f"))
print("pycparser" in sys.modules)
"""
    python(code)
    assert python(code).strip() == "False"


def save_model(path, weight):
    """Its names look like the library's own."""
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 1]) for n in ("mg_x", "MG_Y"))
    constants = [numpy_helper.from_array(np.full((1, 1), weight, np.float32), "w")]
    nodes = [helper.make_node("MatMul", ["mg_x", "w"], ["MG_Y"])]
    graph = helper.make_graph(nodes, "g", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_a_name_reaches_every_symbol_and_none_of_the_users_text(tmp_path, need):
    model = save_model(tmp_path / "m.onnx", 3)
    cli(
        "build",
        model,
        "--target",
        "host",
        "--target",
        "armeabi-v7a",
        "--name",
        "kws",
        "-o",
        tmp_path,
    )
    text = (tmp_path / "include" / "kws.h").read_text()
    assert set(re.findall(r"\b(?:mg|MG)_\w*", text)) == {"mg_x", "MG_Y"}
    for target in ("host", "armeabi-v7a"):
        symbols = run(need("llvm-nm-19"), "-gjU", tmp_path / target / "libkws.a")
        assert "kws_weights" in symbols and not re.findall(r"^(?!kws_)\w+$", symbols, re.M)
    assert mg.load(tmp_path).model.run({"mg_x": np.full((1, 1), 2, np.float32)})["MG_Y"] == 6
    cli("verify", model, "--target", "host", "--name", "kws")


def test_retraining_a_named_model_changes_no_kernel(tmp_path):
    for weight in (2, 3):
        model = save_model(tmp_path / "m.onnx", weight)
        cli("generate", model, "--target", "x86", "--name", "kws", "-o", tmp_path / str(weight))
    before, after = ((tmp_path / x / "x86" / "symbol_names.h").read_text() for x in "23")
    assert before == after and "#define mg_weights kws_weights" in after


def test_a_name_that_turns_one_of_ours_into_another_is_refused(tmp_path):
    result = cli(
        "generate", "--target", "x86", "--name", "mg_cl", "--opencl", "-o", tmp_path, status=2
    )
    assert "another use" in result.output
