"""Race Credent against NumPyro on one GPU, or check Credent's results there against its CPU's.

    python benchmarks/gpu.py race --rows 1000000,10000000
    python benchmarks/gpu.py agree --rows 1000000

It needs CuPy, and for the race JAX with CUDA, in the environment that runs it.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import product
from time import perf_counter
from timeit import repeat

import numpy as np

import credent as cr
from credent.compiler.gpu.exchange import Exchange
from credent.compiler.program import Program, value_and_gradient
from credent.planning.sites import sites_of
from credent.planning.target import target_of
from credent.results.convergence import convergence, monte_carlo_errors

CHAINS, DRAWS, COLUMNS, GROUPS = 4, 1000, 25, 1000
NUMPYRO_STRETCH = 50
NUMPYRO_CHAINS = {"vectorized": CHAINS, "sequential": CHAINS, "single": 1}
# With this many rows, NumPyro's usual shrinkage of the mass matrix can outweigh the posterior's variances.
NUMPYRO_METRICS = {
    "diagonal": {},
    "unshrunk": {"regularize_mass_matrix": False},
    "dense": {"dense_mass": [("beta",)]},
}
# Ways to write X @ beta, where XT is a transposed copy of X.
PRODUCTS = {
    "X @ b": lambda X, beta: X @ beta,
    "b @ XT": lambda XT, beta: beta @ XT,
    "sum(X * b)": lambda X, beta: (X * beta).sum(axis=1),
    "sum(XT * b)": lambda XT, beta: (XT * beta[:, None]).sum(axis=0),
    "columns of XT": lambda XT, beta: sum(XT[at] * beta[at] for at in range(COLUMNS)),
}


def make_data(name, rows):
    rng = np.random.default_rng(1)
    data = {"X": rng.standard_normal((rows, COLUMNS))}
    logit = data["X"] @ rng.normal(scale=0.3, size=COLUMNS)
    if name == "hierarchical":
        data["group"] = rng.integers(GROUPS, size=rows)
        logit += rng.normal(0.5, 0.7, size=GROUPS)[data["group"]]
    return data, (rng.logistic(size=rows) < logit).astype(int)


@cr.model
def logistic(m, X):
    m.beta = cr.Normal(0, sd=2.5, shape=X.shape[1])
    m.y = cr.Bernoulli(logit=X @ m.beta)


@cr.model
def hierarchical(m, X, group):
    m.beta = cr.Normal(0, sd=2.5, shape=X.shape[1])
    m.mu = cr.Normal(0, sd=2.5)
    m.tau = cr.HalfNormal(sd=1)
    m.a = cr.Normal(m.mu, sd=m.tau, over=group)
    m.y = cr.Bernoulli(logit=m.a[group] + X @ m.beta)


MODELS = {"logistic": logistic, "hierarchical": hierarchical}


def side_by_side(draws):
    return np.concatenate(
        [np.reshape(draws[name], (*np.shape(draws[name])[:2], -1)) for name in sorted(draws)], axis=2
    )


def run_credent(name, rows, device="gpu", draws=DRAWS):
    data, y = make_data(name, rows)
    post = (
        MODELS[name](data)
        .given(y=y)
        .fit(seed=1, draws=draws, chains=CHAINS, device=device, repair=device == "gpu")
    )
    return side_by_side({key: post[key] for key in post if key != "y"}), post.timings["sample"]


def numpyro_model(form, y, X, group=None):
    """Centred, which suits groups this large."""
    import jax
    import numpyro
    import numpyro.distributions as dist

    logit = PRODUCTS[form["product"]](X, numpyro.sample("beta", dist.Normal(0, 2.5).expand([COLUMNS])))
    if group is not None:
        mu, tau = numpyro.sample("mu", dist.Normal(0, 2.5)), numpyro.sample("tau", dist.HalfNormal(1))
        a = numpyro.sample("a", dist.Normal(mu, tau).expand([GROUPS]))
        logit += a.at[group].get(indices_are_sorted=form["rows"] == "sorted", mode="promise_in_bounds")
    if form["likelihood"] == "Bernoulli":
        numpyro.sample("y", dist.Bernoulli(logits=logit, validate_args=False), obs=y)
    else:
        numpyro.factor("y", (y * logit - jax.nn.softplus(logit)).sum())


def numpyro_arrays(form, arrays):
    if form["rows"] == "sorted":
        order = arrays["group"].argsort()
        arrays = {key: column[order] for key, column in arrays.items()}
    return arrays | {"X": arrays["X"].T if "XT" in form["product"] else arrays["X"]}


def gradient_seconds(form, arrays, width):
    """The time of one gradient for `width` chains at once."""
    import jax
    from numpyro.infer.util import potential_energy

    def energy(point, arrays):
        return potential_energy(partial(numpyro_model, form), (), arrays, point)

    shapes = {"beta": (COLUMNS,)} | ({"mu": (), "tau": (), "a": (GROUPS,)} if "group" in arrays else {})
    gradient = jax.value_and_grad(energy)
    if width > 1:
        gradient = jax.vmap(gradient, (0, None))
        shapes = {key: (width, *shape) for key, shape in shapes.items()}
    point = jax.device_put({key: np.full(shape, 0.1) for key, shape in shapes.items()})
    call = partial(jax.jit(gradient), point, numpyro_arrays(form, arrays))
    seconds = min(repeat(lambda: jax.block_until_ready([call() for _ in range(5)]), number=1, repeat=4)) / 5
    print(f"{width} at once, {', '.join(form.values())}: {1e3 * seconds:.3f} ms a gradient", file=sys.stderr)
    return seconds


def quickest_form(arrays, width):
    """Try each choice in turn, keeping the best of those before it."""
    choices = {
        "rows": ["as given", "sorted"] if "group" in arrays else ["as given"],
        "product": list(PRODUCTS),
        "likelihood": ["Bernoulli", "softplus"],
    }
    best = {key: options[0] for key, options in choices.items()}
    least = gradient_seconds(best, arrays, width)
    for key, options in choices.items():
        for form in [best | {key: option} for option in options[1:]]:
            if (seconds := gradient_seconds(form, arrays, width)) < least:
                best, least = form, seconds
    return best


def sample_numpyro(form, arrays, method, metric, warm_up=1000, warm_up_depth=10):
    """The draws, and the seconds of warm-up and of sampling.

    This drives the NUTS kernel as `MCMC.run` does, so that compilation can be kept off the clock.
    """
    import jax
    from numpyro.infer import NUTS

    keys = jax.random.split(jax.random.PRNGKey(1), NUMPYRO_CHAINS[method])
    kernel = NUTS(partial(numpyro_model, form), max_tree_depth=(warm_up_depth, 10), **NUMPYRO_METRICS[metric])

    def advance(state, arrays):
        def step(state, _):
            state = kernel.sample(state, (), arrays)
            return state, state.z

        return jax.lax.scan(step, state, length=NUMPYRO_STRETCH)

    start = jax.jit(lambda key, arrays: kernel.init(key, warm_up, None, (), arrays))
    states = jax.block_until_ready(
        [start(key, arrays) for key in ([keys] if method == "vectorized" else keys)]
    )
    compiled = jax.jit(advance).lower(states[0], arrays).compile()
    chains, seconds = [], np.zeros(2)
    for state in states:
        kept = []
        for done in range(0, warm_up + DRAWS, NUMPYRO_STRETCH):
            is_sampling, began = done >= warm_up, perf_counter()
            state, draws = jax.block_until_ready(compiled(state, arrays))
            seconds[int(is_sampling)] += perf_counter() - began
            if is_sampling:
                kept.append(jax.device_get(draws))
        chains.append({key: np.concatenate([part[key] for part in kept]) for key in kept[0]})
    draws = {
        key: chains[0][key].swapaxes(0, 1) if method == "vectorized" else np.stack([c[key] for c in chains])
        for key in chains[0]
    }
    if "tau" in draws:
        draws["tau"] = np.exp(draws["tau"])
    return side_by_side(draws), seconds


def race_numpyro(name, rows, settings, our_draws, our_rate):
    """Print a row for each setting. Arranging and uploading the data are not timed."""
    import jax
    import numpyro

    numpyro.enable_x64()
    data, y = make_data(name, rows)
    data |= {"group": data["group"].astype(np.int32)} if "group" in data else {}
    arrays, forms = jax.device_put({"y": y.astype(np.int8), **data}), {}
    for setting in settings:
        method, metric, *numbers = setting.split(":")
        width = CHAINS if method == "vectorized" else 1
        form = forms[width] = forms.get(width) or quickest_form(arrays, width)
        draws, seconds = sample_numpyro(
            form, numpyro_arrays(form, arrays), method, metric, *map(int, numbers)
        )
        ess, total = convergence(draws).ess_bulk.min(), seconds.sum()
        print_row(
            name,
            f"{rows:,}",
            ", ".join(["NumPyro", setting, *form.values()]),
            f"{total:.2f} ({seconds[0]:.2f} warm-up)",
            f"{ess:,.0f}",
            f"{ess / total:,.1f}",
            f"{our_rate * total / ess:.1f}",
            f"{largest_disagreement(our_draws, draws):.1f}",
        )


def gradient_gap(name, rows):
    """The largest relative difference between the card's and the CPU's log density and gradient."""
    data, y = make_data(name, rows)
    target = target_of(sites_of(MODELS[name](data).given(y=y)._statement), recentre=True)
    inputs, exchange = list(target.columns), Exchange(1, np.zeros(1, np.int64))
    arguments = (
        inputs,
        value_and_gradient([term for _, term in target.terms], inputs),
        list(target.centring.settings),
    )
    programs = Program(*arguments), Program(*arguments, offload=exchange)
    point = np.random.default_rng(2).normal(scale=0.3, size=target.size)
    with exchange:
        on_cpu, on_gpu = (program.run(program.new_workspace(), point) for program in programs)
    return (np.abs(on_gpu - on_cpu) / np.maximum(np.abs(on_cpu), np.median(np.abs(on_cpu)))).max()


def in_a_new_process(function, *arguments):
    """So that no library still holds the card's memory when the next one runs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def largest_disagreement(first, second):
    """The largest gap between means or standard deviations, in combined Monte Carlo standard errors."""
    errors = np.hypot(monte_carlo_errors(first), monte_carlo_errors(second))
    gaps = [statistic(first, axis=(0, 1)) - statistic(second, axis=(0, 1)) for statistic in (np.mean, np.std)]
    return np.abs(gaps / errors).max()


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def race(cases, settings):
    print_heading("Model", "Rows", "Contender", "Seconds", "Least ESS", "Rate", "Ratio", "Largest gap, MCSE")
    for rows, name in cases:
        draws, seconds = in_a_new_process(run_credent, name, rows)
        ess = convergence(draws).ess_bulk.min()
        print_row(
            name, f"{rows:,}", "Credent", f"{seconds:.2f}", f"{ess:,.0f}", f"{ess / seconds:,.1f}", "", ""
        )
        if settings:
            in_a_new_process(race_numpyro, name, rows, settings, draws, ess / seconds)


