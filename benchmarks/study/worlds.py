"""Random MDPs in which the agent meets the whole world.

`random` starts in state 0, and a row of its prior has only a few likely next states. So a short episode stays in a
small part of a large world, whatever its size.
"""

import dataclasses

import jax.numpy as jnp

import vsrl_jax as vj
from vsrl_jax.core.components import replace

ACTIONS = 2
HORIZON = 5


@vj.component
class AnyStart:
    """`random` under the prior `beta`, with each episode starting in a state that is drawn uniformly."""

    states: int

    @property
    def _random(self):
        return vj.make_env(f"random:states={self.states},actions={ACTIONS},horizon={HORIZON},prior=beta")

    @property
    def _initial(self):
        return jnp.full(self.states, 1 / self.states)

    @property
    def spec(self):
        return dataclasses.replace(self._random.spec, initial=self._initial)

    def sample(self, key):
        return replace(self._random.sample(key), initial=self._initial)
