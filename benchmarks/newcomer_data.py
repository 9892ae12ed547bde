"""From public tables to the inputs and observations of the newcomer suite. README.md credits each table."""

from itertools import combinations_with_replacement

import numpy as np

# Hares caught on one to six of six days.
HARE_FREQUENCIES = (25, 22, 13, 5, 1, 2)
# Dippers released in each year from 1981, by how many years later they were next caught. The last were not.
DIPPER_RECAPTURES = (
    (11, 2, 0, 0, 0, 0, 9),
    (24, 1, 0, 0, 0, 35),
    (34, 2, 0, 0, 42),
    (45, 1, 2, 32),
    (51, 0, 37),
    (52, 46),
)
ABILITY_TESTS = (
    ("visual", "cubes", "flags"),
    ("paragrap", "sentence", "wordm"),
    ("addition", "counting", "straight"),
)


def standardised(values):
    values = np.asarray(values, dtype=float)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def matrix(*columns):
    return np.column_stack(columns).astype(float)


def codes(labels):
    return np.unique(labels, return_inverse=True)[1]


def lung(table):
    table = table.dropna(subset="ph.ecog")
    predictors = matrix(standardised(table.age), table.sex == 2, table["ph.ecog"])
    return {
        "X": predictors,
        "time": table.time * 1.0,
        "ended": (table.status == 2) * 1,
        "y": table.time * 1.0,
    }


def kidney(table):
    diseases = [table.disease == name for name in ("GN", "AN", "PKD")]
    return {
        "X": matrix(standardised(table.age), table.sex == 2, *diseases),
        "patient": codes(table.id),
        "time": table.time * 1.0,
        "ended": table.status,
        "y": table.time * 1.0,
    }


def wine(table):
    predictors = matrix(table.temp == "warm", table.contact == "yes")
    return {"X": predictors, "judge": codes(table.judge), "y": table.rating - 1}


def heights(table):
    table = table[table.height > table.weight].dropna()  # One row has the two exchanged.
    return {
        "people": len(table),
        "measured": table.height * 1.0,
        "reported": table.repht,
        "y": (table.sex == "M") * 1,
    }


def hares(_):
    days, candidates = len(HARE_FREQUENCIES), 200
    caught = np.repeat(np.arange(1, days + 1), HARE_FREQUENCIES)
    return {"days": days, "candidates": candidates, "y": np.pad(caught, (0, candidates - len(caught)))}


def dippers(_):
    """A column for each release and a row for each later year, missing once the bird or the study is done."""
    years = len(DIPPER_RECAPTURES)
    released, histories = [], []
    for year, counts in enumerate(DIPPER_RECAPTURES):
        for wait, count in enumerate(counts):
            seen = [0] * wait + [1] * (year + wait < years)
            histories += [seen + [np.nan] * (years - len(seen))] * count
            released += [year] * count
    year = np.minimum(np.add.outer(np.arange(years), released), years - 1)
    return {"year": year, "y": np.transpose(histories)}


def diabetes(table):
    """Ten measurements, their products in pairs, and the squares of all but sex."""
    main = standardised(table.drop(columns="target"))
    sex = table.columns.get_loc("sex")
    pairs = [pair for pair in combinations_with_replacement(range(main.shape[1]), 2) if pair != (sex, sex)]
    products = [main[:, i] * main[:, j] for i, j in pairs]
    return {"X": standardised(matrix(main, *products)), "y": standardised(table.target)}


def breast_cancer(table):
    return {"X": standardised(table.drop(columns="target")), "y": 1 - table.target}


def returns(table):
    recent = table.dat[-500:]
    return {"days": len(recent), "y": recent - recent.mean()}


def artworks(table):
    """A document is what the catalogue says of the media of an artist's first five works."""
    prolific = table[table.artist.isin(table.artist.value_counts().sort_index().nlargest(30).index)]
    works = prolific.groupby("artist").head(5)
    words = works.assign(word=works.medium.str.lower().str.findall("[a-z]{4,}")).explode("word").dropna()
    common = words.word.value_counts().sort_index().nlargest(25).index
    words = words[words.word.isin(common)]
    document = codes(words.artist)
    return {
        "documents": document.max() + 1,
        "vocabulary": len(common),
        "document": document,
        "y": common.get_indexer(words.word),
    }


def brambles(table):
    """Canes counted on a grid, whose cells are neighbours if they share a side."""
    side = 8
    counts, _, _ = np.histogram2d(table.x, table.y, bins=side, range=[(0, 1), (0, 1)])
    line = np.eye(side, k=1) + np.eye(side, k=-1)
    adjacent = np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)
    return {"adjacent": adjacent, "y": counts.ravel().astype(int)}


def quakes(table):
    table = table[:30]
    places = matrix(table.long, table.lat)
    return {"place": places - places.mean(axis=0), "magnitude": table.mag - 4.5, "y": table.stations}


def motorcycle(table):
    x = standardised(table.times)
    return {"x": x, "grid": np.quantile(x, np.linspace(0.1, 0.9, 9)), "y": standardised(table.accel)}


def batters(table):
    table = table[:500]
    return {"at_bats": table.at_bat, "y": table.hit}


def articles(table):
    predictors = matrix(table.fem == "Women", table.mar == "Married", table.kid5, table.phd, table.ment)
    return {"X": predictors, "y": table.art}


def wages(table):
    years = table.experience
    predictors = matrix(
        table.education, years, years**2 / 100, table.gender == "female", table.union == "yes"
    )
    return {"X": predictors, "y": np.log(table.wage)}


def theophylline(table):
    table = table[table.Time > 0]
    return {"subject": codes(table.Subject), "dose": table.Dose, "time": table.Time, "y": table.conc}


def abilities(table):
    factor = np.repeat(np.arange(len(ABILITY_TESTS)), [len(tests) for tests in ABILITY_TESTS])
    return {"pupils": len(table), "factor": factor, "y": standardised(table[np.concatenate(ABILITY_TESTS)])}


def travel(table):
    """A row for each traveller and a column for each of air, train, bus and car."""

    def wide(column):
        return np.reshape(column.to_numpy(), (-1, 4))

    return {
        "cost": wide(table.gcost) / 100,
        "wait": wide(table.wait) / 60,
        "income": standardised(wide(table.income)[:, 0]),
        "y": wide(table.choice == "yes").argmax(axis=1),
    }


def coal(table):
    """Disasters a year, and 20 cubic B-splines on even knots."""
    from scipy.interpolate import BSpline  # Workers import this module, and their start is timed.

    years = np.arange(1851, 1963)
    knots = years[0] + np.arange(-3, 21) * (len(years) / 17)
    basis = BSpline.design_matrix(years + 0.5, knots, 3).toarray()
    return {"basis": basis, "y": np.bincount(table.date.astype(int) - years[0], minlength=len(years))}
