"""Ensemble and particle filters, against the Kalman filter and the textbook forms of their analyses."""

import tracemalloc

import h5py
import matplotlib
import numpy as np
import pytest
from damage import rewritten
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from monte_carlo import MOST_ERRORS
from scipy import sparse

import credent as cr
from credent.assimilation import analyses
from credent.assimilation.localisation import gaspari_cohn
from credent.results.checked_file import write_atomically

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error")

TURN = np.array([[0.9, 0.3], [-0.3, 0.9]])
NOISE = np.array([[1.0, 0.4], [0.4, 0.6]])
READINGS = np.array([[1.0, 0.2], [np.nan, -0.4], [np.nan, np.nan], [0.1, -1.2], [-0.8, np.nan]])
START = cr.Normal(0, sd=1, shape=2)


def turning(ensemble):
    return ensemble @ TURN.T


def still(ensemble):
    return ensemble


def lorenz_96(x, forcing=8.0):
    def rate(x):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + forcing

    a = rate(x)
    b = rate(x + 0.025 * a)
    c = rate(x + 0.025 * b)
    return x + 0.05 / 6 * (a + 2 * b + 2 * c + rate(x + 0.05 * c))


def twin(steps, members):
    """The truth, its readings, and an ensemble around its start."""
    rng = np.random.default_rng(1)
    path = [rng.normal(size=40)]
    for _ in range(100 + steps):
        path.append(lorenz_96(path[-1]))
    truth = np.array(path[101:])
    return truth, truth + rng.normal(size=truth.shape), path[100] + rng.normal(size=(members, 40))


def kalman(mean, cov, process_variance=0.0):
    for reading in READINGS:
        mean, cov, seen = TURN @ mean, TURN @ cov @ TURN.T + process_variance * np.eye(2), reading == reading
        gain = cov[:, seen] @ np.linalg.inv((cov + NOISE)[np.ix_(seen, seen)])
        mean, cov = mean + gain @ (reading - mean)[seen], cov - gain @ cov[seen]
    return mean, cov


@pytest.mark.parametrize("members", [2, 3, 40])
@pytest.mark.parametrize("rotate", [False, True])
def test_the_square_root_filter_is_the_kalman_filter_of_its_ensemble(members, rotate):
    initial = np.random.default_rng(1).normal(size=(members, 2))
    run = cr.assimilate(turning, READINGS, initial, cov=NOISE, rotate=rotate, seed=1)
    mean, cov = kalman(initial.mean(axis=0), np.cov(initial.T))
    np.testing.assert_allclose([run.mean, run.means()[-1]], [mean, mean], atol=1e-12)
    np.testing.assert_allclose(np.cov(run.ensemble.T), cov, atol=1e-12)
    np.testing.assert_allclose(run.sds()[-1] ** 2, np.diag(cov), atol=1e-12)


@pytest.mark.parametrize("method", ["ensemble", "perturbed", "particle"])
def test_large_ensembles_reach_the_exact_posterior(method):
    options = {"bandwidth": 0.1} if method == "particle" else {}
    runs = [
        cr.assimilate(
            turning,
            READINGS,
            START,
            cov=NOISE,
            process_sd=0.5,
            members=4000,
            method=method,
            seed=seed,
            **options,
        )
        for seed in range(30)
    ]
    mean, cov = kalman(np.zeros(2), np.eye(2), 0.25)
    errors = np.array([[*(run.mean - mean), *(run.sd**2 - np.diag(cov))] for run in runs])
    assert (np.abs(errors.mean(axis=0)) < MOST_ERRORS * errors.std(axis=0, ddof=1) / np.sqrt(30)).all()


