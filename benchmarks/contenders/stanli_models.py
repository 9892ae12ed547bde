"""Stan programs, run by stanli with fast maths. Each function gives a program's text after the data block."""

from time import perf_counter

import stanli

from posteriors import ELECTION_GROUPS
from suites import EVERY_POSTERIOR

from . import CHAINS, EFFECT_ERROR, NEAR_MODE, ODE_STEPS, ODE_TOLERANCE, RATE_MEANS, RATE_SDS, Fit

STAN_METRICS = {"diagonal": "diag_e", "dense": "dense_e"}
FUNCTIONS = {
    "lotka_volterra": """
    functions {
      vector rate(real t, vector z, vector theta) {
        return [(theta[1] - theta[2] * z[2]) * z[1], (theta[4] * z[1] - theta[3]) * z[2]]';
      }
    }"""
}


def prepare(model, data, job):
    declarations = " ".join(declare(name, value) for name, value in data.items())
    code = f"{FUNCTIONS.get(job.posterior, '')} data {{ {declarations} }} {model(job.form)}"
    compiled = stanli.Model(stan_code=code, data=data, fast_math=True)
    inits = compiled.unconstrain(NEAR_MODE) if model is lotka_volterra else None

    def sample(seed):
        start = perf_counter()
        fit = compiled.sample(
            chains=CHAINS,
            samples=job.draws,
            seed=seed,
            metric=STAN_METRICS[job.metric],
            delta=job.target_accept,
            refresh=0,
            inits=inits,
        )
        seconds = perf_counter() - start
        draws = {name: fit.draws(name) for name in EVERY_POSTERIOR[job.posterior].variables}
        return Fit(draws, seconds, int(fit.divergences.sum()))

    return sample


def declare(name, value):
    if value.dtype.kind == "i":
        return f"array{list(value.shape)} int {name};" if value.ndim else f"int {name};"
    if not value.ndim:
        return f"real {name};"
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


def mixture(form):
    return """
    parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
    model {
      mu ~ normal(0, 2);
      sigma ~ normal(0, 2);
      theta ~ beta(5, 5);
      vector[N] first = log(theta / sigma[1]) - 0.5 * square((y - mu[1]) / sigma[1]);
      vector[N] second = log((1 - theta) / sigma[2]) - 0.5 * square((y - mu[2]) / sigma[2]);
      target += sum(first) + sum(log1p_exp(second - first));
    }"""


def hidden_markov(form):
    """The loop is `forward_step`. stanli does not have Stan's `hmm_marginal`."""
    return """
    parameters { vector<lower=0, upper=1>[2] to_second; positive_ordered[2] mu; }
    model {
      vector[N] first = -0.5 * square(y - mu[1]);
      vector[N] ratio = exp(-0.5 * square(y - mu[2]) - first);
      vector[N] chance;
      real gap = to_second[2] - to_second[1];
      chance[1] = 0.5;
      for (t in 2:N) {
        real weight = chance[t - 1] * ratio[t - 1];
        chance[t] = to_second[1] + gap * weight / (1 - chance[t - 1] + weight);
      }
      mu ~ normal([3, 10]', 1);
      target += sum(first) + sum(log(1 - chance + chance .* ratio));
    }
    generated quantities { matrix[2, 2] theta = append_col(1 - to_second, to_second); }"""


def local_level(form):
    if form == "centred":
        return """
        parameters { real<lower=0> sigma_level, sigma_y; vector[N] level; }
        model {
          sigma_level ~ std_normal();
          sigma_y ~ std_normal();
          level[1] ~ normal(0, 10);
          level[2:N] ~ normal(level[1:N - 1], sigma_level);
          y ~ normal(level, sigma_y);
        }"""
    return """
    parameters { real<lower=0> sigma_level, sigma_y; real start; vector[N - 1] moves; }
    transformed parameters { vector[N] level = cumulative_sum(append_row(start, sigma_level * moves)); }
    model {
      sigma_level ~ std_normal();
      sigma_y ~ std_normal();
      start ~ normal(0, 10);
      moves ~ std_normal();
      y ~ normal(level, sigma_y);
    }"""


