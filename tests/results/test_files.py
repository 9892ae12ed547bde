"""ArviZ's layout, and saving and loading."""

import datetime as dt
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from damage import rewritten
from released_models import RELEASED, model_with

import credent as cr
from credent.results import datatree, storage

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")

TABLE = {"x": [0.0, 1.0, 2.0, 5.0], "group": ["b", "a", "b", "c"]}
NEW = {"x": [1.0, 9.0], "group": ["c", "new"]}


@cr.model
def awkward(m, sample, day, draw, features, start, settings, link=np.exp):
    m.sample = cr.Normal(0, sd=settings["sd"], over=sample)
    m["größe [cm]"] = cr.Normal(0, sd=1, over=(sample, sample))
    m.day = cr.Normal(0, sd=1, over=day)
    m.by_flag = cr.Normal(0, sd=1, over=draw)
    m.y_missing = cr.Normal(0, sd=1, shape=2)
    m.nothing = cr.Normal(0, sd=1, shape=0)
    m.fixed = cr.Normal(0, sd=1)
    m.positive = m.y_missing > 0
    m.word = cr.constant(["no", "yes"])[m.positive.astype(int)]
    m.elapsed = (day - start) / dt.timedelta(days=1)
    m.names = sample
    m.y = cr.Poisson(link(m.sample[sample] + m.day[day] + m.by_flag[draw] + features @ m.y_missing + m.fixed))


AWKWARD = {
    "sample": pd.Categorical(["", "a/b\n", "NaN", "日本"], categories=["日本", "NaN", "", "a/b\n", "unused"]),
    "day": [dt.date(2024, 1, day) for day in (3, 1, 2, 1)],
    "draw": [True, False, True, True],
    "features": pd.DataFrame({"p": [0.1, 0.2, 0.3, 0.4], "q": [1, 0, 0, 1]}),
    "start": dt.date(2024, 1, 1),
    "settings": {"sd": 0.5},
}


@pytest.fixture(scope="module")
def post():
    return model_with()(TABLE, scale=0.5).given(y=[0.1, None, 1.2, 3.0]).fit(seed=1, draws=100, repair=False)


@pytest.fixture(scope="module")
def odd():
    return awkward(AWKWARD).do(fixed=0.1).given(y=[1, None, 0, 3]).fit(seed=1, draws=100, repair=False)


@pytest.fixture
def path(post, tmp_path):
    post.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def assert_same_posterior(loaded, original):
    assert list(loaded) == list(original) and str(loaded) == str(original)
    for name in original:
        assert loaded[name].dtype.kind.replace("U", "O") == original[name].dtype.kind.replace("U", "O")
        assert np.array_equal(loaded[name], original[name])
    assert (loaded.seed, loaded.timings) == (original.seed, original.timings)
    pd.testing.assert_frame_equal(loaded.summary(), original.summary())
    xr.testing.assert_equal(loaded.to_datatree(), original.to_datatree())


def test_the_tree_has_arvizs_layout(post):
    tree = post.to_datatree()
    assert tree["posterior"]["a"].dims == ("chain", "draw", "group")
    assert np.array_equal(tree["posterior"]["a"].sel(group="b"), post["a"][..., 1])
    assert np.array_equal(tree["posterior"]["y_missing"][..., 0], post["y"][..., 1])
    assert np.array_equal(tree["observed_data"]["y"], [0.1, np.nan, 1.2, 3.0], equal_nan=True)
    assert tree["constant_data"]["group_column"].values.tolist() == TABLE["group"]
    tree["posterior"]["b"].values[:] = 0
    assert post["b"].all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arviz_takes_awkward_names_and_labels_as_they_are(odd, tmp_path):
    import arviz_base
    import arviz_stats

    odd.save(tmp_path / "odd.nc")
    with xr.open_datatree(tmp_path / "odd.nc", engine="h5netcdf") as saved:
        for tree in (odd.to_datatree(), saved):
            table = arviz_stats.summary(tree, round_to="none")
            assert table["mean"].iloc[:5].tolist() == pytest.approx(odd.mean("sample"))
            assert arviz_base.extract(tree)["day"].shape == (3, 400)


def test_a_round_trip_keeps_everything(odd, tmp_path):
    first, second = tmp_path / "first.nc", tmp_path / "second.nc"
    odd.save(first)
    cr.load(first).save(second)
    cr.load(second, model=awkward).save(second)
    for model in (None, awkward):
        loaded = cr.load(second, model=model)
        assert_same_posterior(loaded, odd)
        assert [loaded.labels(name) for name in ("sample", "day")] == [
            odd.labels("sample"),
            odd.labels("day"),
        ]
    new = AWKWARD | {"sample": ["x", "", "x", "y"], "features": AWKWARD["features"][["q", "p"]]}
    assert np.array_equal(loaded.predict(new, seed=1)["y"], odd.predict(new, seed=1)["y"])


