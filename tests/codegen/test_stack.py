"""The stack that the header promises."""

import re

from support import ROOT, cli, run


def test_products_stay_within_the_stack_that_the_header_states(need, tmp_path):
    cli("build", "--target", "host", "-o", tmp_path)
    sources = (ROOT / "tests" / "c" / "stack.c", "host/libmobilegemm.a")
    run(need("gcc"), "-O1", "-Iinclude", *sources, "-pthread", "-Wl,-z,now", cwd=tmp_path)
    report, header = run(tmp_path / "a.out"), (tmp_path / "include" / "mobilegemm.h").read_text()
    for function in ("mg_gemm", "mg_qgemm"):
        stated = int(re.search(rf"(\d+) KB of stack[^/]*/\nMG_API \w+ {function}\(", header)[1])
        taken = max(map(int, re.findall(rf"{function} (\d+)", report)))
        assert (stated - 12) * 1024 < taken <= stated * 1024, report
