"""What the chains learn about the posterior as they run, and the `Tuning` that follows from it.

`init` makes a first `Adaptation`, `adapt` and its kin each return a better one, and `plan` turns
any of them into a `Tuning`. No function changes its arguments, so they may be called in any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.linear.parameters import ParameterExpansion
from pymc_sparsevb.selection.linear.sites import Sites, make_sites, sites_at
from pymc_sparsevb.selection.linear.sweep import scan_at
from pymc_sparsevb.selection.mcmc.chain import Batch, RowMoments, Tuning
from pymc_sparsevb.selection.mcmc.flip_proposals import (
    HIGH_EFFORT,
    MAX_EFFORT,
    find_uncollapsed,
    make_schedule,
)
from pymc_sparsevb.selection.mcmc.kernel.state import ScoredFlips
from pymc_sparsevb.selection.mcmc.mode_proposals import (
    KnownModes,
    connect_modes,
    distances_of,
    know_modes,
)
from pymc_sparsevb.selection.mcmc.pair_proposals import (
    PairOdds,
    group_swaps,
    member_pairs,
    merge_pairs,
)
from pymc_sparsevb.selection.mcmc.parameter_proposals import learn_expansion, plan_parameter_moves
from pymc_sparsevb.selection.mcmc.rao_blackwell import NO_SCORED_FLIPS, plan_scored_flips
from pymc_sparsevb.selection.modes.propagation import SMOOTH_VARIANCE
from pymc_sparsevb.selection.modes.search import SAME_SCALES, PosteriorMode, mode_weights
from pymc_sparsevb.selection.problem.posterior import EffectMoments, Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.tails import FAR_SCORE

TARGET_ACCEPTANCE = 0.65  # the optimum for Hamiltonian moves (Beskos and others, 2013)
# In radians of the Gaussian's rotation, for the collapsed and then the uncollapsed columns. The
# second move turns about the prior alone, so it starts with far shorter steps.
FIRST_STEP_SIZES = (0.8, 0.15)
LONGEST_STEP = 2.0  # more than a whole trajectory
STEP_SIZE_GAIN = 2.0  # the change in a log step size, for each unit of surplus acceptance
# A scan of at most this many multiplications is cheap enough to make from this many chains.
CHEAP_SCAN, CHEAP_SCANS = 8e5, 4
# Early scans come from near the start and from rough sites. So a scan's weight is the square of
# the iterations so far plus the first of these, up to the second.
SCAN_HEAD_START, MATURE_SCAN = 6, 128
EFFORT_CHANGES = (0.7, 3.0)  # the least and the greatest factor on a column's effort at one time
RIVAL_WEIGHT = 0.01  # a mode with this share of the posterior matters
RIVAL_LOG_ODDS = 3.0  # so does a model that is one pair of flips away, at odds within these
# Steadies a site where its predictor has barely moved, or is so large that it shows only rounding.
RIDGE, RELATIVE_RIDGE = 1e-4, 1e-6


@dataclass(frozen=True)
class Scans:
    """A weighted average of `Scan.inclusion_moments`, over some of the chains' positions."""

    count: int
    weight: float
    sums: EffectMoments

    @property
    def inclusion(self) -> Floats:
        return self.sums.inclusion / self.weight


@dataclass(frozen=True)
class Adaptation:
    """All that some chains have learnt about the posterior so far."""

    sites: Sites
    modes: KnownModes
    frequencies: Floats  # how often each column has lately been included
    scans: Scans
    effort: Floats  # multiplies the proposals of each column that has been slow to mix
    pair_odds: PairOdds
    step_sizes: Floats
    scored: ScoredFlips
    phases: Indices  # random, to spread the scored flips' turns over the iterations
    expansion: ParameterExpansion | None  # of the family's own parameters
    log_scales: Floats  # their mean of late
    iterations: int  # of each chain so far

    @property
    def is_multimodal(self) -> bool:
        """Whether a likely model has a likely rival that single flips seldom reach."""
        weights = np.maximum(mode_weights(self.modes.modes), self.modes.shares)
        return int((weights > RIVAL_WEIGHT).sum()) > 1 or any(
            np.abs(log_odds).min() < RIVAL_LOG_ODDS and not self.modes.uncollapsed[list(pair)].any()
            for pair, log_odds in self.pair_odds.items()
        )