def election(form):
    def each(text):
        return " ".join(text.replace("@", group) for group in ELECTION_GROUPS)

    scale = f"inv_sqrt(1 + square(sigma_@ / {EFFECT_ERROR}))" if form == "partial" else "1"
    return f"""
    transformed data {{
      row_vector[cols(X) - 1] average_row = rep_row_vector(1.0 / rows(X), rows(X)) * X[:, 2:];
      {each("array[rows(X)] int j_@; for (n in 1:rows(X)) j_@[n] = @[n] + 1;")}
    }}
    parameters {{
      vector[cols(X)] free;
      {each("real<lower=0, upper=100> sigma_@; vector[max(j_@)] raw_@;")}
    }}
    transformed parameters {{
      {each(f"real scale_@ = {scale};")}
      {each("vector[max(j_@)] b_@ = sigma_@ * (scale_@ * raw_@ + (1 - scale_@) * mean(raw_@));")}
      vector[cols(X)] beta = free;
      beta[1] -= average_row * free[2:] {each("+ mean(b_@)")};
    }}
    model {{
      beta ~ normal(0, 100);
      {each("target += (rows(b_@) - 1) * log(scale_@) - 0.5 * dot_self(b_@) / square(sigma_@);")}
      vector[rows(X)] eta = X * beta {each("+ b_@[j_@]")};
      // Quicker than binomial_logit and its GLM.
      target += dot_product(to_vector(y), eta) - dot_product(to_vector(trials), log1p_exp(eta));
    }}"""


def item_response(form):
    return f"""
    parameters {{
      real<lower=0> sigma_theta, sigma_a, sigma_b;
      real mu_b;
      {group_effect("theta", "0", "sigma_theta", "people", form == "centred")}
      {group_effect("log_a", "0", "sigma_a", "items", form == "centred")}
      {group_effect("b", "mu_b", "sigma_b", "items", form != "non-centred")}
    }}
    transformed parameters {{ vector[items] a = exp(log_a); }}
    model {{
      sigma_theta ~ cauchy(0, 2);
      sigma_a ~ cauchy(0, 2);
      sigma_b ~ cauchy(0, 2);
      mu_b ~ normal(0, 5);
      theta ~ normal(0, sigma_theta);
      log_a ~ normal(0, sigma_a);
      b ~ normal(mu_b, sigma_b);
      for (i in 1:items) y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
    }}"""


def garch(form):
    return """
    parameters { real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1, share; }
    transformed parameters { real beta1 = (1 - alpha1) * share; }
    model {
      vector[rows(y)] squares = square(y - mu);
      vector[rows(y)] push = alpha0 + alpha1 * squares;
      vector[rows(y)] v;
      v[1] = first_variance;
      for (t in 2:rows(y)) v[t] = push[t - 1] + beta1 * v[t - 1];
      target += log1m(alpha1) - 0.5 * (sum(log(v)) + sum(squares ./ v));
    }"""


def gaussian_process(form):
    return """
    parameters { real<lower=0> rho, alpha, sigma; }
    model {
      rho ~ gamma(25, 4);
      alpha ~ normal(0, 2);
      sigma ~ std_normal();
      y ~ multi_normal_cholesky(
        rep_vector(0, rows(y)),
        cholesky_decompose(add_diag(gp_exp_quad_cov(to_array_1d(x), alpha, rho), sigma))
      );
    }"""


def lotka_volterra(form):
    return f"""
    transformed data {{
      int N = rows(times);
      array[N] real ts = to_array_1d(times);
      vector[N + 1] log_prey = log(col(y, 1)), log_predators = log(col(y, 2));
    }}
    parameters {{ vector<lower=0>[4] theta; vector<lower=0>[2] z_init, sigma; }}
    model {{
      array[N] vector[2] z =
        ode_rk45_tol(rate, z_init, 0, ts, {ODE_TOLERANCE}, {ODE_TOLERANCE}, {ODE_STEPS}, theta);
      theta ~ normal({RATE_MEANS.tolist()}', {RATE_SDS.tolist()}');
      z_init ~ lognormal(log(10), 1);
      sigma ~ lognormal(-1, 1);
      log_prey ~ normal(log(append_row(z_init[1], to_vector(z[:, 1]))), sigma[1]);
      log_predators ~ normal(log(append_row(z_init[2], to_vector(z[:, 2]))), sigma[2]);
    }}"""
