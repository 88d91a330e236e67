import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_maxent


@pytest.fixture(autouse=True)
def _names_in_docstrings(doctest_namespace):
    public = {name: getattr(pymc_maxent, name) for name in pymc_maxent.__all__}
    doctest_namespace.update(public, np=np, pd=pd, pm=pm)
