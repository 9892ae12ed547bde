"""Stan programs, written by hand for speed. Each function gives a program's text after the data block."""

from typing import NamedTuple

from . import (
    GLOBAL_SCALE,
    HIDDEN_UNITS,
    JITTER,
    LOG_KINETICS,
    SLAB_SCALE,
    TOPICS,
    WORDS_CHECKED,
    centred_kinetics,
)


class Effects(NamedTuple):
    """A vector of normal effects, as a line for each of three blocks."""

    declared: str
    defined: str
    prior: str


def effects(name, mean, sd, size, centred):
    """Non-centred by hand: with Stan's offset and multiplier, `loop` can stall in warm-up."""
    return Effects(
        f"vector[{size}] {name}_raw;",
        f"vector[{size}] {name} = {'' if centred else f'{mean} + {sd} .* '}{name}_raw;",
        f"{name}_raw ~ {f'normal({mean}, {sd})' if centred else 'std_normal()'};",
    )


def from_one(*names):
    """A block in which `codes_1` counts from 1 what `codes` counts from 0."""
    each = "array[size(@)] int @_1; for (n in 1:size(@)) @_1[n] = @[n] + 1;"
    return f"transformed data {{ {' '.join(each.replace('@', name) for name in names)} }}"


def weibull(form):
    return """
    parameters { real a; vector[cols(X)] b; real<lower=0> k; }
    model {
      a ~ normal(6, 3);
      b ~ std_normal();
      k ~ gamma(2, 1);
      vector[rows(X)] log_exposure = k * (log_time - a - X * b);
      target += sum(ended) * log(k) + dot_product(ended, log_exposure) - sum(exp(log_exposure));
    }"""


def frailty(form):
    u = effects("u", "0", "tau", "max(patient_1)", form == "centred")
    return f"""
    {from_one("patient")}
    parameters {{
      real a;
      vector[cols(X)] b;
      real<lower=0> k, tau;
      {u.declared}
    }}
    transformed parameters {{ {u.defined} }}
    model {{
      a ~ normal(0, 10);
      b ~ normal(0, 2);
      k ~ gamma(2, 1);
      tau ~ std_normal();
      {u.prior}
      vector[rows(X)] log_exposure = k * log_time + a + X * b + u[patient_1];
      target += sum(ended) * log(k) + dot_product(ended, log_exposure) - sum(exp(log_exposure));
    }}"""


def ordinal(form):
    u = effects("u", "0", "tau", "max(judge_1)", form == "centred")
    return f"""
    {from_one("judge", "y")}
    parameters {{
      ordered[4] cutpoints;
      vector[cols(X)] b;
      real<lower=0> tau;
      {u.declared}
    }}
    transformed parameters {{ {u.defined} }}
    model {{
      cutpoints ~ normal(0, 5);
      b ~ normal(0, 2.5);
      tau ~ std_normal();
      {u.prior}
      y_1 ~ ordered_logistic(X * b + u[judge_1], cutpoints);
    }}"""


def measurement_error(form):
    return """
    parameters { real<offset=170> mu; real<lower=0> tau, error; real bias, a, b; vector[people] above; }
    transformed parameters { vector[people] height = 170 + above; }
    model {
      mu ~ normal(170, 20);
      tau ~ normal(0, 20);
      bias ~ normal(0, 5);
      error ~ normal(0, 5);
      a ~ normal(0, 2.5);
      b ~ std_normal();
      height ~ normal(mu, tau);
      measured ~ normal(height, error);
      reported ~ normal(height + bias, error);
      y ~ bernoulli_logit(a + b * above);
    }"""


def capture(form):
    boldness = effects("boldness", "mu", "tau", "candidates", form == "centred")
    return f"""
    transformed data {{ int caught = rows(y); }}
    parameters {{
      real<lower=0, upper=1> omega;
      real mu;
      real<lower=0> tau;
      {boldness.declared}
    }}
    transformed parameters {{ {boldness.defined} }}
    model {{
      mu ~ normal(0, 1.5);
      tau ~ std_normal();
      {boldness.prior}
      vector[candidates] log_unseen = -days * log1p_exp(boldness);
      target += caught * log(omega) + dot_product(y, boldness[1:caught]) + sum(log_unseen[1:caught]);
      target += sum(log(1 - omega + omega * exp(log_unseen[caught + 1:candidates])));
    }}"""


def jolly_seber(form):
    return """
    parameters { vector<lower=0, upper=1>[rows(lost)] survival; real<lower=0, upper=1> detection; }
    model {
      vector[rows(misses)] cell = survived * log(survival) + misses * log1m(detection) + log(detection);
      target += dot_product(recaught, cell) + dot_product(lost, log1m(cohort * exp(cell)));
    }"""


