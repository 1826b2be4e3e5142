"""Float GEMM on whatever OpenCL device is found, beside CLBlast."""

import itertools

import mobilegemm as mg
from benchmarks.clblast import ClBlast, Floats
from benchmarks.features.gemm import normal
from benchmarks.harness import Contender, Report
from benchmarks.shapes import DENSE
from mobilegemm.reference import gemm as reference
from mobilegemm.runtime.arrays import element_strides
from mobilegemm.runtime.native import check, struct


def ours(a: Floats, b: Floats) -> Contender:
    """The C call, as CLBlast's is: through ctypes, with its arguments ready, and waited for."""
    (m, k), n = a.shape, b.shape[1]
    right = mg.asarray(b, "opencl") if b.flags.c_contiguous else mg.asarray(b.T, "opencl").T
    tensors = (mg.asarray(a, "opencl"), right, mg.full((m, n), 0, "opencl"))
    x, y, c = ((t.view(), struct("mg_strides")(*element_strides(t.layout))) for t in tensors)
    context = type(right.device.context).from_buffer_copy(right.device.context)
    context.wait = True
    gemm = right.device.library.function("mg_cl_gemm")
    arguments = (struct("mg_shape")(m, n, k, 1, 1), 1.0, *x, *y, 0.0, *c, context)
    return Contender(lambda: check(gemm(*arguments)), lambda: tensors[2].numpy())


def opencl(report: Report) -> None:
    try:
        name = mg.full((), 0, "opencl").device.name
        clblast = ClBlast(name)
    except RuntimeError as error:
        print(f"== OpenCL gemm: not run: {error}")
        return
    print(f"On {name}. CLBlast has its built-in parameters, and was not tuned for this device.")
    for (m, n, k), form in itertools.product(DENSE, ("NN", "NT")):
        a, b = normal(m, k), normal(n, k).T if form == "NT" else normal(k, n)
        contenders = (ours(a, b), clblast.products(a, b))
        report.compare("OpenCL gemm", f"{m}x{n}x{k} {form}", reference.gemm(a, b), *contenders)


FEATURES = {"opencl": opencl}
