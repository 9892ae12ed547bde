"""The posteriors of the newcomer suite: kinds of model that people bring to a new library, on real data."""

import newcomer_data as data
from posteriors import Posterior

NEWCOMERS = {
    "weibull": Posterior("weibull", ("a", "b", "k"), data.lung, "survival/cancer"),
    "frailty": Posterior("frailty", ("a", "b", "k", "tau", "u"), data.kidney, "survival/kidney"),
    "ordinal": Posterior("ordinal", ("cutpoints", "b", "tau", "u"), data.wine, "ordinal/wine"),
    "measurement_error": Posterior(
        "measurement_error", ("mu", "tau", "bias", "error", "a", "b", "height"), data.heights, "carData/Davis"
    ),
    "capture": Posterior("capture", ("omega", "mu", "tau"), data.hares),
    "jolly_seber": Posterior("jolly_seber", ("survival", "detection"), data.dippers),
    "horseshoe": Posterior("horseshoe", ("a", "b", "sigma", "tau"), data.diabetes, "sklearn/diabetes"),
    "horseshoe_logistic": Posterior(
        "horseshoe_logistic", ("a", "b", "tau"), data.breast_cancer, "sklearn/breast_cancer"
    ),
    "volatility": Posterior("volatility", ("mu", "phi", "sigma", "h"), data.returns, "MASS/SP500"),
    "topics": Posterior("topics", ("chance",), data.artworks, "modeldata/tate_text"),
    "car": Posterior("car", ("a", "rho", "tau", "u"), data.brambles, "boot/brambles"),
    "latent_gp": Posterior("latent_gp", ("a", "b", "length", "tau", "f"), data.quakes, "datasets/quakes"),
    "network": Posterior("network", ("curve", "sigma"), data.motorcycle, "MASS/mcycle"),
    "loop": Posterior("loop", ("mu", "tau", "skill"), data.batters, "openintro/mlbbat10"),
    "zero_inflated": Posterior(
        "zero_inflated", ("a", "b", "zero_a", "zero_b"), data.articles, "pscl/bioChemists"
    ),
    "robust": Posterior("robust", ("a", "b", "sigma", "df"), data.wages, "AER/CPS1985"),
    "kinetics": Posterior(
        "kinetics",
        ("mu", "tau", "sigma", "absorption", "elimination", "volume"),
        data.theophylline,
        "datasets/Theoph",
    ),
    "factors": Posterior("factors", ("a", "loading", "sigma", "correlation"), data.abilities, "sem/HS.data"),
    "choice": Posterior("choice", ("a", "by_income", "b"), data.travel, "AER/TravelMode"),
    "spline": Posterior("spline", ("tau", "w"), data.coal, "boot/coal"),
}
