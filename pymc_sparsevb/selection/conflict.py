"""Find the modes of the scales when a Gaussian response asks for effects far out in their prior.

The data can then be read in two ways, with little between them: as large effects and little noise,
or as small effects and much noise. A walk that starts at the wrong one would never leave it.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.covariance import log_determinant
from pymc_sparsevb.selection.engine import Sites, Submodel, fit_submodel, make_sites, scan
from pymc_sparsevb.selection.problem import Problem

CONFLICT = 3.5  # sds of prior and data together
VAGUENESS = 1e12  # a vague prior's variance, over that which the data leave
CHEAP_FULL_MODEL = 1e7  # multiplications
MOST_MEMBERS = 200
WORTH_A_LEAP = 30.0  # in log probability


def choose_mode(problem: Problem, coordinates: Floats) -> tuple[Problem, Floats]:
    """The problem with `anchors` and leaps, and the scales at the mode with most mass."""
    forced = problem.prior_inclusion == 1
    if len(problem.switch_on(forced)) > MOST_MEMBERS:
        return problem, coordinates
    now = problem.at(coordinates)
    sites = make_sites(now, now.offset, *now.likelihood.expand(now.offset)[1:])
    vague = now.changed(slab_variance=VAGUENESS / (sites.squared_norms + 1e-200))
    sets = _forward(vague, sites, 1)[-1:] + _full(vague, sites)
    if not any(_in_conflict(now, _least_squares(vague, sites, each)) for each in sets):
        return problem, coordinates

    path = _forward(vague, sites, min(problem.n_rows // 2, 64))
    sets = [forced, *(path[2**k] for k in range((len(path) - 1).bit_length())), path[-1], *sets]
    centres = Submodel(np.flatnonzero(forced), np.empty(0), now.slab_mean[forced], 0.0)
    all_noise, modes = _fitted_scales(now, coordinates, centres), []
    for flags in np.unique(sets, axis=0):
        members = problem.switch_on(np.bincount(problem.lead_of, flags, len(flags)) > 0)
        fitted = _fitted_scales(now, coordinates, _least_squares(vague, sites, flags))
        for start in (coordinates, fitted, all_noise):
            modes.append((*_climb(problem, members, start), members))
    modes.sort(key=lambda mode: -mode[0])
    height, best, members = modes[0]
    rivals = [u for h, u, _ in modes if h > height - WORTH_A_LEAP and np.abs(u - best).max() > 1]
    leaps = rivals[0] - best if rivals else np.zeros(len(best))
    scales = tuple(replace(s, leap=leap) for s, leap in zip(problem.scales, leaps, strict=True))
    anchors = np.isin(np.arange(problem.n_columns), members[members < _n_slabs(problem)])
    return problem.changed(scales=scales, anchors=anchors), best


def _n_slabs(problem: Problem) -> int:
    return problem.n_columns - len(problem.spiked)


def _allowed(problem: Problem) -> Flags:
    return (problem.prior_inclusion > 0) & (np.arange(problem.n_columns) < _n_slabs(problem))


def _least_squares(vague: Problem, sites: Sites, flags: Flags) -> Submodel:
    return fit_submodel(vague, sites, np.flatnonzero(flags), vague.offset)


def _residual_variance(problem: Problem, fit: Submodel) -> float:
    """In units of the problem's own noise."""
    predictor = problem.offset + fit.mean @ problem.columns[fit.members]
    squares = -2 * problem.likelihood.expand(predictor)[0]
    return max(squares, 1e-20) / max(problem.n_rows - len(fit.members), 1)


def _in_conflict(problem: Problem, fit: Submodel) -> bool:
    spread = problem.slab_variance[fit.members] + fit.variances * _residual_variance(problem, fit)
    return bool(((fit.mean - problem.slab_mean[fit.members]) ** 2 > CONFLICT**2 * spread).any())


def _forward(vague: Problem, sites: Sites, steps: int) -> list[Flags]:
    """Forward selection by least squares, for as long as the next column stands out."""
    path = [vague.prior_inclusion == 1]
    for _ in range(steps):
        here = scan(vague, sites, np.flatnonzero(path[-1]), vague.offset)
        gains = np.where(_allowed(vague) & ~path[-1], here.scores**2 / here.pivots, 0.0)
        if gains.max() < 4 * _residual_variance(vague, here.submodel):
            break
        path.append(path[-1] | (np.arange(vague.n_columns) == gains.argmax()))
    return path


def _full(vague: Problem, sites: Sites) -> list[Flags]:
    """The columns that stand out in the full model, which may be of no use alone."""
    flags, count = _allowed(vague), _n_slabs(vague)
    if count + 2 >= vague.n_rows or vague.n_rows * count**2 > CHEAP_FULL_MODEL:
        return []
    fit = _least_squares(vague, sites, flags)
    flags[fit.members] = fit.mean**2 > 9 * fit.variances * _residual_variance(vague, fit)
    return [flags | (vague.prior_inclusion == 1)]


def _fitted_scales(now: Problem, coordinates: Floats, fit: Submodel) -> Floats:
    """The coordinates that suit these effects."""
    fitted = coordinates.copy()
    ratios = (fit.mean - now.slab_mean[fit.members]) ** 2 / now.slab_variance[fit.members]
    for number, scale in enumerate(now.scales):
        own = ratios[scale.slab_powers[fit.members] != 0]
        if scale.noise_power:
            fitted[number] += np.log(_residual_variance(now, fit)) / (2 * scale.noise_power)
        elif own.any():
            fitted[number] += np.log(own.mean()) / (2 * scale.slab_power)
    return fitted


def _climb(problem: Problem, members: Indices, start: Floats) -> tuple[float, Floats]:
    """The nearest mode of the scales in one model, and the log mass there with its neighbours."""
    short = problem.restrict(members)

    def depth(coordinates: Floats) -> float:
        now = short.at(coordinates)
        sites = make_sites(now, now.offset, *now.likelihood.expand(now.offset)[1:])
        fit = fit_submodel(now, sites, np.arange(len(members)), now.offset)
        height = now.likelihood.expand(now.offset + fit.mean @ now.columns)[0]
        height += now.likelihood.constants.sum() + log_determinant(fit.root) / 2
        prior = (fit.mean - now.slab_mean) ** 2 / now.slab_variance + np.log(now.slab_variance)
        priors = [scale.log_prior(u) for scale, u in zip(problem.scales, coordinates, strict=True)]
        return float(prior.sum() / 2 - height - sum(priors))

    bounds = np.array([scale.grid[[0, -1]] for scale in problem.scales])
    best = minimize(depth, np.clip(start, *bounds.T), bounds=bounds, tol=1e-6)
    now = problem.at(best.x)
    sites = make_sites(now, now.offset, *now.likelihood.expand(now.offset)[1:])
    switches = problem.selectable & problem.leads
    flips = scan(now, sites, members, now.offset).flip_log_odds[switches]
    prior = problem.prior_log_odds[members[switches[members]]].sum()
    return float(prior - best.fun + np.logaddexp(0, np.minimum(flips, 0)).sum()), best.x
