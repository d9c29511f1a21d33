import numpy as np
import pytest
from scipy.interpolate import BSpline

from streamreg.design.design import spline_basis
from streamreg.formula import Spline


@pytest.mark.parametrize("knots", [(), (1.0,), (0.5, 2.0, 2.0, 3.5)])
@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5])
def test_equals_scipy_inside_and_outside_the_bounds(degree, knots):
    x = np.linspace(-1, 5, 25)
    padded = np.r_[[0.0] * (degree + 1), knots, [4.0] * (degree + 1)]
    expected = BSpline.design_matrix(x, padded, degree, extrapolate=True).toarray().T
    basis = spline_basis(Spline(degree, None, knots, 0.0, 4.0, include_intercept=True), x)
    np.testing.assert_allclose(basis, expected, rtol=1e-12, atol=1e-14)


def test_equals_r():
    # splines::bs(c(-1, 1.5, 4, 6), knots = 1, Boundary.knots = c(0, 4)), column by column
    expected = [
        [-8.0625, 0.3255208333333, 0, -0.1666666666667],
        [1.125, 0.4774305555556, 0, 1.555555555556],
        [-0.0625, 0.1924189814815, 0, -5.018518518519],
        [0, 0.00462962962963, 1, 4.62962962963],
    ]
    basis = spline_basis(Spline(3, None, (1.0,), 0.0, 4.0), np.array([-1, 1.5, 4, 6]))
    assert basis.flags.c_contiguous
    np.testing.assert_allclose(basis, expected, atol=1e-11)


def test_knots_on_the_bounds_still_give_a_partition_of_one():
    basis = spline_basis(Spline(2, None, (0.0, 1.0, 4.0), 0.0, 4.0, True), np.arange(-1.0, 6))
    np.testing.assert_allclose(basis.sum(axis=0), 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("degree", [0, 3])
def test_missing_stays_missing_and_infinite_stays_infinite(degree):
    spline = Spline(degree, None, (1.0,), 0.0, 4.0)
    basis = spline_basis(spline, np.array([np.nan, -np.inf]))
    assert np.isnan(basis[:, 0]).all() and np.isinf(basis[:, 1]).all()
    assert spline_basis(spline, np.empty(0)).shape == (spline.size, 0)