def init(
    problem: Problem,
    modes: list[PosteriorMode],
    positions: Sequence[Position],
    rng: np.random.Generator,
) -> Adaptation:
    """What can be known before chains start at these positions."""
    first = positions[0]
    sites = sites_at(problem.with_parameters(first.log_scales), first.predictor(problem))
    frequencies = np.mean([position.included for position in positions], axis=0)
    effort = np.ones(problem.n_columns)
    uncollapsed = _find_uncollapsed(problem, sites, frequencies, modes, positions)
    return Adaptation(
        sites=sites,
        modes=know_modes(problem, modes, effort, uncollapsed),
        frequencies=frequencies,
        scans=Scans(0, 1e-300, EffectMoments(*np.zeros((3, problem.n_columns)))),
        effort=effort,
        pair_odds={},
        step_sizes=np.array(FIRST_STEP_SIZES),
        scored=NO_SCORED_FLIPS,
        phases=rng.integers(2**30, size=problem.n_columns),
        expansion=learn_expansion(problem, None, sites, first, uncollapsed),
        log_scales=first.log_scales,
        iterations=0,
    )


def plan(problem: Problem, learnt: Adaptation) -> Tuning:
    """The proposals that suit what has been learnt."""
    known, guesses = learnt.modes, np.vstack([learnt.scans.inclusion, learnt.frequencies])
    schedule = make_schedule(
        problem, guesses, learnt.effort, learnt.pair_odds, known.uncollapsed, learnt.step_sizes
    )
    # Where a model separates the rows, a chain meets each row's wall too seldom to match its site.
    # So such a mode lends the sites that expectation propagation found for it.
    # So do modes that may differ in the family's parameters, as sites don't follow those.
    differ = (
        len(problem.parameters)
        and (np.ptp(known.jumps.log_scales, axis=0) > SAME_SCALES * known.jumps.spreads[0])[
            problem.parameters
        ].any()
    )
    pairs = zip(known.modes, known.sites, strict=True)
    sites = [own if mode.is_separated or differ else learnt.sites for mode, own in pairs]
    shares, moves = (
        known.shares / known.shares.sum(),
        plan_parameter_moves(problem, learnt.expansion, learnt.log_scales),
    )
    return Tuning(sites, shares, schedule, known.jumps, learnt.scored, moves)


def adapt(
    problem: Problem,
    learnt: Adaptation,
    batches: Sequence[Batch],
    positions: Sequence[Position],
    shortfall: Floats | None = None,
) -> Adaptation:
    """Fit the sites, the flips' rates and the mode jumps to some batches.

    The chains are now at `positions`. `shortfall` is how many times longer each column would need
    the run to be, and those that need most get more effort.
    """
    sites, effort, known = learnt.sites, learnt.effort, learnt.modes
    typical = np.mean([batch.hyper.mean[:-1] for batch in batches], axis=0)
    if not problem.likelihood.is_quadratic or problem.random_effects is not None:
        moments = RowMoments(*np.mean([batch.rows for batch in batches], axis=0))
        sites = match_sites(problem.with_parameters(typical), moments)
    frequencies = np.mean([batch.effects.inclusion for batch in batches], axis=0)
    if shortfall is not None:
        # Each column aims at half of its allowance, and the root damps the step towards that.
        effort = np.clip(effort * np.clip(np.sqrt(2 * shortfall), *EFFORT_CHANGES), 1.0, MAX_EFFORT)
    weights = known.shares
    if len(modes := known.modes) > 1:
        # A mode in which the chains are found weighs more than it may have looked.
        labels = distances_of(modes, [batch.end for batch in batches]).argmin(axis=1)
        shares = np.bincount(labels, minlength=len(modes)) / len(labels)
        weights = (weights + np.maximum(shares, mode_weights(modes))) / 2
    uncollapsed = _find_uncollapsed(problem, sites, frequencies, modes, positions)
    known = connect_modes(problem, modes, known.sites, weights, effort, uncollapsed)
    position = positions[learnt.scans.count % len(positions)]
    expansion = learn_expansion(problem, learnt.expansion, sites, position, known.uncollapsed)
    return replace(
        learnt,
        sites=sites,
        modes=known,
        frequencies=frequencies,
        effort=effort,
        expansion=expansion,
        log_scales=typical,
    )


def adapt_step_sizes(learnt: Adaptation, batches: Sequence[Batch]) -> Adaptation:
    """Adapt the Hamiltonian moves to one batch of each chain, and count its iterations."""
    accepted = np.sum([batch.accepted for batch in batches], axis=0)
    tried = np.sum([batch.tried for batch in batches], axis=0)
    surplus = (accepted - TARGET_ACCEPTANCE * tried) / np.maximum(tried, 1)
    sizes = np.minimum(learnt.step_sizes * np.exp(STEP_SIZE_GAIN * surplus), LONGEST_STEP)
    return replace(learnt, step_sizes=sizes, iterations=learnt.iterations + batches[0].iterations)


