"""Fits of one model, side by side."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtri

from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.diagnostics import mixing
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.results.access import (
    draws_for,
    effect_draws,
    get_selection,
    own_group,
    own_selection,
)
from pymc_sparsevb.results.draws import count_draws
from pymc_sparsevb.results.groups import coefficient_index
from pymc_sparsevb.results.parameters import parameter_tables

STATISTICS = ["pip", "mean", "sd"]
# Gaps too small to matter: in probability, and in the larger of the two fits' sds.
NEGLIGIBLE = {"pip": 0.05, "mean": 0.25, "sd": 0.2}
FALSE_ALARM_RATE = 0.002  # of flagging any disagreement between two fits that are both right
SHOWN_ROWS = 12
PLAIN_TEXT = "tex2jax_ignore mathjax_ignore"  # so that a notebook leaves a $ in a label alone
# A chain's mixing can be measured for a column this likely, and an indicator that flips this often.
LEAST_MEASURED_PIP, LEAST_FLIPS = 0.02, 10
LEAST_COMPARED_PIP = 0.3  # below it, only the inclusion probabilities are compared


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What ``compare`` found. Print it, or end a notebook's cell with it.

    Attributes
    ----------
    reference
        The name of the fit that the others are measured against.
    summary
        For each fit: its method and seconds, the expected model size, its largest Monte Carlo
        error in an inclusion probability, its largest gap from the reference in one, and how many
        coefficients really disagree.
    table
        For each coefficient, under each fit's name: ``pip``, ``mean`` and ``sd`` of the effect,
        and their Monte Carlo errors.
    disagreements
        The gaps that both matter and exceed Monte Carlo error, largest first.
    """

    reference: str
    summary: pd.DataFrame
    table: pd.DataFrame
    disagreements: pd.DataFrame

    @property
    def has_selection(self) -> bool:
        return "size" in self.summary

    def leading(self, n: int = SHOWN_ROWS) -> pd.DataFrame:
        """The rows of ``table`` that are likeliest to be included, above all in the reference."""
        if not self.has_selection:
            return self.table.head(n)
        pip, mean, sd = (self.table.xs(name, axis=1, level=1) for name in STATISTICS)
        strength = (mean.abs() / sd).max(axis=1).fillna(0.0)
        rank = (pip[self.reference] + pip.max(axis=1) / 5).round(2)
        return self.table.iloc[np.lexsort((-strength, -rank))[:n]]

    def __repr__(self) -> str:
        return "\n\n".join(
            title if frame.empty else f"{title}\n{frame.to_string(float_format=_number)}"
            for title, frame in self._sections()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{escape(title)}</b></p>"
            + ("" if frame.empty else frame.to_html(float_format=_number, classes=PLAIN_TEXT))
            for title, frame in self._sections()
        )

    def _sections(self) -> list[tuple[str, pd.DataFrame]]:
        pip, mean, sd = (self.leading().xs(name, axis=1, level=1) for name in STATISTICS)
        leading = pd.concat({"pip": pip.round(3), "mean": _tidy(mean, sd.max(axis=1))}, axis=1)
        title = f"Leading effects ({len(pip)} of {len(self.table)})"
        if not self.has_selection:
            leading = pd.concat({"mean": leading["mean"], "sd": sd}, axis=1)
            title = (
                f"Parameters ({len(pip)} of {len(self.table)}). The draws of fit_im are from its "
                "inner approximation, and are no posterior."
            )
        worst = self.disagreements.drop_duplicates(["fit", "coefficient"])
        verdict = f"Real disagreements: {len(worst)}"
        if worst.empty:
            verdict = "Every gap is too small to matter, or within Monte Carlo error."
        elif len(worst) > SHOWN_ROWS:
            verdict += f" (the largest {SHOWN_ROWS})"
        worst = worst.head(SHOWN_ROWS).set_index(["fit", "coefficient", "statistic"])
        return [
            (f"Fits, measured against {self.reference}", self.summary.round(3)),
            (title, leading.rename_axis(index=None)),
            (verdict, _tidy(worst, worst["gap"].abs())),
        ]


