"""Never write the files in `released` again: they stand for those that users already have."""

import shutil
import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pytest
from released_models import PAIR, PAIR_OPTIONS, RELEASED, counts, line
from scipy import stats

import credent as cr
from credent.assimilation import files
from credent.fitting import checkpoint
from credent.results import storage

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")


def test_every_version_of_every_format_has_a_file():
    versions = set()
    for path in RELEASED.glob("*.nc"):
        with h5py.File(path) as file:
            versions.add(file["credent"].attrs["format_version"].item())
    assert versions == set(range(1, storage.NEWEST_VERSION + 1))
    for name, newest in {
        "assimilation": files.FORMAT_VERSION,
        "checkpoint": checkpoint.FORMAT_VERSION,
    }.items():
        assert len(list(RELEASED.glob(f"{name}_v*"))) == newest


def test_a_formula_fit_opens_and_predicts():
    post = cr.load(RELEASED / "formula_v1.nc")
    assert post.formula.text == "y ~ bs(x, df=3) + scale(log(x)):soil + (1 | g)"
    assert post.mean("sigma") == pytest.approx(0.7942241937333258)
    assert post.expected({"x": [2.5], "soil": ["b"], "g": ["q"]}).mean() == pytest.approx(1.9675326510465034)


def test_a_fit_that_dropped_a_variable_opens():
    post = cr.load(RELEASED / "posterior_v2.nc")
    assert post.mean("a") == pytest.approx(0.42614146761530874)
    with pytest.raises(cr.UnknownNameError, match="not kept"):
        post["b"]


def test_an_assimilation_resumes():
    run = cr.assimilate(lambda ensemble: 0.9 * ensemble, [0.6], resume=RELEASED / "assimilation_v1.h5")
    assert run.means()[-2] == pytest.approx([0.75748405, 0.06003194])
    assert run.means()[-1] == pytest.approx([0.66774392, 0.05947492])


def test_an_exact_fit_keeps_its_closed_forms_and_updates():
    alone, post = (cr.load(RELEASED / "exact_v1.nc", model) for model in (None, counts))
    assert alone.labels("rate") == ["a", "b", "c"] and alone["sold"].shape == (2, 10, 5)
    assert alone.marginal("rate").cdf(2.0) == pytest.approx(stats.gamma([4, 10, 2]).cdf([6, 6, 2]))
    assert alone.log_evidence().value == pytest.approx(-8.05938348461406)
    later = post.update(shop=["c"], day=[np.datetime64("2024-01-06")], sold=[4])
    assert later.mean("rate") == pytest.approx([4 / 3, 10 / 3, 3])


def test_a_point_estimate_keeps_its_standard_errors():
    post = cr.load(RELEASED / "mode_v1.nc", line)
    assert (post.mean("slope"), post.sd("slope")) == pytest.approx((16 / 14, 14**-0.5), rel=1e-4)


def test_a_fit_to_a_partitioned_table_predicts_with_that_tables_mean():
    post = cr.load(RELEASED / "partitioned_v1.nc", line)
    assert post.mean("slope") == pytest.approx(16 / 14.01)
    predicted = post.predict(x=np.full(400, 12.0), seed=1)["y"].mean(axis=-1)
    assert np.abs(predicted - post["level"] - 10 * post["slope"]).max() < 4.5 / 20


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_checkpoint_resumes_or_is_refused_and_left_as_it_is(tmp_path, is_finished):
    """Which of the two depends on the processor, and on whether the sampler has changed since."""
    path = tmp_path / "run"
    shutil.copyfile(RELEASED / "checkpoint_v1.db", path)
    if not is_finished:
        with closing(sqlite3.connect(path)) as file, file:
            for table in ("runs", "turns", "chains"):
                file.execute(f"DELETE FROM {table} WHERE run > 1")
    content = path.read_bytes()
    try:
        post = PAIR.fit(**PAIR_OPTIONS, checkpoint=path)
    except cr.CredentError as error:
        assert "another version of Credent" in str(error) and "left as it is" in str(error)
        assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]
    else:
        assert np.array_equal(post["a"], PAIR.fit(**PAIR_OPTIONS)["a"])
