"""Totals of a budget that share a verdict."""

import itertools

import pytest

from pginterlock.policy.thresholds import Thresholds


@pytest.mark.parametrize("numbers", [(), (0,), (5,), (5, 6), (3, 12)])
def test_totals_that_are_alike_compare_alike_with_every_number(numbers):
    thresholds = Thresholds([frozenset(numbers)])

    def compared(total):
        return [(total > number) - (total < number) for number in numbers]

    for rows in (1, 3):
        for total in range(rows, 20):
            alike = [other for other in range(rows, 20) if other in thresholds.alike(total, rows)]
            for other, fewer in itertools.product(alike, range(rows + 1)):
                assert compared(other - fewer) == compared(total)
    assert 10**9 in thresholds.alike(20, 3)


def test_no_totals_are_alike_where_a_rule_computes_with_them():
    assert not Thresholds([None]).alike(5, 1)