def compare(
    fits: Mapping[str, Result], *, model: pm.Model | None = None, reference: str | None = None
) -> Comparison:
    """Put several fits of one model side by side, and tell real disagreements from noise.

    It compares each coefficient's inclusion probability, and the mean and sd of its effect. A gap
    is real if it is too large for the two fits' Monte Carlo errors, allowing for the number of
    comparisons, and above 0.05 in probability, 0.25 sds in the mean or 20% in the sd.

    With a result of ``fit_im`` among the fits, the rows are the model's parameters.

    Parameters
    ----------
    fits
        Two or more results by name, from this package's fitters or from ``pm.sample``.
    model
        Needed only if none of the results is from this package. Defaults to the model in context.
    reference
        The fit to measure the others against. By default the last from MCMC, or else the last.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ValueError(
            'compare takes two or more results: compare({"mfvb": fast, "pymc": mcmc}).'
        )
    fits = {str(name): idata for name, idata in fits.items()}
    own = {name: own_selection(idata) for name, idata in fits.items()}
    groups = {name: own_group(idata, "possibility") for name, idata in fits.items()}
    possibilistic = {name: group for name, group in groups.items() if group is not None}
    stored = {name: s for name in fits if (s := own_group(fits[name], "selection")) is not None}
    like = next(iter(stored.values()), None)
    methods = dict.fromkeys(fits, "pm.sample") | dict.fromkeys(stored, "edited draws")
    methods |= {name: s.attrs["method"] for name, s in own.items() if s is not None}
    methods |= {name: f"fit_im, {group.attrs['method']}" for name, group in possibilistic.items()}
    if reference is None:
        exact = [name for name in fits if methods[name] in ("pm.sample", "gibbs")]
        reference = (exact or list(fits))[-1]
    elif (reference := str(reference)) not in fits:
        raise ValueError(f"reference must be one of {quoted(fits)}, not {reference!r}.")

    if possibilistic:
        tables = parameter_tables(
            fits, json.loads(next(iter(possibilistic.values())).attrs["variables"])
        )
    else:
        tables = {name: _statistics(idata, model, like) for name, idata in fits.items()}
    if strangers := [
        name for name in fits if not tables[name].index.equals(tables[reference].index)
    ]:
        raise ValueError(
            f"{quoted(strangers)} and {reference!r} have different coefficients, so they are fits "
            "of different models. Compare fits with the same columns, labels and order."
        )
    gaps = {name: _gaps(table, tables[reference]) for name, table in tables.items()}
    rows = {
        name: {
            "method": methods[name],
            "seconds": _seconds(fits[name]),
            "size": table["pip"].sum(),
            "pip_mcse": table["pip_mcse"].max(),
            "pip_gap": gaps[name].query("statistic == 'pip'")["gap"].abs().max(),
            "disagreeing": gaps[name].query("real")["coefficient"].nunique(),
        }
        for name, table in tables.items()
    }
    real = pd.concat(gaps, names=["fit", None]).reset_index(level="fit").query("real")
    real = real.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    summary = pd.DataFrame.from_dict(rows, orient="index")
    return Comparison(
        reference,
        summary=summary.drop(columns=["size", "pip_mcse", "pip_gap"]) if possibilistic else summary,
        table=pd.concat(tables, axis=1),
        disagreements=real.drop(columns=["real", "importance"]),
    )


def _statistics(idata: Result, model: pm.Model | None, like: xr.Dataset | None) -> pd.DataFrame:
    selection = get_selection(idata, model, like)
    table = pd.DataFrame({name: selection[name].to_numpy() for name in STATISTICS})
    if (
        own_selection(idata) is None
        and (posterior := draws_for(idata, selection, model)) is not None
    ):
        errors = _chain_errors(selection, posterior)
    else:
        # A closed-form approximation has no Monte Carlo error.
        errors = {name: np.asarray(selection.get(f"{name}_mcse", 0.0)) for name in STATISTICS}
    table = table.assign(**{f"{name}_mcse": error for name, error in errors.items()})
    return table.set_index(coefficient_index(selection))


def _chain_errors(selection: xr.Dataset, posterior: xr.Dataset) -> dict[str, np.ndarray]:
    included, effects = effect_draws(selection, posterior)
    size, squares = count_draws(posterior), (effects - effects.mean(axis=0)) ** 2
    # The rarest columns move too seldom to measure, so they borrow the others' worst mixing.
    measured = selection["pip"].to_numpy() > LEAST_MEASURED_PIP
    # So does an indicator that flips too seldom to show how well it mixes.
    seldom_flips = np.count_nonzero(np.diff(included, axis=0), axis=0) < LEAST_FLIPS
    errors = {}
    for name, draws in zip(STATISTICS, (included, effects, squares), strict=True):
        ess = np.full(len(measured), np.nan)
        chains = draws[:, measured].reshape(
            posterior.sizes.get("chain", 1), posterior.sizes.get("draw", 1), -1
        )
        ess[measured] = mixing(chains)[1]
        ess[np.isnan(ess) | (seldom_flips & (name == "pip"))] = np.nanmin(ess, initial=size)
        errors[name] = draws.std(axis=0) / np.sqrt(ess)
        if name == "pip":
            # An indicator that never moved may still have the chance of one effective draw.
            free = selection["prior_inclusion"].to_numpy() % 1 != 0
            errors[name] = np.maximum(errors[name], free / ess)
    sd = selection["sd"].to_numpy()
    errors["sd"] = np.divide(errors["sd"], 2 * sd, out=np.zeros_like(sd), where=sd > 0)
    return errors


def _gaps(table: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """One row for each coefficient and statistic."""
    threshold = -ndtri(FALSE_ALARM_RATE / (2 * len(STATISTICS) * len(table)))
    # The moments of an effect that is nearly always zero say no more than its pip does.
    likely = np.maximum(table["pip"], reference["pip"]) > LEAST_COMPARED_PIP
    sd = np.maximum(table["sd"], reference["sd"]).where(likely, np.inf)
    pieces = []
    for name in STATISTICS:
        gap = table[name] - reference[name]
        error = _error_of_gap(name, table, reference)
        importance = gap.abs() / (NEGLIGIBLE[name] * (1.0 if name == "pip" else sd))
        columns = {
            "statistic": name,
            "value": table[name],
            "reference": reference[name],
            "gap": gap,
            "mcse": error,
            "importance": importance,
            "real": (importance > 1) & (gap.abs() > threshold * error),
        }
        pieces.append(pd.DataFrame(columns).reset_index())
    return pd.concat(pieces)


def _error_of_gap(name: str, *tables: pd.DataFrame) -> np.ndarray:
    """A run that saw too little spread understates its error, so both get the larger spread."""
    errors = np.array([table[f"{name}_mcse"] for table in tables])
    spreads = np.array([table["sd"] for table in tables])
    if name == "pip":
        spreads = np.sqrt(np.maximum([t["pip"] * (1 - t["pip"]) for t in tables], errors))
    relative = np.divide(errors, spreads, out=np.zeros_like(errors), where=spreads > 0)
    return np.hypot(*relative) * spreads.max(axis=0)


def _seconds(idata: Result) -> float:
    groups = (get_group(idata, name) for name in ("selection", "posterior", "sample_stats"))
    attrs = (group.attrs for group in groups if group is not None)
    return next((float(a["sampling_time"]) for a in attrs if "sampling_time" in a), np.nan)


def _tidy(frame: pd.DataFrame, scale: pd.Series) -> pd.DataFrame:
    """Zero for what is tiny beside its row's scale."""
    return frame.mask(frame.abs().lt(scale / 1000, axis=0), 0.0)


def _number(value: float) -> str:
    """Three decimals for ordinary sizes, and two digits for odd units."""
    return f"{value:.3f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.1e}"
