"""Calling our own compiled model on a trial's frames."""

from functools import partial

import mobilegemm as mg
from benchmarks.models.runtimes import Call, Trial, in_place
from mobilegemm.recipes.model import ModelFile
from mobilegemm.runtime.model import Model


def compiled(file: ModelFile) -> Model:
    return mg.compile(file.path, shapes=file.shapes, constants=file.constants, states=file.states)


def bound(model: Model, trial: Trial) -> Call:
    """With its outputs bound beforehand, as the peers' are."""
    inputs, outputs = trial.blank()
    out = tuple(outputs[port.name] for port in model.outputs)
    given = (inputs[port.name] for port in model.inputs)
    return in_place(partial(model, *given, out=out if len(out) > 1 else out[0]), inputs, outputs)


def checked(model: Model, trial: Trial) -> Call:
    trial.check(call := bound(model, trial))
    return call
