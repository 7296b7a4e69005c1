"""A possibilistic fit together with its model, which is what the questions work on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from zlib import crc32

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.possibilistic.contours.parametric import Chart, ParametricContour
from pymc_sparsevb.possibilistic.contours.simulation import Simulator
from pymc_sparsevb.possibilistic.contours.statistic import Statistic
from pymc_sparsevb.possibilistic.contours.stitched import Precision, StitchedContour
from pymc_sparsevb.possibilistic.contours.suprema import Suprema
from pymc_sparsevb.possibilistic.optimise.level_sets import Quantity
from pymc_sparsevb.possibilistic.optimise.maximum import Maximum
from pymc_sparsevb.possibilistic.settings import Settings
from pymc_sparsevb.possibilistic.solve import DEFAULT_PRECISION, solve
from pymc_sparsevb.reading.parametric.space import ParameterSpace, Selection

DEPENDENT = 1e-7  # a singular value of slopes of length 1, which differences give to about 1e-8


@dataclass(frozen=True)
class Subject:
    """What a contour is about: every parameter, or the `interest` alone."""

    space: ParameterSpace
    interest: Selection | None

    @cached_property
    def selections(self) -> list[Selection]:
        if self.interest is not None:
            return [self.interest]
        return [self.space.select(name) for name in self.space.parameters]

    @cached_property
    def chart(self) -> Chart:
        """Between the contour's points and the selections' entries, side by side."""
        quantities = [self.space.quantity(selection) for selection in self.selections]
        if len(quantities) == 1:
            return quantities[0][1]
        edges = np.cumsum([len(selection.entries) for selection in self.selections])[:-1]

        def locate(values: Floats) -> Floats:
            pieces = zip(quantities, np.split(values, edges, axis=1), strict=True)
            return np.hstack([chart.locate(piece) for (_, chart), piece in pieces])

        return Chart(
            lambda points: np.hstack([self.space.flat(s, points) for s in self.selections]), locate
        )

    def entries(self, names: str | Sequence[str] | None) -> dict[str, Selection]:
        """Each single entry of the named variables by its label, or of the subject's own."""
        names = [names] if isinstance(names, str) else names
        selections = self.selections if names is None else map(self.space.select, names)
        return {
            label: Selection(selection.name, (entry,), ())
            for selection in selections
            for entry, label in zip(selection.entries, self.space.labels(selection), strict=True)
        }

    def flat(self, selection: Selection, points: Floats) -> Floats:
        """The selection's entries at the contour's points."""
        if self.interest is None:
            return self.space.flat(selection, points)
        if not self.covers(selection):
            raise ValueError(
                f"This fit is a profile for {quoted(self.space.labels(self.interest))}, so it "
                f"can't answer for {selection.name!r}. Fit again without interest=."
            )
        places = [self.interest.entries.index(entry) for entry in selection.entries]
        return self.chart.values(points)[:, places]

    def covers(self, selection: Selection) -> bool:
        mine = self.interest
        return mine is None or (
            selection.name == mine.name and {*selection.entries} <= {*mine.entries}
        )

    def quantity(self, selection: Selection) -> tuple[Quantity, Chart]:
        """The selection as a function of the contour's points, with its chart."""
        if self.interest is None:
            return self.space.quantity(selection)
        if selection.entries == self.interest.entries and selection.name == self.interest.name:
            whole = self.space.quantity(selection)[0].function(self.space.structure.start[None])
            return Quantity.of_coordinates(np.arange(whole.shape[1])), self.chart
        return Quantity(lambda points: self.flat(selection, points)), Chart()

    def statistic(self, maximum: Maximum) -> Statistic:
        if self.interest is None:
            return Statistic(maximum)
        statistic = Statistic(maximum, self.space.quantity(self.interest)[0])
        sizes = np.linalg.norm(statistic.root, axis=1, keepdims=True)
        if not sizes.all() or np.linalg.matrix_rank(statistic.root / sizes, DEPENDENT) < len(sizes):
            raise UnsupportedModelError(
                f"The entries of {self.interest.name!r} don't vary freely with the parameters near "
                "the estimate, so they have no profile. Name a single entry that does, or a "
                "continuous Deterministic."
            )
        return statistic

    def family_chart(self, settings: Settings) -> Chart:
        if settings.family == "dirichlet":
            points = np.random.default_rng(0).normal(size=(3, len(self.space.structure.start)))
            values = np.hstack([self.space.flat(each, points) for each in self.selections])
            if len(self.selections) > 1 or (values < 0).any() or not np.allclose(values.sum(1), 1):
                raise ValueError(
                    'family="dirichlet" is for one parameter on the simplex, such as '
                    'pm.Dirichlet("p", np.ones(3)). Name it as the interest, or leave family out.'
                )
        declared = settings.scale == "declared" or settings.family == "dirichlet"
        return self.chart if declared else Chart()


@dataclass(frozen=True)
class Inference:
    """A fitted contour, what it is about, and the profiles that questions have since needed."""

    subject: Subject
    settings: Settings
    contour: StitchedContour | ParametricContour
    seed: int
    converged: bool = True  # of a profile that was fitted for a question; fit_im warns for its own
    _profiles: dict[Selection, "Inference"] = field(default_factory=dict)

    @cached_property
    def suprema(self) -> Suprema:
        return Suprema(self.contour)

    def profile(self, selection: Selection, simulator: Simulator, share: int = 1) -> "Inference":
        """The same method's fit for one entry. It shares its time with `share` - 1 others."""
        statistic = self.contour.statistic
        own = [(each.name, each.entries) for each in self.subject.selections]
        if own == [(selection.name, selection.entries)]:
            return self
        if selection not in self._profiles:
            subject = Subject(self.subject.space, selection)
            settings = replace(self.settings, family="gaussian")
            # The seed follows the entry, so that a row doesn't depend on the order of questions.
            rng = np.random.default_rng(
                [self.seed, crc32(selection.name.encode()), *selection.entries]
            )
            usual = DEFAULT_PRECISION
            precision = Precision(usual.least // 2, usual.wanted, usual.budget / share)
            solution = solve(
                subject.statistic(statistic.maximum),
                subject.family_chart(settings),
                settings,
                replace(simulator, rng=rng),
                precision,
            )
            self._profiles[selection] = Inference(
                subject, settings, solution.contour, self.seed, solution.converged
            )
        return self._profiles[selection]