def shrunk_regression(form, scale, likelihood, extra=""):
    """A horseshoe program whose coefficients have the sds `scale`."""
    b = effects("b", "0", scale, "cols(X)", form == "centred")
    return f"""
    parameters {{ real a; real<lower=0> tau; vector<lower=0>[cols(X)] local; {b.declared} {extra} }}
    transformed parameters {{ {b.defined} }}
    model {{
      tau ~ cauchy(0, {GLOBAL_SCALE});
      local ~ cauchy(0, 1);
      {b.prior}
      {likelihood}
    }}"""


def horseshoe(form):
    likelihood = "a ~ std_normal(); sigma ~ std_normal(); y ~ normal_id_glm(X, a, b, sigma);"
    return shrunk_regression(form, "(tau * local)", likelihood, "real<lower=0> sigma;")


def horseshoe_logistic(form):
    scale = f"inv_sqrt({SLAB_SCALE**-2} + inv_square(tau * local))"
    program = shrunk_regression(form, scale, "a ~ normal(0, 2.5); y ~ bernoulli_logit_glm(X, a, b);")
    return program + "generated quantities { real log_tau = log(tau); }"


def volatility(form):
    return """
    parameters { real mu; real<lower=-1, upper=1> phi; real<lower=0> sigma; vector[days] shock; }
    transformed parameters {
      vector[days] h;
      {
        vector[days] unit;
        unit[1] = shock[1] / sqrt(1 - square(phi));
        for (t in 2:days) unit[t] = shock[t] + phi * unit[t - 1];
        h = mu + sigma * unit;
      }
    }
    model {
      mu ~ normal(0, 2);
      sigma ~ std_normal();
      shock ~ std_normal();
      target += -0.5 * (sum(h) + dot_product(square(y), exp(-h)));
    }"""


def topics(form):
    return f"""
    transformed data {{ int D = rows(counts), V = cols(counts); }}
    parameters {{ array[D] simplex[{TOPICS}] shares; array[{TOPICS}] simplex[V] words; }}
    transformed parameters {{
      matrix[D, {TOPICS}] theta;
      matrix[{TOPICS}, V] phi;
      for (d in 1:D) theta[d] = shares[d]';
      for (k in 1:{TOPICS}) phi[k] = words[k]';
    }}
    model {{ target += sum(counts .* log(theta * phi)) - 0.5 * sum(log(phi)); }}
    generated quantities {{ matrix[D, {WORDS_CHECKED}] chance = theta * phi[:, 1:{WORDS_CHECKED}]; }}"""


def car(form):
    return f"""
    {from_one("left", "right")}
    parameters {{ real a; real<lower=0, upper=1> rho; real<lower=0> tau; vector[size(y)] log_rate; }}
    transformed parameters {{ vector[size(y)] u = log_rate - a; }}
    model {{
      a ~ normal(0, 5);
      tau ~ normal(0, 2);
      real squares = dot_product(degree, square(u)) - 2 * rho * dot_product(u[left_1], u[right_1]);
      target += 0.5 * sum(log1m(rho * eigenvalues)) - size(y) * log(tau) - 0.5 * squares / square(tau);
      y ~ poisson_log(log_rate);
    }}"""


def latent_gp(form):
    return f"""
    transformed data {{ int N = size(y); }}
    parameters {{ real a, b; real<lower=0> length, tau; vector[N] z; }}
    transformed parameters {{
      vector[N] f;
      {{
        matrix[N, N] s = distance * (sqrt(3) / length);
        f = cholesky_decompose(add_diag(square(tau) * (1 + s) .* exp(-s), {JITTER})) * z;
      }}
    }}
    model {{
      a ~ normal(3, 2);
      b ~ normal(0, 2);
      length ~ lognormal(1, 0.5);
      tau ~ normal(0, 0.5);
      z ~ std_normal();
      y ~ poisson_log(a + b * magnitude + f);
    }}"""


def network(form):
    def output(at):
        return " + ".join(
            ["a", *(f"v[{j}] * tanh(w[{j}] * {at} + c[{j}])" for j in range(1, HIDDEN_UNITS + 1))]
        )

    return f"""
    parameters {{ vector[{HIDDEN_UNITS}] w, c, v; real a; real<lower=0> sigma; }}
    model {{
      w ~ normal(0, 2);
      c ~ normal(0, 2);
      v ~ std_normal();
      a ~ std_normal();
      sigma ~ std_normal();
      y ~ normal({output("x")}, sigma);
    }}
    generated quantities {{ vector[rows(grid)] curve = {output("grid")}; }}"""


