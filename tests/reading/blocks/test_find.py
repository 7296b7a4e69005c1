"""Which variables make a block, and whether its problem is the model's own density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_sparsevb as svb
from pymc_sparsevb.reading.blocks.find import find_blocks
from pymc_sparsevb.reading.blocks.joint_density import generic_point, read_joint_density
from tests import variety
from tests.step_models import INFLATED, X, Y, effects, eta, noise

PAIR = ["gamma", "beta"]


def blocks(model, wanted=None):
    joint = read_joint_density(model)
    return [block.names for block in find_blocks(joint, generic_point(joint), wanted)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("zero inflation", [[*PAIR, "tau", "rho"]]),
        ("correlated slopes", [PAIR]),
        ("two equations", [[*PAIR, "rho"], ["gamma_2", "beta_2", "rho_2"]]),
        ("missing covariates", [PAIR]),
        ("uncentred", [["a", *PAIR, "tau"]]),
        ("unknown mean", [PAIR]),
        ("mixture with a gate", [PAIR]),
    ],
)
def test_it_takes_the_indicators_and_what_only_they_have(name, expected):
    assert list(map(set, blocks(variety.build(name)))) == list(map(set, expected))


def test_named_variables_are_all_that_it_takes():
    model = variety.build("zero inflation")
    assert blocks(model, ["gamma"]) == [PAIR]
    assert blocks(model, ["gamma", "a", "rho"]) == [["a", *PAIR, "rho"]]
    with pytest.raises(svb.UnsupportedModelError, match=r"can't move 'psi'.*Leave"):
        blocks(model, ["gamma", "psi"])
    with pytest.raises(ValueError, match="free variables of the model"):
        svb.SpikeSlabStep([model["y"]], model=model)


def response():
    pm.Normal("y", eta(), observed=Y)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (
            lambda m: pm.Potential("few", pt.switch(m["gamma"].sum() > 2, -np.inf, 0)),
            "'few'.*'gamma'",
        ),
        (lambda m: pm.Potential("cost", -1.0 * m["gamma"].sum()), "'cost'.*'gamma'"),
        (lambda m: pm.Potential("ridge", -(m["beta"] ** 2).sum()), "'ridge'.*'beta'"),
        (lambda m: pm.Normal("study", m["beta"], observed=[0, 1, 0]), "'study'.*'beta'"),
    ],
)
def test_a_term_that_it_cannot_follow_is_refused(extra, message):
    with pm.Model() as model:
        response()
        extra(model)
    with pytest.raises(svb.UnsupportedModelError, match=message):
        blocks(model)
    with pytest.raises(svb.UnsupportedModelError) as caught:
        svb.fit_mfvb(model=model)
    assert "SpikeSlabStep" not in str(caught.value)


def test_a_model_without_a_block_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=Y)
        with pytest.raises(svb.UnsupportedModelError, match="needs indicators"):
            blocks(model)
        pm.Normal(
            "z", X @ (pm.Bernoulli("g", 0.5, shape=3) * pm.Gamma("b", 2, 1, shape=3)), observed=Y
        )
        with pytest.raises(svb.UnsupportedModelError, match="'g' switches no coefficient"):
            blocks(model)


@pytest.mark.parametrize("fitter", [svb.fit_mfvb, svb.sample_gibbs])
def test_a_refusal_shows_the_step(fitter):
    with pm.Model():
        pm.ZeroInflatedPoisson("y", 0.7, pt.exp(X @ effects(sd=noise())), observed=INFLATED)
        with pytest.raises(svb.UnsupportedModelError, match=r"step=svb.SpikeSlabStep\(\)"):
            fitter()
