"""A block's problem is the model's own density, wherever the other variables have gone."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.reading.blocks.conditioning import CompiledBlock, condition, position_at
from pymc_sparsevb.reading.blocks.find import find_blocks
from pymc_sparsevb.reading.blocks.joint_density import generic_point, read_joint_density
from tests.step_models import STEP_MODELS, X, Y, effects, noise


def one_unknown_entry(column):
    design = pt.as_tensor(X)[0, column].set(pm.Normal("x", 0, 3))
    pm.Normal("y", design @ effects(), observed=Y)


def an_unknown_spike():
    sd = pt.switch(pm.Bernoulli("gamma", 0.5, shape=3), 2, 0.1 + noise())
    pm.Normal("y", X @ (sd * pm.Normal("z", shape=3)), observed=Y)


def a_gate():
    gate = pm.Poisson("gate", 1, shape=3)
    pm.Normal("y", X @ (effects() * (gate + np.array([1, 0, 0]))), observed=Y)


MODELS = (
    STEP_MODELS
    | {f"an unknown entry in column {k}": lambda k=k: one_unknown_entry(k) for k in range(3)}
    | {"an unknown spike": an_unknown_spike, "a gate": a_gate}
)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_the_likelihood_is_the_models_at_every_point(name):
    with pm.Model() as model:
        MODELS[name]()
    joint, rng, reading = read_joint_density(model), np.random.default_rng(0), None
    block = find_blocks(joint, generic_point(joint), None)[0]
    compiled = CompiledBlock.of(block, {"mode": "FAST_COMPILE"})
    for seed in range(6):
        point = generic_point(joint, seed)
        for variable in model.discrete_value_vars:
            point[variable.name] = rng.integers(2, size=point[variable.name].shape)
        reading, problem = condition(compiled, reading, point)
        predictor = position_at(block, reading.regression, point).predictor(problem)
        expected = sum(each.sum() for each in evaluate(block.terms, joint.given(point)))
        assert problem.likelihood.expand(predictor)[0] == pytest.approx(expected, rel=1e-9)
