"""From a conditioned model to the density that is sampled, by rewrites that keep the posterior."""
