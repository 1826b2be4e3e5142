"""Running models where a stray access shows: among NaN, by guard pages and under sanitizers."""

from dataclasses import replace

import msgspec
from support import SANITIZED, failures, run

import mobilegemm as mg
from mobilegemm.codegen.library import library_sources
from mobilegemm.codegen.programs import runner_sources
from mobilegemm.devices.local import Host
from mobilegemm.hardware.target import host_target
from mobilegemm.toolchain.build import Build, build


def among_nan(script):
    """Places the script's instance in memory that is full of NaN, and ends at a guard page."""

    def placing(job, rng):
        create = job.create

        def place(kind, result, **arguments):
            if kind != "mg_model":
                return create(kind, result, **arguments)
            memory, cell = job.with_scratch(arguments["context"], "mg_model_size"), job.buffer()
            where = {"memory": memory["scratch"], "size": memory["scratch_size"]}
            job.call("mg_model_place", **arguments, **where, model=cell)
            return cell.stored

        job.create = place
        script(job, rng)

    return placing


def guarded(case):
    """With guard pages after its buffers, and then before them and with threads."""
    case, threaded = replace(case, script=among_nan(case.script)), {"threads": 3, "guard": "start"}
    return [case, replace(case, name=f"{case.name} with threads", settings=threaded)]


def problems(device, built, checks):
    return [f"{tier} {x.case.name}: {x.problem}" for tier, x in failures(device, built, checks)]


def plainest_and_best():
    return msgspec.structs.replace(host_target(), tiers=tuple({"portable": 0, mg.isa(): 0}))


def sanitized_problems(gcc, folder, recipe, checks):
    flags = [*SANITIZED, "-Og"]
    for sources in (library_sources(recipe), runner_sources(recipe)):
        for name, text in sources.files.items():
            (folder / name).write_text(text)
        for name, data in sources.blobs.items():
            (folder / name).write_bytes(data)
        for unit, own in sources.units.items():
            run(gcc, *sources.flags, *own, *flags, "-c", unit, cwd=folder)
    run(gcc, *flags, *folder.glob("*.o"), "-o", "runner", cwd=folder)

    class Sanitized(Build):
        def runner(self):
            return folder / "runner"

    return problems(Host(), Sanitized(**vars(build(recipe))), checks)
