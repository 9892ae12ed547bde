"""The posteriors of the newcomer suite: kinds of model that people bring to a new library, on real data."""

import newcomer_by_hand as by_hand
import newcomer_data as data
from posteriors import Posterior

EITHER = ("non-centred", "centred")


def entry(model: str, variables: str, inputs, table: str | None = None, **options) -> tuple[str, Posterior]:
    return model, Posterior(model, tuple(variables.split()), inputs, table, **options)


NEWCOMERS = dict(
    [
        entry("weibull", "a b k", data.lung, "survival/cancer", for_peers=by_hand.log_times),
        entry(
            "frailty",
            "a b k tau u",
            data.kidney,
            "survival/kidney",
            forms=EITHER,
            for_peers=by_hand.log_times,
        ),
        entry("ordinal", "cutpoints b tau u", data.wine, "ordinal/wine", forms=EITHER),
        entry(
            "measurement_error",
            "mu tau bias error a b height",
            data.heights,
            "carData/Davis",
            also_observed=("measured", "reported"),
        ),
        entry("capture", "omega mu tau", data.hares, forms=EITHER, for_peers=by_hand.caught_only),
        entry("jolly_seber", "survival detection", data.dippers, for_peers=by_hand.recapture_cells),
        entry("horseshoe", "a b sigma tau", data.diabetes, "sklearn/diabetes", forms=EITHER),
        entry("horseshoe_logistic", "a b log_tau", data.breast_cancer, "sklearn/breast_cancer", forms=EITHER),
        entry("volatility", "mu phi sigma h", data.returns, "MASS/SP500"),
        entry("topics", "chance", data.artworks, "modeldata/tate_text", for_peers=by_hand.word_counts),
        entry("car", "a rho tau u", data.brambles, "boot/brambles", for_peers=by_hand.sparse_neighbours),
        entry("latent_gp", "a b length tau f", data.quakes, "datasets/quakes", for_peers=by_hand.distances),
        entry("network", "curve sigma", data.motorcycle, "MASS/mcycle"),
        entry("loop", "mu tau skill", data.batters, "openintro/mlbbat10", forms=EITHER),
        entry(
            "zero_inflated",
            "a b zero_a zero_b",
            data.articles,
            "pscl/bioChemists",
            for_peers=by_hand.zeros_apart,
        ),
        entry("robust", "a b sigma df", data.wages, "AER/CPS1985"),
        entry(
            "kinetics",
            "mu tau sigma absorption elimination volume",
            data.theophylline,
            "datasets/Theoph",
            forms=("mixed", *EITHER),
        ),
        entry(
            "factors", "a loading sigma correlation", data.abilities, "sem/HS.data", for_peers=by_hand.moments
        ),
        entry(
            "choice", "a by_income b", data.travel, "AER/TravelMode", for_peers=by_hand.against_last_choice
        ),
        entry("spline", "tau w", data.coal, "boot/coal", for_peers=by_hand.line_and_wiggles),
    ]
)
