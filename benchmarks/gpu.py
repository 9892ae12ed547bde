"""Race Credent against NumPyro on one GPU, and check Credent's draws there against its CPU's.

    python benchmarks/gpu.py --rows 1000000,10000000

It needs CuPy, and JAX with CUDA, in the environment that runs it.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

import numpy as np

import credent as cr
from credent.compiler.gpu.exchange import Exchange
from credent.compiler.program import Program, value_and_gradient
from credent.planning.sites import sites_of
from credent.planning.target import target_of
from credent.results.convergence import convergence, monte_carlo_errors

CHAINS, COLUMNS, GROUPS = 4, 25, 1000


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


def run_credent(name, rows, device, draws):
    data, y = make_data(name, rows)
    post = (
        MODELS[name](data)
        .given(y=y)
        .fit(seed=1, draws=draws, chains=CHAINS, device=device, repair=device == "gpu")
    )
    return side_by_side({key: post[key] for key in post if key != "y"}), post.timings["sample"]


def run_numpyro(name, rows, chain_method, draws):
    """Centred, which suits groups this large. The whole run is compiled ahead, so compilation is not timed."""
    import jax
    import numpyro
    import numpyro.distributions as dist

    numpyro.enable_x64()
    data, y = make_data(name, rows)
    if "group" in data:
        # Sorted rows make its gather and scatter-add quicker.
        order = np.argsort(data["group"], kind="stable")
        data, y = {key: column[order] for key, column in data.items()}, y[order]

    def model(y, X, group=None):
        logit = X @ numpyro.sample("beta", dist.Normal(0, 2.5).expand([COLUMNS]))
        if group is not None:
            mu, tau = numpyro.sample("mu", dist.Normal(0, 2.5)), numpyro.sample("tau", dist.HalfNormal(1))
            logit += (
                numpyro.sample("a", dist.Normal(mu, tau).expand([GROUPS]))
                .at[group]
                .get(indices_are_sorted=True)
            )
        numpyro.sample("y", dist.Bernoulli(logits=logit, validate_args=False), obs=y)

    def sample(key, arrays):
        chains = CHAINS if chain_method == "vectorized" else 1
        mcmc = numpyro.infer.MCMC(
            numpyro.infer.NUTS(model),
            num_warmup=1000,
            num_samples=draws,
            num_chains=chains,
            chain_method=chain_method,
            progress_bar=False,
        )
        mcmc.run(key, **arrays)
        return mcmc.get_samples(group_by_chain=True)

    arguments = (jax.random.PRNGKey(1), jax.device_put({"y": y, **data}))
    compiled = jax.jit(sample).lower(*arguments).compile()
    start = perf_counter()
    result = jax.block_until_ready(compiled(*arguments))
    return side_by_side(result), perf_counter() - start


def gradient_gap(name, rows):
    """The largest difference between the card's and the CPU's log density and gradient, relative to their size."""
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="1000000,10000000")
    parser.add_argument("--models", default="logistic,hierarchical")
    parser.add_argument(
        "--numpyro", default="vectorized,sequential", help="sequential times one chain, and rates scale"
    )
    parser.add_argument(
        "--cpu-draws", type=int, default=250, help="for the comparison with the CPU; 0 skips it"
    )
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    print("| Model | Rows | Contender | Seconds | Least ESS | Rate | Credent's ratio | Largest gap, MCSE |")
    print("|---|---|---|---|---|---|---|---|")
    for rows in map(int, options.rows.split(",")):
        for name in options.models.split(","):
            runs = {"Credent, GPU": (run_credent, "gpu", 1000)}
            runs |= {
                f"NumPyro, {method}": (run_numpyro, method, 1000)
                for method in options.numpyro.split(",")
                if method
            }
            runs |= {"Credent, CPU": (run_credent, "cpu", options.cpu_draws)} if options.cpu_draws else {}
            ours = None
            for label, (function, how, count) in runs.items():
                draws, seconds = in_a_new_process(function, name, rows, how, count)
                ess = convergence(draws).ess_bulk.min()
                ours = ours or (draws, ess / seconds)
                cells = f"{seconds:.2f} | {ess:,.0f} | {ess / seconds:,.1f} | {ours[1] * seconds / ess:.1f}"
                print(
                    f"| {name} | {rows:,} | {label} | {cells} | {largest_disagreement(ours[0], draws):.1f} |",
                    flush=True,
                )
            gap = in_a_new_process(gradient_gap, name, rows)
            print(
                f"| {name} | {rows:,} | Density and gradient within {gap:.0e} of the CPU's | | | | | |",
                flush=True,
            )


if __name__ == "__main__":
    main()
