"""How fast did life expectancy rise in South America, and how much did countries differ?

credent fit examples/life_expectancy.py examples/life_expectancy.csv --observe life_expectancy
"""

import credent as cr


@cr.model
def rising_life_expectancy(m, country, year):
    # Each country has its own level: life expectancy in 1980, in years.
    m.level_mean = cr.Normal(65, sd=15)
    m.level_sd = cr.HalfNormal(sd=10)
    m.level = cr.Normal(m.level_mean, sd=m.level_sd, over=country)

    # And its own gain, in years of life per decade.
    m.gain_mean = cr.Normal(0, sd=5)
    m.gain_sd = cr.HalfNormal(sd=2)
    m.gain = cr.Normal(m.gain_mean, sd=m.gain_sd, over=country)

    decades = (year - 1980) / 10
    m.sigma = cr.HalfNormal(sd=5)
    m.life_expectancy = cr.Normal(m.level[country] + m.gain[country] * decades, sd=m.sigma)
