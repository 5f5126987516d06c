"""The floors under Bayesian regret, against enumeration and closed forms."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import vsrl_jax as vj
from vsrl_jax.theory import optimal_regret, regret_floor
from vsrl_jax.theory.floors import best_split


@functools.cache
def best_reward(arms, steps):
    """The most reward to come, in exact fractions. Each arm is its Beta posterior's two shapes."""

    def pulled(arm, other):
        (wins, losses), chance = arm, Fraction(arm[0], sum(arm))
        won, lost = (best_reward((after, other), steps - 1) for after in ((wins + 1, losses), (wins, losses + 1)))
        return chance * (1 + won) + (1 - chance) * lost

    return max(pulled(*arms), pulled(*arms[::-1])) if steps else 0


@pytest.mark.parametrize("steps", [1, 2, 3, 9])
def test_the_optimum_is_that_of_a_recursion(steps):
    assert optimal_regret(steps) == pytest.approx(2 / 3 * steps - best_reward(((1, 1), (1, 1)), steps), abs=1e-12)


def test_the_optimum_for_60_steps_is_the_published_one():
    # The expected successes that the README of Peter Jacko's Julia package BinaryBandit gives.
    assert optimal_regret(60) == pytest.approx(2 / 3 * 60 - 38.562343246635564, abs=1e-10)


@pytest.mark.slow
def test_the_optimum_for_200_steps_is_that_of_one_table_for_each_step():
    """A table is indexed by the first arm's wins and losses, and the second's wins. Its losses are the other pulls."""
    steps = 200
    later = np.zeros((steps + 1,) * 3)
    for step in reversed(range(steps)):
        wins, losses, other_wins = np.ogrid[: step + 1, : step + 1, : step + 1]
        first = (wins + 1) / (wins + losses + 2)
        second = (other_wins + 1) / (np.maximum(step - wins - losses, other_wins) + 2)
        pull_first = first * (1 + later[1:, :-1, :-1]) + (1 - first) * later[:-1, 1:, :-1]
        pull_second = second * (1 + later[:-1, :-1, 1:]) + (1 - second) * later[:-1, :-1, :-1]
        later = np.maximum(pull_first, pull_second)
    assert optimal_regret(steps) == pytest.approx(2 / 3 * steps - later.item(), abs=1e-10)


def test_the_best_split_is_the_best_of_all():
    earnings = np.pad(np.random.default_rng(0).normal(size=(3, 5, 20)).cumsum(1), ((0, 0), (1, 0), (0, 0)))
    splits = [split for split in itertools.product(range(6), repeat=3) if sum(split) == 5]
    expected = np.max([earnings[range(3), split].sum(0) for split in splits], 0)
    np.testing.assert_allclose(functools.reduce(best_split, earnings)[-1], expected)


def test_the_floor_on_bernoulli_arms_is_that_of_every_sequence_of_rewards():
    steps, relaxed = 5, 0.0
    for sequences in itertools.product(itertools.product((0, 1), repeat=steps), repeat=2):
        chance = math.prod(1 / ((steps + 1) * math.comb(steps, sum(rewards))) for rewards in sequences)
        first, second = ([(1 + sum(rewards[:n])) / (2 + n) for n in range(steps)] for rewards in sequences)
        relaxed += chance * max(sum(first[:n]) + sum(second[: steps - n]) for n in range(steps + 1))
    floor = regret_floor(2, steps, samples=40_000)
    assert abs(floor.value - (2 / 3 * steps - relaxed)) < 4 * floor.error < 0.02
    assert floor.value < optimal_regret(steps)


def test_the_floor_on_two_gaussian_arms_for_two_steps():
    # Only a second pull earns anything: the most of 0 and two N(0, 1/2) posterior means.
    relaxed = math.sqrt(0.5) * (1 / math.sqrt(2 * math.pi) + 1 / (2 * math.sqrt(math.pi)))
    floor = regret_floor(2, 2, "gaussian", samples=20_000)
    assert abs(floor.value - (2 / math.sqrt(math.pi) - relaxed)) < 4 * floor.error < 0.05


@pytest.mark.parametrize("means", ["uniform", "gaussian"])
def test_one_arm_has_no_regret(means):
    floor = regret_floor(1, 50, means, samples=2000)
    assert abs(floor.value) < 4 * floor.error


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optimal_regret(501), "at most 500"),
        (lambda: regret_floor(10_000, 10_000), "use fewer samples"),
        (lambda: regret_floor(2, 10, "bernoulli"), "kind of means"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(vj.InputError, match=message):
        call()