def test_prediction_needs_the_model(post, path):
    with pytest.raises(cr.ModelError, match=r"cr.load\(path, model=...\)"):
        cr.load(path).predict(NEW)
    assert np.array_equal(
        cr.load(path, model_with()).predict(NEW, seed=1)["y"], post.predict(NEW, seed=1)["y"]
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_with(prior_sd=1.001), "'a' is defined differently"),
        (model_with(power=3), "'effect' is defined differently"),
        (model_with(extra=True), "only one of them has 'more'"),
        (awkward, "took the inputs x, group, scale"),
    ],
)
def test_another_model_is_refused(path, model, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.load(path, model=model)


def test_a_quantity_too_large_to_save_is_computed_again(post, tmp_path, monkeypatch):
    monkeypatch.setattr(datatree, "MOST_DERIVED_VALUES", 1000)
    post.save(tmp_path / "fit.nc")
    cr.load(tmp_path / "fit.nc").save(tmp_path / "fit.nc")
    with pytest.raises(cr.ModelError, match="'centre' was too large to save"):
        cr.load(tmp_path / "fit.nc")["centre"]
    assert np.array_equal(cr.load(tmp_path / "fit.nc", model_with())["centre"], post["centre"])


def test_any_damage_is_found(path):
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 997)]
    for contents in [b"", b"x,y\n1,2\n", whole[:-1], whole[: len(whole) // 2], *flipped]:
        path.write_bytes(contents)
        with pytest.raises(cr.DataError, match="fit.nc.*damaged"):
            cr.load(path)


def test_absent_foreign_and_future_files(post, tmp_path, monkeypatch):
    with pytest.raises(cr.DataError, match="Cannot open .*absent.nc"):
        cr.load(tmp_path / "absent.nc")
    post.to_datatree().to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with pytest.raises(cr.DataError, match="not a file that Credent saved"):
        cr.load(tmp_path / "tree.nc")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        post.save(tmp_path / "future.nc")
    with pytest.raises(cr.DataError, match="version 99.*Upgrade"):
        cr.load(tmp_path / "future.nc")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file(post, path, monkeypatch, failure):
    def fail(tree, target, **options):
        target.write_bytes(b"half")
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(cr.DataError if isinstance(failure, OSError) else KeyboardInterrupt):
        post.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_saving_keeps_permissions_and_needs_a_folder(post, path):
    path.chmod(0o600)
    post.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    for target in (path.parent / "absent" / "fit.nc", path.parent):
        with pytest.raises(cr.DataError, match="Cannot save to"):
            post.save(target)


def test_a_file_of_version_1_always_opens():
    # Never write this file again: it stands for those that users already have.
    loaded = cr.load(RELEASED / "posterior_v1.nc", model=model_with())
    assert loaded.labels("a") == ["a", "b", "c"] and loaded["y"].shape == (2, 10, 4)
    assert loaded.mean("b") == pytest.approx(0.6896910263453816, rel=1e-12)
    expected = loaded["a"][..., 2] - loaded["b"]
    np.testing.assert_allclose(loaded.predict(NEW, seed=1)["centre"][..., 0], expected)
    assert "Method: nuts" in str(loaded)


def test_whole_numbers_past_63_bits_are_kept_exactly(tmp_path):
    problem = model_with()(x=[0, 1], group=np.array([1, 2**63 + 5], np.uint64))
    problem.given(y=[0, 1]).fit(draws=4, seed=1).save(tmp_path / "fit.nc")
    assert cr.load(tmp_path / "fit.nc").labels("a") == [1, 2**63 + 5]


def in_record(old, new):
    def edit(file):
        assert re.search(old, record := file["credent"].attrs["record"])
        file["credent"].attrs["record"] = re.sub(old, new, record, count=1)

    return edit


def draws_replaced(**options):
    def edit(file):
        del file["posterior/b"]
        file.create_dataset("posterior/b", **{"shape": (2, 10), "dtype": "f8"} | options)

    return edit


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("posterior", draws_replaced(), "does not hold the values of posterior/b"),
        ("posterior", draws_replaced(external=[("beside", 0, 160)]), "does not hold the values"),
        ("posterior", draws_replaced(shape=(10, 2)), r"shape \(10, 2\), where \(2, 10\) is expected"),
        ("posterior", lambda file: file.update(more=h5py.ExternalLink("beside", "/")), "more is a link"),
        ("posterior", in_record(r'("stored_as": "b".*?"type": )"<f8"', r'\1"<i8"'), "would change"),
        ("posterior", in_record('"chains": 2', '"chains": [2]'), "Expected `int`.*chains"),
        ("formula", in_record(r'"scale": \d', '"scale": 7'), "does not give the columns that were fitted"),
    ],
)
def test_wrong_contents_under_a_right_checksum_are_refused(tmp_path, name, edit, reason):
    path = Path(shutil.copy(RELEASED / f"{name}_v1.nc", tmp_path))
    rewritten(path, edit)
    with pytest.raises(cr.DataError, match=f"{name}_v1.nc cannot be read .*{reason}"):
        cr.load(path)


@pytest.mark.parametrize("labels", [np.array(["no", "yes"]), np.array(["2024-01-01", "2025-01-01"], "M8[D]")])
def test_an_exact_fit_with_a_label_chosen_at_random_is_saved(labels, tmp_path):
    @cr.model
    def model(m):
        m.k = cr.Bernoulli(0.5)
        m.chosen = cr.constant(labels)[m.k]
        m.y = cr.Normal(m.k, sd=1)

    post = model().given(y=0.5).fit(draws=20, seed=1)
    post.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(cr.load(tmp_path / "fit.nc", model=model)["chosen"], labels[post["k"]])