@pytest.mark.parametrize("readings", [3, 12])
def test_perturbed_readings_move_the_mean_by_the_kalman_gain(readings):
    rng = np.random.default_rng(1)
    ensemble, misses = rng.normal(size=(6, 4)), rng.normal(size=(6, readings))
    expected = analyses.square_root(ensemble, misses).mean(axis=0)
    np.testing.assert_allclose(analyses.perturbed(ensemble, misses, rng).mean(axis=0), expected, atol=1e-12)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 1000), st.sampled_from([2, 5, 30]), st.sampled_from([1e-3, 1.0, 50.0]), st.floats(0.3, 9)
)
def test_the_local_filter_equals_one_decomposition_a_variable(seed, members, sd, radius):
    rng = np.random.default_rng(seed)
    initial, read = rng.normal(size=(members, 4, 5)), rng.choice(20, 12)
    y = np.where(rng.random(12) < 0.2, np.nan, rng.normal(size=12))
    run = cr.assimilate(
        still, y, initial, observe=read, sd=sd, method="letkf", radius=radius, period=[None, 5]
    )
    flat, seen = initial.reshape(members, 20), read[y == y]
    for at in range(20):
        around = np.abs(at % 5 - seen % 5)
        taper = gaspari_cohn(np.hypot(at // 5 - seen // 5, np.minimum(around, 5 - around)) / radius)
        scale, anomalies = np.sqrt(taper / (members - 1)) / sd, flat - flat.mean(axis=0)
        left, singular, right = np.linalg.svd(anomalies[:, seen] * scale, full_matrices=False)
        shift = left @ (
            singular / (1 + singular**2) * (right @ ((y[y == y] - flat.mean(axis=0)[seen]) * scale))
        )
        transform = np.eye(members) + left * (1 / np.sqrt(1 + singular**2) - 1) @ left.T + shift
        expected = flat[:, at].mean() + transform @ anomalies[:, at]
        np.testing.assert_allclose(run.ensemble.reshape(members, 20)[:, at], expected, atol=1e-7)


def test_the_taper_has_the_published_values():
    np.testing.assert_allclose(
        gaspari_cohn(np.arange(6) / 2), [1, 263 / 384, 5 / 24, 19 / 1152, 0, 0], atol=1e-15
    )


def test_a_few_members_track_chaos_only_with_localisation_and_a_lost_filter_says_so():
    truth, y, initial = twin(150, 10)
    run = cr.assimilate(lorenz_96, y, initial, sd=1, inflation=1.04, radius=5, period=40)
    assert run.ok and np.sqrt(np.mean((run.means() - truth)[50:] ** 2)) < 0.35
    with pytest.warns(cr.ConvergenceWarning, match="LOST TRACK by step"):
        lost = cr.assimilate(lorenz_96, y, initial, sd=1)
    assert not lost.ok and lost.lost[-1] and str(lost).startswith("LOST TRACK")


def test_one_outlier_is_not_a_loss_of_track():
    y = np.random.default_rng(1).normal(size=300)
    y[100] = 12
    assert cr.assimilate(still, y, cr.Normal(0, sd=1), sd=1, seed=1).ok


@pytest.mark.parametrize("options", [{"members": 40}, {"members": 12, "radius": 5, "period": 40}])
def test_a_parameter_is_learned_with_the_state(options):
    _, y, initial = twin(200, options["members"])
    priors = {"forcing": cr.Gamma(20, rate=3)}
    run = cr.assimilate(lorenz_96, y, initial, sd=1, inflation=1.04, parameters=priors, seed=1, **options)
    assert run.ok and abs(run.means("forcing")[-1] - 8) < 3 * run.sds("forcing")[-1] < 1.5


def test_a_linear_parameter_has_its_exact_posterior_and_a_bounded_one_stays_inside():
    rng = np.random.default_rng(1)
    initial, drifts, y = rng.normal(size=(9, 1)), rng.normal(size=9), np.array([1.0, 2.5, 2.0])
    run = cr.assimilate(lambda x, drift: x + drift, y, initial, sd=1, parameters={"drift": drifts})
    prior, design = np.column_stack([initial, drifts]), np.column_stack([np.ones(3), [1, 2, 3]])
    cov = np.linalg.inv(np.linalg.inv(np.cov(prior.T)) + design.T @ design)
    mean = prior.mean(axis=0) + cov @ design.T @ (y - design @ prior.mean(axis=0))
    assert (run.means("drift")[-1], run.sds("drift")[-1] ** 2) == pytest.approx((mean[1], cov[1, 1]))
    run = cr.assimilate(lambda x, p: x + p, y * 3, initial, sd=1, parameters={"p": cr.Beta(2, 2)}, seed=1)
    assert run.parameters["p"].mean() > 0.5 and run.parameters["p"].max() < 1


def test_particles_take_any_likelihood():
    def poisson(counts, rates):
        return cr.Poisson(rates).logpdf(counts)

    options = {"method": "particle", "log_likelihood": poisson, "members": 20_000, "resample_below": 0}
    run = cr.assimilate(still, [3, np.nan, 5], cr.Gamma(2, rate=1), seed=1, **options)
    assert abs(run.mean - 10 / 3) < MOST_ERRORS * np.sqrt(10 / 9 / run.effective_members[-1])


def shaken(ensemble, rng, dt, pull):
    return ensemble * (1 - dt * pull) + np.sqrt(dt) * rng.normal(size=ensemble.shape)


@pytest.mark.parametrize(
    "options",
    [
        {"cov": NOISE, "rotate": True, "inflation": 1.01, "observe": sparse.eye_array(2), "keep": slice(1)},
        {"method": "perturbed", "var": [1, 2], "process_sd": 0.1, "observe": np.sin},
        {"method": "letkf", "sd": 1, "radius": 1, "observe": [1, 0], "period": [None]},
        {"method": "particle", "sd": 0.5, "members": 50},
    ],
)
def test_batches_single_rows_and_files_give_the_same_numbers(options, tmp_path):
    times, path = [1.0, 1.5, 1.5, 3.0, 3.1], tmp_path / "run.h5"
    start = {
        "initial": START,
        "parameters": {"pull": cr.Beta(2, 8)},
        "start": 0,
        "dt": 1,
        "seed": 1,
        **options,
    }
    whole = cr.assimilate(shaken, READINGS, times=times, **start)
    run = first = cr.assimilate(shaken, **start)
    for reading, time in zip(READINGS[:2], times, strict=False):
        run = run.update(reading, time)
    run.save(path)
    functions = {name: value for name, value in options.items() if callable(value)}
    resumed = cr.assimilate(shaken, iter(READINGS[2:]), times=times[2:], resume=path, **functions)
    for read in (lambda x: x.ensemble, lambda x: x.means(), lambda x: x.sds("pull"), lambda x: x.misfits):
        np.testing.assert_array_equal(read(resumed), read(whole))
    assert first.steps == 0 and resumed.times.tolist() == times


def test_faulty_files_are_refused(tmp_path):
    path = tmp_path / "run.h5"
    cr.assimilate(turning, READINGS, START, sd=1, observe=np.sin, seed=1).save(path)
    with pytest.raises(cr.ModelError, match="Pass observe= again"):
        cr.assimilate(turning, resume=path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(cr.DataError, match="damaged"):
        cr.assimilate(turning, resume=path)

    def from_the_future(temporary):
        with h5py.File(temporary, "w") as file:
            file.attrs.update(kind="credent assimilation", version=2)

    write_atomically(path, from_the_future)
    with pytest.raises(cr.DataError, match="newer Credent"):
        cr.assimilate(turning, resume=path)


def test_a_saved_index_outside_its_matrix_is_not_followed(tmp_path):
    from scipy.sparse import eye_array

    def edit(file):
        file["sparse/indices"][0] = 10**9

    cr.assimilate(still, initial=np.eye(3), observe=eye_array(3), sd=1).save(tmp_path / "run.h5")
    rewritten(tmp_path / "run.h5", edit)
    with pytest.raises(cr.DataError, match="run.h5 cannot be read .*must be < 3"):
        cr.assimilate(still, [1.0, 1.0, 1.0], resume=tmp_path / "run.h5")


def spoiled(ensemble):
    ensemble[3, 1] = np.nan
    return ensemble


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (spoiled, "step returned nan for member 3 at position 1"),
        (lambda x: x.T, r"step returned shape \(2, 40\), where \(40, 2\) was expected"),
        (lambda x: None, "step returned None"),
        (lambda x: 1 / 0, "step raised ZeroDivisionError"),
        (lambda x: x * 1e200, "overflow"),
    ],
)
def test_a_failing_simulator_is_named_and_the_run_so_far_can_go_on(fault, message):
    failures = [fault]

    def step(ensemble, t, rng):
        ensemble += rng.normal(size=ensemble.shape)
        return failures.pop()(ensemble) if t == 3 and failures else ensemble

    with pytest.raises(cr.CredentError, match=rf"At step 3 \(time 4\): .*{message}") as caught:
        cr.assimilate(step, READINGS, START, sd=1, seed=1)
    expected = cr.assimilate(step, READINGS, START, sd=1, seed=1)
    np.testing.assert_array_equal(caught.value.so_far.update(READINGS[3:]).means(), expected.means())


@pytest.mark.parametrize(
    ("batch", "step", "message"),
    [
        ({"observations": [[0, 0], [0, 0]], "times": [6, 4]}, 6, "in order, but 4 follows 6"),
        ({"observations": [[0, 0], [0, 0]], "times": [6, 9]}, 6, r"step\(ensemble, dt\)"),
        ({"observations": [[0, 0], [0, 0, 0]]}, 6, r"shape \(3,\)"),
        ({"observations": [[0, 0], [0, "x"]]}, 6, "real numbers"),
        ({"observations": [0, np.inf]}, 5, "Reading 1 is infinite"),
        ({"observations": [0, 0], "times": [6, 7]}, 5, "2 times for 1 rows"),
        ({"observations": [0, 0], "cov": [[1, 2], [2, 1]]}, 5, "not positive definite"),
        ({"observations": [0, 0], "cov": [[1, 0], [0.5, 1]]}, 5, "not symmetric"),
        ({"observations": [0, 0], "sd": -1}, 5, "sd= must be positive"),
        ({"observations": [0], "observe": [2]}, 5, "positions run from 0 to 1"),
        ({"observations": [0, 0], "inflaton": 1.1}, 5, "Did you mean 'inflation'"),
        ({"observations": [0, 0], "bandwidth": 2}, 5, 'for method="particle"'),
    ],
)
def test_bad_input_names_its_step_and_keeps_the_run(batch, step, message):
    run = cr.assimilate(turning, READINGS, START, sd=1, seed=1)
    with pytest.raises(cr.CredentError, match=f"At step {step}.*{message}") as caught:
        run.update(**batch)
    assert (run.steps, caught.value.so_far.steps) == (5, step)


def test_a_stream_that_fails_keeps_the_run():
    def feed():
        yield from READINGS
        raise ConnectionError

    with pytest.raises(ConnectionError) as caught:
        cr.assimilate(turning, feed(), START, sd=1, seed=1)
    assert caught.value.so_far.steps == 5


def test_a_forecast_widens_and_a_plot_shows_the_means():
    run = cr.assimilate(still, READINGS, START, sd=1, process_sd=1, members=500, seed=1)
    ahead = run.forecast(3)
    assert ahead.times.tolist() == [6, 7, 8] and (np.diff([run.sd, *ahead.sds()], axis=0) > 0).all()
    np.testing.assert_array_equal(run.plot().axes[1].lines[0].get_ydata(), run.means()[:, 1])
    pyplot.close("all")


@pytest.mark.parametrize(
    "options", [{}, {"method": "perturbed"}, {"method": "particle"}, {"radius": 2, "period": 10_000}]
)
def test_memory_is_a_few_ensembles(options):
    initial = np.random.default_rng(1).normal(size=(10, 10_000))
    cr.assimilate(still, np.zeros(9), initial[:, :9], sd=1, **options)
    tracemalloc.start()
    cr.assimilate(still, np.zeros(10_000), initial, sd=1, seed=1, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 15 * initial.nbytes


def test_a_simulator_that_misreads_its_arguments_is_told_their_shapes():
    with pytest.raises(cr.FitError, match=r"whole ensemble.*\(40, 3\)"):
        cr.assimilate(lambda x: np.eye(3) @ x, np.zeros((2, 3)), cr.Normal(np.zeros(3), sd=1), sd=1)
    prior = cr.Normal(0, sd=1)
    with pytest.raises(cr.ShapeError, match=r"\(40,\), and 'a' with shape \(40, 1\)"):
        cr.assimilate(lambda x, a: x + a, [1.0, 2.0], prior, sd=1, parameters={"a": prior})


def test_a_parameter_is_not_lined_up_with_the_rows_of_a_grid():
    def run(step):
        grids, rates = np.ones((3, 3, 2)), {"a": [1.0, 2.0, 3.0]}
        return cr.assimilate(step, initial=grids, sd=1, parameters=rates).forecast(1).ensemble

    for slip in (lambda x, a: a * x, lambda x, a: x + np.exp(-a / 2) * x, lambda x, a: np.add(x, a, out=x)):
        with pytest.raises(cr.ShapeError, match=r"grid's rows.*a\[:, None\]"):
            run(slip)
    for step in (lambda x, a: (2 * a / 2)[:, None] * x, lambda x, a: (x.T * a[:, 0]).T):
        assert (run(step).T == [1, 2, 3]).all()
