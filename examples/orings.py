"""Elicit a joint prior for a logistic regression from two statements about outcomes.

The data are the 23 shuttle flights before Challenger: the launch temperature in °F, and whether a
primary O-ring was damaged (Presidential Commission on the Space Shuttle Challenger Accident, 1986).
"""

import arviz as az
import numpy as np
import pymc as pm

import pymc_maxent as pme
from pymc_maxent import E

TEMPERATURE = np.array(
    [53, 57, 58, 63, 66, 67, 67, 67, 68, 69, 70, 70, 70, 70, 72, 73, 75, 75, 76, 76, 78, 79, 81]
)
DAMAGED = np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0])


def main():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 2.5), pm.Normal("b", 0, 2.5)

        def log_odds(temperature):
            return a + b * (temperature - 70) / 10

        pm.Bernoulli("damaged", logit_p=log_odds(TEMPERATURE), observed=DAMAGED)

    constraints = [
        E(pm.math.sigmoid(log_odds(55)), name="risk at 55 F") == 0.6,
        E(pm.math.sigmoid(log_odds(75)), name="risk at 75 F") == 0.15,
    ]
    update = pme.ConstraintUpdate(model, constraints, on="prior", tol=0.002, random_seed=1)
    print(update.solution, end="\n\n")

    idata = update.sample(chains=4, random_seed=1, progressbar=False)
    idata.update(update.sample_prior_predictive(2000, random_seed=1))
    print(update.check(idata), end="\n\n")
    print(az.summary(idata))


if __name__ == "__main__":
    main()