def rescan(problem: Problem, learnt: Adaptation, positions: Sequence[Position]) -> Adaptation:
    """Score every column from some chains' positions, and look for pairs that flip together.

    That shows the columns that no chain has yet included, of which the batches say nothing.
    """
    is_cheap = problem.columns.size * (learnt.frequencies.sum() + 1) < CHEAP_SCAN
    wanted = CHEAP_SCANS if is_cheap else 1 + learnt.is_multimodal
    scans, pair_odds, uncollapsed = learnt.scans, learnt.pair_odds, learnt.modes.uncollapsed
    weight = min(learnt.iterations + SCAN_HEAD_START, MATURE_SCAN) ** 2
    for _ in range(min(wanted, len(positions))):
        position = positions[scans.count % len(positions)]
        here = scan_at(
            problem, position, learnt.sites.at(problem, position.log_scales), uncollapsed
        )
        found = [member_pairs(here, uncollapsed), group_swaps(here, uncollapsed)]
        pair_odds = merge_pairs(pair_odds, found)
        sums = np.add(scans.sums, np.multiply(weight, here.inclusion_moments()))
        scans = Scans(scans.count + 1, scans.weight + weight, EffectMoments(*sums))
    return replace(learnt, scans=scans, pair_odds=pair_odds)


def with_modes(
    problem: Problem, learnt: Adaptation, modes: list[PosteriorMode], positions: Sequence[Position]
) -> Adaptation:
    """Plan the jumps again, after a search has found more modes."""
    uncollapsed = _find_uncollapsed(problem, learnt.sites, learnt.frequencies, modes, positions)
    return replace(learnt, modes=know_modes(problem, modes, learnt.effort, uncollapsed))


def with_scored_flips(problem: Problem, learnt: Adaptation, longest_period: int) -> Adaptation:
    """Plan the Rao-Blackwellised estimates, which a warm-up can do without."""
    linked = learnt.effort > HIGH_EFFORT
    linked[learnt.modes.jumps.flips] = True
    linked[[group for pair in learnt.pair_odds for group in pair]] = True
    guesses = (learnt.scans.inclusion + learnt.frequencies) / 2
    scored = plan_scored_flips(problem, guesses, linked, learnt.phases, longest_period)
    return replace(learnt, scored=scored)


def match_sites(problem: Problem, moments: RowMoments) -> Sites:
    """Regress each row's log-likelihood slope on its predictor, over the chains' iterations.

    By Stein's identity this line is expectation propagation's moment-matched site. A ridge pulls it
    towards the curvature at the mean predictor.
    """
    eta, slope = moments.eta, moments.slope
    ridge = RIDGE * (1 + RELATIVE_RIDGE * moments.eta_squared)
    _, _, curvature = problem.likelihood.expand(eta)
    variance = moments.eta_squared - eta**2 + ridge
    weights = (eta * slope - moments.eta_slope + ridge * curvature) / variance
    if len(problem.parameters) or problem.random_effects is not None:
        # The hyperparameters move with the predictor and confound the regression, so it is kept
        # only for the rows that may meet a wall, and only where it shows more than the curvature.
        is_spread = variance > SMOOTH_VARIANCE * problem.likelihood.walls[1] ** 2
        weights = np.maximum(problem.likelihood.has_walls * is_spread * weights, curvature)
    return make_sites(problem, eta, slope, np.maximum(weights, 0.0))


def _find_uncollapsed(
    problem: Problem,
    sites: Sites,
    frequencies: Floats,
    modes: list[PosteriorMode],
    positions: Sequence[Position],
) -> Flags:
    """The columns that move best alone, at the chains' scales and at every mode's."""
    size = frequencies.sum()
    may_be_alone = ~_may_have_two_peaks(problem, sites, modes[0].position)
    if not problem.scales:
        return find_uncollapsed(problem, sites, size) & may_be_alone
    places = [np.median([position.log_scales for position in positions], axis=0)]
    places += [mode.position.log_scales for mode in modes if len(modes) > 1]
    each = [find_uncollapsed(problem.at(u), sites.at(problem, u), size) for u in places]
    return np.all(each, axis=0) & may_be_alone


def _may_have_two_peaks(problem: Problem, sites: Sites, position: Position) -> Flags:
    """The columns with a heavy-tailed slab and a large estimate, given the other effects."""
    if problem.tails is None:
        return np.zeros(problem.n_columns, bool)
    sites = sites.at(problem, position.log_scales)
    slopes = problem.columns @ (sites.shifts - sites.weights * position.predictor(problem))
    slopes += sites.squared_norms * (position.effects - problem.slab_mean)
    return np.isfinite(problem.tails) & (slopes**2 > FAR_SCORE**2 * sites.squared_norms)
