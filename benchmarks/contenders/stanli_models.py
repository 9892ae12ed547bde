"""Stan programs, run by stanli with fast maths. Each function gives a program's text after the data block."""

from time import perf_counter

import stanli

from posteriors import POSTERIORS

from . import CHAINS, Fit

STAN_METRICS = {"diagonal": "diag_e", "dense": "dense_e"}


def prepare(model, data, job):
    declarations = " ".join(declare(name, value) for name, value in data.items())
    code = f"data {{ {declarations} }} {model(job.form)}"
    compiled = stanli.Model(stan_code=code, data=data, fast_math=True)

    def sample(seed):
        start = perf_counter()
        fit = compiled.sample(
            chains=CHAINS,
            samples=job.draws,
            seed=seed,
            metric=STAN_METRICS[job.metric],
            delta=job.target_accept,
            refresh=0,
        )
        seconds = perf_counter() - start
        draws = {name: fit.draws(name) for name in POSTERIORS[job.posterior].variables}
        return Fit(draws, seconds, int(fit.divergences.sum()))

    return sample


def declare(name, value):
    if value.dtype.kind == "i":
        return f"array[{len(value)}] int {name};"
    return f"{'vector' if value.ndim == 1 else 'matrix'}{list(value.shape)} {name};"


def group_effect(name, mean, sd, size, centred):
    """The declaration of a vector of normal effects. Stan's offset and multiplier do the non-centring."""
    return f"vector{'' if centred else f'<offset={mean}, multiplier={sd}>'}[{size}] {name};"


def kidiq(form):
    return """
    parameters { vector[2] beta; real<lower=0> sigma; }
    model {
      sigma ~ cauchy(0, 2.5);
      y ~ normal(beta[1] + beta[2] * mom_iq, sigma);
    }"""


def earnings(form):
    return """
    parameters { vector[cols(X)] beta; real<lower=0> sigma; }
    model { y ~ normal_id_glm(X, 0, beta, sigma); }"""


def sblrc(form):
    return """
    parameters { vector[cols(X)] beta; real<lower=0> sigma; }
    model {
      beta ~ normal(0, 10);
      sigma ~ normal(0, 10);
      y ~ normal_id_glm(X, 0, beta, sigma);
    }"""


def diamonds(form):
    return """
    parameters { vector[cols(X)] b; real Intercept; real<lower=0> sigma; }
    model {
      b ~ std_normal();
      Intercept ~ student_t(3, 8, 10);
      sigma ~ student_t(3, 0, 10);
      y ~ normal_id_glm(X, Intercept, b, sigma);
    }"""


def autoregression(form):
    return """
    parameters { real alpha; vector[cols(X)] beta; real<lower=0> sigma; }
    model {
      alpha ~ normal(0, 10);
      beta ~ normal(0, 10);
      sigma ~ cauchy(0, 2.5);
      y ~ normal_id_glm(X, alpha, beta, sigma);
    }"""


def wells(form):
    return """
    parameters { vector[cols(X)] beta; }
    model { y ~ bernoulli_logit_glm(X, 0, beta); }"""


def logistic(form):
    return """
    parameters { vector[cols(X)] beta; }
    model {
      beta ~ normal(0, 2.5);
      y ~ bernoulli_logit_glm(X, 0, beta);
    }"""


def radon(form):
    return f"""
    transformed data {{
      int J = max(county) + 1;
      array[size(county)] int j;
      for (n in 1:size(county)) j[n] = county[n] + 1;
    }}
    parameters {{
      real mu_alpha, mu_beta;
      real<lower=0> sigma_alpha, sigma_beta, sigma_y;
      {group_effect("alpha", "mu_alpha", "sigma_alpha", "J", form != "non-centred")}
      {group_effect("beta", "mu_beta", "sigma_beta", "J", form == "centred")}
    }}
    model {{
      mu_alpha ~ normal(0, 10);
      mu_beta ~ normal(0, 10);
      sigma_alpha ~ std_normal();
      sigma_beta ~ std_normal();
      sigma_y ~ std_normal();
      alpha ~ normal(mu_alpha, sigma_alpha);
      beta ~ normal(mu_beta, sigma_beta);
      y ~ normal(alpha[j] + beta[j] .* floor_measure, sigma_y);
    }}"""


def eight_schools(form):
    return f"""
    parameters {{
      real mu;
      real<lower=0> tau;
      {group_effect("theta", "mu", "tau", "rows(y)", form == "centred")}
    }}
    model {{
      mu ~ normal(0, 5);
      tau ~ cauchy(0, 5);
      theta ~ normal(mu, tau);
      y ~ normal(theta, sigma);
    }}"""