def loop(form):
    skill = effects("skill", "mu", "tau", "size(y)", form == "centred")
    return f"""
    parameters {{
      real mu;
      real<lower=0> tau;
      {skill.declared}
    }}
    transformed parameters {{ {skill.defined} }}
    model {{
      mu ~ normal(-1, 1);
      tau ~ std_normal();
      {skill.prior}
      target += dot_product(to_vector(y), skill) - dot_product(to_vector(at_bats), log1p_exp(skill));
    }}"""


def zero_inflated(form):
    return """
    parameters { real a, zero_a; vector[cols(X)] b, zero_b; }
    model {
      a ~ normal(0, 2);
      zero_a ~ normal(0, 2);
      b ~ std_normal();
      zero_b ~ std_normal();
      vector[rows(X)] log_rate = a + X * b;
      target += dot_product(y, log_rate) - sum(exp(log_rate)) - sum(log1p_exp(zero_a + X * zero_b));
      vector[rows(X_zero)] odds = exp(zero_a + X_zero * zero_b);
      target += sum(log((odds + exp(-exp(a + X_zero * b))) ./ (1 + odds)));
    }"""


def robust(form):
    return """
    parameters { real a; vector[cols(X)] b; real<lower=0> sigma, df; }
    model {
      a ~ normal(0, 5);
      b ~ std_normal();
      sigma ~ std_normal();
      df ~ gamma(2, 0.1);
      y ~ student_t(df, a + X * b, sigma);
    }"""


def kinetics(form):
    declared = defined = priors = ""
    for i, (name, centred) in enumerate(centred_kinetics(form).items(), start=1):
        shift = effects(f"shift_{name}", f"shift[{i}]", f"tau[{i}]", "max(subject_1)", centred)
        declared += shift.declared
        defined += f"{shift.defined} vector[max(subject_1)] {name} = exp(usual[{i}] + shift_{name});"
        priors += shift.prior
    return f"""
    {from_one("subject")}
    parameters {{ vector[3] shift; vector<lower=0>[3] tau; real<lower=0> sigma; {declared} }}
    transformed parameters {{
      vector[3] usual = {list(LOG_KINETICS)}';
      vector[3] mu = usual + shift;
      {defined}
    }}
    model {{
      shift ~ normal(0, 0.5);
      tau ~ normal(0, 0.5);
      sigma ~ std_normal();
      {priors}
      vector[rows(volume)] gain = absorption ./ (volume .* (absorption - elimination));
      vector[rows(y)] shape = exp(-elimination[subject_1] .* time) - exp(-absorption[subject_1] .* time);
      y ~ normal(dose .* gain[subject_1] .* shape, sigma);
    }}"""


def factors(form):
    return """
    transformed data { int K = rows(member); }
    parameters { cholesky_factor_corr[3] L; vector[K] a; vector<lower=0>[K] loading, sigma; }
    model {
      L ~ lkj_corr_cholesky(2);
      a ~ std_normal();
      loading ~ std_normal();
      sigma ~ std_normal();
      matrix[K, 3] paths = diag_pre_multiply(loading, member * L);
      matrix[K, K] C = cholesky_decompose(add_diag(paths * paths', square(sigma)));
      matrix[K, K + 1] whitened = mdivide_left_tri_low(C, append_col(root, sqrt(pupils) * (average - a)));
      target += -pupils * sum(log(diagonal(C))) - 0.5 * sum(square(whitened));
    }
    generated quantities {
      matrix[3, 3] R = L * L';
      vector[3] correlation = [R[2, 1], R[3, 1], R[3, 2]]';
    }"""


def choice(form):
    return """
    transformed data { int N = rows(X) %/% 3; }
    parameters { vector[3] a, by_income; vector[2] b; }
    model {
      a ~ normal(0, 5);
      by_income ~ std_normal();
      b ~ normal(0, 5);
      vector[8] weights = append_row(append_row(a, by_income), b);
      vector[3 * N] odds = exp(X * weights);
      target += dot_product(chosen, weights);
      target += -sum(log1p(odds[1:N] + odds[N + 1:2 * N] + odds[2 * N + 1:3 * N]));
    }"""


def spline(form):
    return """
    parameters { real<lower=0> tau; vector[2] line; vector[cols(wiggles)] z; }
    transformed parameters { vector[cols(basis)] w = lines * line + tau * (wiggles * z); }
    model {
      tau ~ normal(0, 0.5);
      z ~ std_normal();
      y ~ poisson_log_glm(basis, 0, w);
    }"""
