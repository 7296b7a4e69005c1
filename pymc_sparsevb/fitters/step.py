"""The sampler's moves as a step method of `pm.sample`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import RandomGenerator, get_random_generator
from pytensor.graph.basic import Variable
from rich.progress import TextColumn
from rich.table import Column

from pymc_sparsevb.reading.blocks.conditioning import (
    CompiledBlock,
    Reading,
    condition,
    position_at,
)
from pymc_sparsevb.reading.blocks.find import find_blocks
from pymc_sparsevb.reading.blocks.joint_density import (
    JointDensity,
    Point,
    generic_point,
    read_joint_density,
)
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.posterior import posterior_arrays
from pymc_sparsevb.selection.mcmc.conditional import (
    BlockTuning,
    compile_kernel,
    move_block,
    start_block,
)
from pymc_sparsevb.selection.problem.posterior import Draws, Position


@dataclass(frozen=True, eq=False)
class Learnt:
    """A block's tuning, and the columns that it is for."""

    layout: bytes
    tuning: BlockTuning

    def __eq__(self, other: object) -> bool:
        """PyMC compares sampling states, but can't look inside records of arrays."""
        try:
            np.testing.assert_equal(asdict(self), isinstance(other, Learnt) and asdict(other))
        except AssertionError:
            return False
        return True


@dataclass_state
class SpikeSlabState(StepMethodState):
    tune: bool
    learnt: list[Learnt | None]


class SpikeSlabStep(BlockedStep):
    """Move inclusion indicators and their coefficients inside ``pm.sample``.

    It takes any model in which the effects enter through linear predictors, and PyMC assigns the
    other variables as usual::

        with model:
            idata = pm.sample(step=svb.SpikeSlabStep())

    The moves are those of ``sample_gibbs``, accepted on the model's own density. A draw's statistic
    ``model_size`` is the number of indicators that are 1, and ``flips`` the number that changed.

    Parameters
    ----------
    vars
        The variables to move. Each indicator brings its slabs along. By default, these are every
        indicator that has a slab, any scale or Beta probability that only they have, and any Normal
        term that overlaps their columns, as an intercept does an uncentred design.
    model
        Defaults to the model in context.
    rng, compile_kwargs
        As for PyMC's own step methods. ``pm.sample`` seeds each chain itself.
    """

    name = "spike_slab"
    stats_dtypes_shapes: ClassVar[dict] = {"model_size": (np.int64, []), "flips": (np.int64, [])}
    _state_class = SpikeSlabState

    def __init__(
        self,
        vars: Variable | Sequence[Variable] | None = None,
        model: pm.Model | None = None,
        *,
        rng: RandomGenerator = None,
        compile_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.joint = joint = read_joint_density(pm.modelcontext(model))
        point = generic_point(joint)
        blocks = find_blocks(joint, point, None if vars is None else _names_of(vars, joint))
        self.blocks = [CompiledBlock.of(block, compile_kwargs or {}) for block in blocks]
        self.readings: list[Reading] = []
        for each in self.blocks:
            reading, problem = condition(each, None, point)
            problem.likelihood.expand(problem.offset)  # Numba compiles now, and not in each process
            self.readings.append(reading)
        names = dict.fromkeys(name for block in blocks for name in block.names)
        self.vars = [joint.inputs[name] for name in names]
        self.rng = get_random_generator(rng)
        self.reset_tuning()
        compile_kernel()

    def reset_tuning(self) -> None:
        self.tune = True
        self.learnt: list[Learnt | None] = [None] * len(self.blocks)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        before = point
        for number in range(len(self.blocks)):
            point = self._move(number, point)
        indicators = [each.name for each in self.vars if not each.dtype.startswith("float")]
        stats = {
            "model_size": sum(np.count_nonzero(point[name]) for name in indicators),
            "flips": sum(np.count_nonzero(point[name] != before[name]) for name in indicators),
        }
        return point, [stats]

    def _move(self, number: int, point: Point) -> Point:
        block, learnt = self.blocks[number].block, self.learnt[number]
        reading, problem = condition(self.blocks[number], self.readings[number], point)
        self.readings[number], regression = reading, reading.regression
        position, layout = position_at(block, regression, point), _layout(reading)
        if learnt is not None and learnt.layout == layout:
            tuning = learnt.tuning
        else:
            self.blocks[number].check_hyperpriors()
            tuning, mode = start_block(problem, self.rng)
            position = mode if self.tune and learnt is None else position
        tuning, position = move_block(problem, tuning, position, self.rng, is_tuning=self.tune)
        self.learnt[number] = Learnt(layout, tuning)
        return self.joint.with_values(
            point, _variables(regression, position, block.names, self.rng)
        )

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[TextColumn], dict[str, list[int]]]:
        column = Column("Model size", ratio=1)
        shown = TextColumn("{task.fields[model_size]}", table_column=column)
        return [shown], {"model_size": [0] * n_chains}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Callable[[dict], dict]]:
        return (lambda stats: {"model_size": stats["model_size"]},)


def _names_of(variables: Variable | Sequence[Variable], joint: JointDensity) -> list[str]:
    names = {v: name for each in (joint.graph.free, joint.inputs) for name, v in each.items()}
    listed = list(variables) if isinstance(variables, list | tuple) else [variables]
    if strangers := [each for each in listed if each not in names]:
        raise ValueError(
            f"vars must hold free variables of the model, and {strangers[0]!r} is not one."
        )
    return [names[each] for each in listed]


def _layout(reading: Reading) -> bytes:
    """What a tuning takes for granted. Another discrete variable can change it, as a gate does."""
    design, groups = reading.regression.design, reading.problem.groups
    arrays = design.entries, groups.indicators, groups.selectable, reading.problem.columns.shape
    return b"".join(np.asarray(each).tobytes() for each in arrays)


def _variables(
    regression: Regression, position: Position, names: list[str], rng: np.random.Generator
) -> Point:
    """The block's variables. What was integrated out is drawn given the position."""
    members = np.flatnonzero(position.included)
    draws = Draws(np.zeros_like(members), members, position.effects[members], position.log_scales)
    arrays = posterior_arrays(regression, draws, names, (1, 1), rng, map)
    return {name: array[0, 0] for name, array in arrays.items()}
