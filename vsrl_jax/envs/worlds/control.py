"""Two control tasks of bsuite (Osband et al. 2020). The actions push left, do nothing, and push right."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vsrl_jax.core.components import component
from vsrl_jax.core.errors import check_count, check_number
from vsrl_jax.envs.worlds.protocols import SameForEverySeed, WorldSpec
from vsrl_jax.sampling.bits import sample_uniform

_LEFT_WALL = -1.2
_RIGHT_WALL = 0.6
_GOAL = 0.5
_TOP_SPEED = 0.07
_ENGINE = 0.001
_SLOPE = 0.0025

_CART_MASS = 1.0
_POLE_MASS = 0.1
_HALF_POLE = 0.5
_FORCE = 10.0
_GRAVITY = 9.8
_TRACK = 3.0
_SLOW_SPIN = 1.0
_TICK = 0.01
_SECONDS = 10.0
_LAST_STEP = 1001  # bsuite adds up its ticks until they pass ten seconds, and a thousand fall just short


class Car(NamedTuple):
    """The state of `mountain_car`."""

    position: Array
    velocity: Array
    steps: Array


@component
class MountainCar(SameForEverySeed):
    """Mountain car (bsuite): a weak car must rock its way up a hill, and each step costs 1. It has no table.

    It observes its position, its velocity, and the share of the horizon that has passed.

    Attributes:
        horizon: The step at which an episode is done, wherever the car is.
    """

    horizon: int = 1000

    def __post_init__(self) -> None:
        check_count("horizon", self.horizon)

    @property
    def spec(self) -> WorldSpec:
        return WorldSpec((3,), 3, self.horizon)

    def _observe(self, car: Car) -> Array:
        return jnp.stack([car.position, car.velocity, car.steps / self.horizon])

    def reset(self, key: Array) -> tuple[Car, Array]:
        car = Car(-0.6 + 0.2 * sample_uniform(key), jnp.zeros(()), jnp.zeros((), jnp.int32))
        return car, self._observe(car)

    def step(self, key: Array, state: Car, action: Array) -> tuple[Car, Array, float, Array]:
        acceleration = _ENGINE * (action - 1) - _SLOPE * jnp.cos(3 * state.position)
        velocity = jnp.clip(state.velocity + acceleration, -_TOP_SPEED, _TOP_SPEED)
        position = jnp.clip(state.position + velocity, _LEFT_WALL, _RIGHT_WALL)
        velocity = jnp.where(position <= _LEFT_WALL, jnp.maximum(velocity, 0), velocity)
        car = Car(position, velocity, state.steps + 1)
        return car, self._observe(car), -1.0, (position >= _GOAL) | (car.steps >= self.horizon)


class Cart(NamedTuple):
    """The state of `cartpole_swingup`. The pole is upright at an angle of 0."""

    position: Array
    velocity: Array
    angle: Array
    spin: Array
    steps: Array


def _pushed(cart: Cart, force: Array) -> Cart:
    """One Euler step of the equations of Barto, Sutton and Anderson (1983), without friction."""
    sine = jnp.sin(cart.angle)
    cosine = jnp.cos(cart.angle)
    mass = _CART_MASS + _POLE_MASS
    lever = _POLE_MASS * _HALF_POLE / mass
    drive = force / mass + lever * cart.spin**2 * sine
    turning = (_GRAVITY * sine - drive * cosine) / (4 / 3 * _HALF_POLE - lever * cosine**2)
    return Cart(
        cart.position + _TICK * cart.velocity,
        cart.velocity + _TICK * (drive - lever * turning * cosine),
        (cart.angle + _TICK * cart.spin) % (2 * jnp.pi),
        cart.spin + _TICK * turning,
        cart.steps + 1,
    )


@component
class CartpoleSwingup(SameForEverySeed):
    """Cartpole swing-up (bsuite): pushes cost, and only a pole held upright pays. It has no table.

    An episode is done when the cart leaves the track, or after 1,001 steps. The eight observed numbers are bsuite's.

    Attributes:
        horizon: A shorter one cuts episodes short.
        height_threshold: A step pays 1 if the cosine of the pole's angle is above this, and the pole turns slowly.
        x_reward_threshold: For that, the cart must also be this near the centre.
        move_cost: Of one push.
    """

    horizon: int = _LAST_STEP
    height_threshold: float = 0.5
    x_reward_threshold: float = 1.0
    move_cost: float = 0.1

    def __post_init__(self) -> None:
        check_count("horizon", self.horizon, 1, _LAST_STEP)
        check_number("height_threshold", self.height_threshold, -1, 1)
        check_number("x_reward_threshold", self.x_reward_threshold, 0)

    @property
    def spec(self) -> WorldSpec:
        return WorldSpec((8,), 3, self.horizon)

    def _central_and_slow(self, cart: Cart) -> Array:
        return jnp.stack([abs(cart.position) < self.x_reward_threshold, abs(cart.spin) < _SLOW_SPIN])

    def _observe(self, cart: Cart) -> Array:
        of_cart = [cart.position / _TRACK, cart.velocity / _TRACK]
        of_pole = [jnp.sin(cart.angle), jnp.cos(cart.angle), cart.spin]
        flags = jnp.where(self._central_and_slow(cart), 1.0, -1.0)
        return jnp.stack([*of_cart, *of_pole, cart.steps * (_TICK / _SECONDS), *flags])

    def reset(self, key: Array) -> tuple[Cart, Array]:
        position, velocity, tilt, spin = 0.1 * sample_uniform(key, (4,)) - 0.05
        cart = Cart(position, velocity, jnp.pi + tilt, spin, jnp.zeros((), jnp.int32))
        return cart, self._observe(cart)

    def step(self, key: Array, state: Cart, action: Array) -> tuple[Cart, Array, Array, Array]:
        push = jnp.asarray(action - 1, float)
        cart = _pushed(state, _FORCE * push)
        balanced = (jnp.cos(cart.angle) > self.height_threshold) & self._central_and_slow(cart).all()
        done = (abs(cart.position) > _TRACK) | (cart.steps >= _LAST_STEP)
        return cart, self._observe(cart), balanced - self.move_cost * abs(push), done
