"""A large design, as the user holds it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_sparsevb import columns


@pytest.mark.parametrize("dtype", [np.int8, np.float32, bool, float])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_lazy_columns_act_like_an_array(dtype, layout):
    rng = np.random.default_rng(0)
    first, second = (100 * rng.random((130, 1500))).astype(dtype), rng.normal(size=(2, 1500))
    picks, vectors = rng.permutation(132)[:100], rng.normal(size=(3, 1500))
    lazy, dense = columns.Columns((layout(first), second), picks), np.vstack([first, second])[picks]
    assert_allclose(lazy[:], dense)
    assert_allclose(lazy[7], dense[7])
    assert_allclose(picks @ lazy, picks @ dense)
    assert_allclose(columns.inner_products(vectors, lazy), vectors @ dense.T)
    assert_allclose(columns.squared_norms(lazy, vectors[0]), dense**2 @ vectors[0])
