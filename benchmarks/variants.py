"""Which metrics and forms of each model the peers run."""

from contenders import METRICS
from suites import EVERY_POSTERIOR

Variant = tuple[str, str]  # A metric and a form.

# Stan's and NumPyro's last adaptation window holds 500 draws: too few for a covariance of more variables.
DENSE_LIMIT = 500


def every_variant(name: str, peer: str, variables: int) -> list[Variant]:
    metrics = [metric for metric in METRICS[peer] if metric != "dense" or variables <= DENSE_LIMIT]
    return [(metric, form) for metric in metrics for form in EVERY_POSTERIOR[name].forms]


def diagonal(*forms: str) -> dict[str, list[Variant]]:
    return {peer: [("diagonal", form) for form in forms] for peer in ("nutpie", "numpyro", "stanli")}


def correlated(form: str) -> dict[str, list[Variant]]:
    return {"nutpie": [("low-rank", form)], "numpyro": [("dense", form)], "stanli": [("dense", form)]}


def either_metric(form: str) -> list[Variant]:
    """For nutpie."""
    return [("diagonal", form), ("low-rank", form)]


# Each peer's fastest variant. A close second stays where it might be the fastest of all the peers.
BEST = {
    "kidiq": correlated("plain"),
    "earnings": correlated("plain"),
    "sblrc": correlated("plain") | {"numpyro": [("diagonal", "plain")]},
    "diamonds": correlated("plain"),
    "arK": correlated("plain"),
    "wells": correlated("plain"),
    "radon_mn": diagonal("non-centred") | {"nutpie": [("diagonal", "non-centred"), ("diagonal", "mixed")]},
    "radon_all": diagonal("non-centred", "mixed") | {"numpyro": [("diagonal", "non-centred")]},
    "eight_schools": diagonal("non-centred"),
    "logistic": diagonal("plain"),
    "low_dim_gauss_mix": correlated("plain"),
    "hmm_example": correlated("plain"),
    "local_level": diagonal("centred"),
    "election88": correlated("partial"),
    "irt_2pl": diagonal("mixed"),
    "garch11": correlated("plain") | {"nutpie": [("diagonal", "plain")]},
    "gp_regr": diagonal("plain") | {"nutpie": [("low-rank", "plain")]},
    "lotka_volterra": {peer: [("dense", "plain")] for peer in ("numpyro", "stanli")},
    # The newcomer suite.
    "weibull": correlated("plain"),
    "frailty": diagonal("non-centred") | {"nutpie": either_metric("non-centred")},
    "ordinal": correlated("non-centred") | {"nutpie": [("low-rank", "non-centred"), ("low-rank", "centred")]},
    "measurement_error": diagonal("plain"),
    "capture": diagonal("non-centred") | {"nutpie": either_metric("non-centred")},
    "jolly_seber": diagonal("plain"),
    "horseshoe": diagonal("non-centred"),
    "horseshoe_logistic": diagonal("non-centred"),
    "volatility": diagonal("plain"),
    "topics": diagonal("plain"),
    "car": diagonal("plain"),
    "latent_gp": diagonal("plain") | {"nutpie": either_metric("plain")},
    "network": diagonal("plain") | {"nutpie": either_metric("plain")},
    "loop": diagonal("non-centred") | {"nutpie": [("diagonal", "non-centred"), ("diagonal", "centred")]},
    "zero_inflated": correlated("plain"),
    "robust": correlated("plain"),
    "kinetics": diagonal("mixed") | {"nutpie": either_metric("mixed")},
    "factors": diagonal("plain"),
    "choice": correlated("plain"),
    "spline": correlated("plain"),
}
