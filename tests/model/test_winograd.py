"""Winograd's matrices, against the definition of a correlation."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.signal import correlate

from brisknet.model.winograd import Winograd

SCHEMES = [Winograd.of(outputs, taps) for outputs in range(1, 9) for taps in range(2, 8)]


def matrices(scheme, dtype):
    exact = scheme.from_products, scheme.of_filters, scheme.of_inputs
    return [np.array(each, dtype) for each in exact]


def outputs_of(scheme, patches, transformed, dtype=float):
    outputs, _, inputs = matrices(scheme, dtype)
    return outputs @ (transformed * (inputs @ patches @ inputs.T)) @ outputs.T


@pytest.mark.parametrize("scheme", [*SCHEMES, Winograd(2, 3, ("7/3", "-11", "1/9"))], ids=str)
def test_each_output_is_exactly_its_inputs_times_the_taps(scheme):
    """The method is bilinear, so what it does to each tap and each input says everything."""
    outputs, filters, inputs = matrices(scheme, object)
    assert scheme.is_sound()
    assert len(filters) == len(inputs) == scheme.outputs + scheme.taps - 1
    assert {type(each) for matrix in (outputs, filters, inputs) for each in matrix.flat} == {
        Fraction
    }
    for tap in range(scheme.taps):
        shift = np.eye(scheme.outputs, scheme.side, tap, int)
        assert ((outputs * filters[:, tap]) @ inputs).tolist() == shift.tolist()


@pytest.mark.parametrize("sizes", [(2, 3), (4, 3), (2, 5), (3, 4), (4, 2), (6, 3)], ids=str)
def test_transformed_filters_correlate_in_two_dimensions(sizes):
    scheme, random = Winograd.of(*sizes), np.random.default_rng(0)
    patch = random.standard_normal((scheme.side, scheme.side))
    filters = random.standard_normal((scheme.taps, scheme.taps, 2, 3))
    transformed = scheme.transformed(filters)
    for pair in np.ndindex(2, 3):
        expected = correlate(patch, filters[:, :, *pair], "valid", "direct")
        actual = outputs_of(scheme, patch, transformed[:, :, *pair])
        np.testing.assert_allclose(actual, expected, atol=1e-11)


@pytest.mark.parametrize("sizes", [(4, 3), (2, 5)], ids=str)
def test_the_chosen_points_lose_less_in_float32_than_the_usual_ones(sizes):
    def error(scheme):
        random = np.random.default_rng(0)
        patches = random.uniform(-1, 1, (2000, 6, 6)).astype(np.float32)
        filters = random.uniform(-1, 1, (scheme.taps, scheme.taps, 2000, 1))
        transformed = scheme.transformed(filters)[..., 0].transpose(2, 0, 1)
        rounded = outputs_of(scheme, patches, transformed.astype(np.float32), np.float32)
        return np.abs(rounded - outputs_of(scheme, patches, transformed)).mean()

    assert error(Winograd.of(*sizes)) < 0.8 * error(Winograd(*sizes, ("0", "1", "-1", "2", "-2")))


def test_influence_is_how_far_a_weight_moves_the_outputs():
    scheme, patches = Winograd.of(4, 3), np.random.default_rng(0).standard_normal((4000, 6, 6))
    nudges = np.eye(36).reshape(36, 6, 6)
    measured = [np.sqrt(np.mean(outputs_of(scheme, patches, each) ** 2)) for each in nudges]
    np.testing.assert_allclose(scheme.influence().ravel(), measured, rtol=0.05)


@pytest.mark.parametrize(
    "points", [("0", "1"), ("0", "1", "-1", "2"), ("0", "1/2", "2/4"), ("0", "1", "1", "-1")]
)
def test_points_that_repeat_or_are_miscounted_are_not_sound(points):
    assert not Winograd(2, 3, points).is_sound()
