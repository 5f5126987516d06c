"""Problems on which an agent that sizes its exploration from its budget can stop exploring too soon.

Each function gives an environment, a prior and a number of episodes.
"""

import numpy as np

import vsrl_jax as vj

COINS = {"reward_range": (0, 1), "noise": vj.BernoulliNoise()}


def _arms(means, **options):
    return vj.TabularMDP(np.ones((1, len(means), 1)), [means], 0, 1, **options)


def _among_other_states(states):
    """Five arms in state 0. With one stage no move matters, so the agent may as well know them."""
    rewards = np.zeros((states, 5))
    rewards[0] = np.linspace(0.3, 0.7, 5)
    moves = np.repeat(np.eye(states)[:, None], 5, 1)
    return vj.TabularMDP(moves, rewards, 0, 1, **COINS).sparse()


def long_log():
    """20,000 logged pulls of the worse of two arms, and none of the better."""
    env = _arms([0.6, 0.8], **COINS)
    log = {"action": np.zeros(20_000, int), "reward": np.tile([1.0, 1, 1, 0, 0], 4000)}
    return env, vj.warm_start("beta", env, log), 600


def unreachable_states():
    """Five arms, and 59 states that cannot be reached."""
    return _among_other_states(60), "beta:known_successors=true", 1000


def known_beside_noisy():
    """An arm that is known to pay 0.5, and a noisy one that pays 0.6."""
    prior = vj.GaussianPrior(mean=0.5, variance=np.array([0, 0.25]), noise_variance=0.25)
    return _arms([0.5, 0.6], noise=vj.GaussianNoise(0.5)), prior, 2000


def wild_bystander():
    """Two close and quiet arms, beside one that is very noisy and surely the worst."""
    deviations = np.array([0.05, 0.05, 10])
    prior = vj.GaussianPrior(mean=np.array([0, 0, -100.0]), variance=deviations**2, noise_variance=deviations**2)
    return _arms([0, 0.05, -100], noise=vj.GaussianNoise(deviations[None])), prior, 1000


def hopeless_arms():
    """Three arms that may be best, and 297 that the prior puts ten deviations lower."""
    means = np.r_[0, 0.3, 0.6, np.full(297, -10)]
    return _arms(means, noise=vj.GaussianNoise(1.0)), vj.GaussianPrior(mean=np.minimum(means, 0)), 1000


def log_of_other_states():
    """Five arms, and a log of 59 states where the agent never goes."""
    env = _among_other_states(60)
    states = np.repeat(np.arange(1, 60), 100)
    log = {"state": states, "action": 0 * states, "reward": 0.0 * states, "next_state": states}
    return env, vj.warm_start("beta:known_successors=true", env, log), 1000


def one_choice_then_anywhere():
    """The first step has the only choice that matters. The second is from any of 40 other states."""
    moves = np.zeros((41, 3, 41))
    moves[..., 1:] = 1 / 40
    rewards = np.full((41, 3), 0.5)
    rewards[0] = [0.4, 0.5, 0.7]
    return vj.TabularMDP(moves, rewards, 0, 2, **COINS), "beta:known_transitions=true", 300


def doubt_behind_a_door():
    """A log has taken both doors 10,000 times. Behind the second, it never tried the best action."""
    moves = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    env = vj.TabularMDP(moves, [[0, 0], [0.6, 0.6], [0.2, 0.8]], 0, 2, **COINS)
    states, actions = np.repeat([[0, 0, 1, 1, 2], [0, 1, 0, 1, 0]], 10_000, 1)
    wins = np.arange(len(states)) % 5 < np.repeat([0, 0, 3, 3, 1], 10_000)
    log = {"state": states, "action": actions, "reward": 1.0 * wins, "next_state": moves[states, actions].argmax(1)}
    return env, vj.warm_start("beta", env, log), 600
