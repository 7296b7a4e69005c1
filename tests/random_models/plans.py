"""The families, kinds of design and features of the random cases, and how often each comes.

Some features need a word. A "crowd" is hundreds of columns of noise. A "shared rate" is one Beta
inclusion probability. A "tied slab" is multiplied by the noise's sd. A "narrow slab" leaves the
effects far out in their prior. At "even odds", a hidden set is about as likely in as out.
"""

from dataclasses import dataclass

from tests.random_models import designs

FAMILIES = {"Gaussian": 0.34, "probit": 0.22, "logit": 0.22, "Poisson": 0.22}
KINDS = {
    "plain": 0.14,
    "correlated": 0.15,
    "duplicated": 0.10,
    "few rows": 0.08,
    "near-separation": 0.06,
    "control and treatments": 0.09,
    "composition": 0.09,
    "total and parts": 0.08,
    "near-dependence": 0.09,
    "group differences": 0.07,
    "two sets": 0.05,
}
HIDING = (*designs.SETS, "group differences", "two sets")


@dataclass(frozen=True)
class Plan:
    """What a case is to be like, before any size or number is drawn."""

    family: str
    kind: str
    features: tuple[str, ...]

    def has(self, feature):
        return feature in self.features

    @property
    def risks_separation(self):
        """Whether a few columns of the crowd might separate a small control arm, unseen."""
        is_binary = self.family in ("probit", "logit")
        return is_binary and self.kind == "control and treatments" and self.has("crowd")

    @property
    def most_indicators(self):
        """In the core, whose models are each scored at every node of the unknown scales."""
        if self.family == "Gaussian":
            return 12 if self.has("unknown slab") and self.has("unknown noise") else 16
        if self.kind == "near-separation":
            return 6
        return 8 if self.has("unknown slab") else 13 if self.has("crowd") else 15


def _choose(rng, chances):
    return str(rng.choice(list(chances), p=list(chances.values())))


def random_plan(rng):
    family, kind = _choose(rng, FAMILIES), _choose(rng, KINDS)
    if kind == "near-separation":
        family = str(rng.choice(["probit", "logit"]))
    hides, is_gaussian = kind in HIDING, family == "Gaussian"
    features = []

    def maybe(feature, chance):
        if rng.random() < chance:
            features.append(feature)
        return feature in features

    maybe("even odds", 0.4 * hides)
    crowd = maybe("crowd", 0.27 if hides else 0.1 * (kind in designs.ORDINARY))
    maybe("groups", 1 if kind == "group differences" else 0.12 if hides else 0.22)
    # The truth can take a crowd's spikes only into Gaussian noise of known scale, and it can't
    # cover the dense models that an unknown slab and an unknown rate together allow a crowd.
    mixture = maybe("mixture", 0.2 * (is_gaussian or not crowd))
    noise = maybe("unknown noise", 0.6 * (is_gaussian and not (crowd and mixture)))
    slab = maybe("unknown slab", 0.25 * (not (crowd and mixture)))
    maybe("shared rate", 0.28 * (not (crowd and slab)))
    maybe("tied slab", 0.2 * noise)
    maybe("non-centred", 0.4 * (slab and not mixture))
    maybe("binomial", 0.3 * (family in ("probit", "logit") and kind != "near-separation"))
    maybe("exposure", 0.4 * (family == "Poisson"))
    raw = maybe("raw columns", 0.3)
    maybe("years", 0.4 * raw)
    maybe("raw response", 0.35 * is_gaussian)
    maybe("narrow slab", 0.08 if hides else 0.15 * (not crowd))
    return Plan(family, kind, tuple(features))