def agree(cases, cpu_draws):
    """Nothing here is timed, so the cases run side by side."""

    def compare(rows, name):
        gradients, draws = f"{in_a_new_process(gradient_gap, name, rows):.0e}", ""
        if cpu_draws:
            on_gpu, _ = in_a_new_process(run_credent, name, rows)
            on_cpu, _ = in_a_new_process(run_credent, name, rows, "cpu", cpu_draws)
            draws = f"{largest_disagreement(on_gpu, on_cpu):.1f} over {2 * on_gpu.shape[2]:,}"
        print_row(name, f"{rows:,}", gradients, draws)

    print_heading("Model", "Rows", "Density and gradient, relative gap", "Means and sds, largest gap in MCSE")
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(compare, *case) for case in cases]:
            future.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["race", "agree"])
    parser.add_argument("--rows", default="1000000,10000000")
    parser.add_argument("--models", default="logistic,hierarchical")
    parser.add_argument(
        "--numpyro",
        default="vectorized:unshrunk:500:5",
        help="a list of METHOD:METRIC[:WARM_UP[:DEEPEST_TREE_IN_WARM_UP]]\n"
        f"methods: {', '.join(NUMPYRO_CHAINS)}; metrics: {', '.join(NUMPYRO_METRICS)}\n"
        f"warm-up is a multiple of {NUMPYRO_STRETCH}",
    )
    parser.add_argument("--cpu-draws", type=int, default=250, help="0 compares gradients only")
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    cases = list(product(map(int, options.rows.split(",")), options.models.split(",")))
    if options.job == "race":
        race(cases, [setting for setting in options.numpyro.split(",") if setting])
    else:
        agree(cases, options.cpu_draws)


if __name__ == "__main__":
    main()
