"""Random MDPs in which the agent meets the whole world.

`random` starts in state 0, and a row of its prior has only a few likely next states. So a short episode stays in a
small part of a large world, whatever its size.
"""

import dataclasses

import jax.numpy as jnp

import vsrl_jax as vj
from vsrl_jax.core.components import replace
from vsrl_jax.envs.drawn import RandomMDP

ACTIONS = 2
HORIZON = 5


@vj.component
class SparseRandom(RandomMDP):
    """`random` with sparse rows at any size. The prior is the same, and the agents' beliefs can then be sparse too."""

    def _blank_spec(self, bounds):
        return replace(super()._blank_spec(bounds), widest_row=0)


@vj.component
class AnyStart:
    """`random` under the prior `beta`, with each episode starting in a state that is drawn uniformly."""

    states: int

    @property
    def _random(self):
        kind = SparseRandom if self.states >= 100 else RandomMDP
        return kind(self.states, ACTIONS, HORIZON, "beta")

    @property
    def _initial(self):
        return jnp.full(self.states, 1 / self.states)

    @property
    def spec(self):
        return dataclasses.replace(self._random.spec, initial=self._initial)

    def sample(self, key):
        return replace(self._random.sample(key), initial=self._initial)
