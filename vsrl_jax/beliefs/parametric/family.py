"""A prior over parameters and the function that builds a model from them, checked once on the host."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vsrl_jax.beliefs.parametric.evidence import noise_scales
from vsrl_jax.beliefs.parametric.prior import Distribution, ParameterPrior, Parameters
from vsrl_jax.core.components import replace, select
from vsrl_jax.core.errors import InputError
from vsrl_jax.core.static import Constant
from vsrl_jax.mdp.actions import allowed_in, as_field
from vsrl_jax.mdp.noise import BernoulliNoise, GaussianNoise, TransitionNoise
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.mdp.validation import ROW_TOLERANCE
from vsrl_jax.xla.fusion import sum_over
from vsrl_jax.xla.meshes import on_host

POOL = 1024  # draws that stand for a belief until a seed has particles of its own
_AT_ONCE = 64  # models that are built together for a check
_INVALID_SHARE = 0.05  # of the prior that may be cut off. More is taken for a mistake in it or in build
_ROUNDING = 5e-7  # by which a number such as 1 - p - q can pass an end of its range, as XLA happens to compute it


class Family:
    """The models that `build` makes from the points of a prior.

    Attributes:
        prior: Over points, which are the parameters as vectors.
        draws: `[POOL, d]`, from the prior, all with valid models.
        example: The model of the first.
    """

    def __init__(
        self, prior: Distribution | Mapping[str, Distribution], build: Callable[[Parameters], TabularMDP]
    ) -> None:
        self.prior = ParameterPrior(prior)
        self._build = build
        candidates = self.prior.draws[: POOL + POOL // 8]
        models = self._traced_models(candidates[:_AT_ONCE])
        self._is_noisy = np.asarray(jax.vmap(noise_scales)(models) != 0).any(0)
        is_valid = self._validity(candidates)
        self.draws = candidates[is_valid][:POOL]

        models = select(models, is_valid[:_AT_ONCE])
        if np.ptp(models.initial, axis=0).any():
            raise InputError("build changes the start distribution with the parameters, and agents take it as known")
        _check_rewards(models)
        self.example = select(models, 0)
        if (allowed := allowed_in(models)) is not None and not isinstance(models.allowed, Constant):
            # Traced rewards give each model a mask of its own. What none of them allows, an agent may know.
            self.example = replace(self.example, allowed=as_field(~allowed.any(0)))

    def __repr__(self) -> str:
        return f"{self._build.__module__}:{getattr(self._build, '__qualname__', type(self._build).__name__)}"

    def model(self, point: Array) -> TabularMDP:
        parameters = self.prior.parameters(point)
        with on_host():  # so that rewards which no parameter changes are checked once, and not at every move
            return self._build(parameters)

    def is_valid(self, model: TabularMDP) -> Array:
        """Whether the rows are distributions, the rewards in range and the noise there. Traced models go unchecked."""
        chances = model.transitions
        totals = sum_over(jnp.where(chances >= -_ROUNDING, chances, jnp.inf), chances.ndim - 1)
        has_rows = (jnp.abs(totals - 1) <= ROW_TOLERANCE).all()
        low, high = model.reward_range or (-1e30, 1e30)
        is_terminal = np.broadcast_to(model.terminal[:, None], model.rewards.shape)
        slack = _ROUNDING * max(abs(low), abs(high))
        has_rewards = (is_terminal | ((low - slack <= model.rewards) & (model.rewards <= high + slack))).all()
        scales = noise_scales(model)
        has_noise = jnp.where(self._is_noisy, (scales > 0) & (scales <= 1e30), scales >= 0).all()
        return has_rows & has_rewards & has_noise

    def log_prior(self, point: Array, model: TabularMDP) -> Array:
        """That of a point with this model. It is minus infinity outside the support, and for an invalid model."""
        return jnp.where(self.is_valid(model), self.prior.log_density(point), -jnp.inf)

    def _traced_models(self, points: np.ndarray) -> TabularMDP:
        """Those of some points, as a run builds them. Refuses a function that cannot be traced."""
        try:
            return jax.device_get(jax.jit(jax.vmap(self._checked_model))(points))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            examples = [self._checked_model(jnp.asarray(point)) for point in points[:4]]
            if len({(x.rewards.shape, jax.tree.structure(x.spec)) for x in examples}) > 1:
                raise InputError(
                    "build changes the model's sizes, horizon, range or terminal states with the parameters"
                ) from None
            raise InputError(
                "build must work under jit, with shapes that do not depend on the parameters. Use jax.numpy, and "
                f"jnp.where in place of if ({type(error).__name__})"
            ) from error

    def _checked_model(self, point: Array) -> TabularMDP:
        model = self.model(point)
        if not isinstance(model, TabularMDP):
            raise InputError(f"build must give a TabularMDP, not a {type(model).__name__}")
        return model

    def _validity(self, points: np.ndarray) -> np.ndarray:
        """Marks the points with valid models, and refuses a family in which too many have none."""

        def validity(points: Array) -> Array:
            return lax.map(lambda point: self.is_valid(self.model(point)), points, batch_size=_AT_ONCE)

        is_valid = np.asarray(jax.jit(validity)(points))
        if (share := 1 - is_valid.mean()) <= _INVALID_SHARE:
            return is_valid
        point = points[~is_valid][0]
        fault = "a noise scale is 0 that other parameters make positive"
        try:
            self.model(jnp.asarray(point))  # a model that is not traced says what is wrong with it
        except InputError as error:
            fault = str(error)
        raise InputError(
            f"build gives an invalid model for {share:.0%} of the prior's draws, such as {point.tolist()}: {fault}"
        )


def _check_rewards(models: TabularMDP) -> None:
    """Refuses rewards whose likelihood the evidence cannot hold, or that would single out one point."""
    noise = models.noise
    exact = np.asarray(models.rewards)
    if isinstance(noise, BernoulliNoise):
        return
    if isinstance(noise, GaussianNoise):
        exact = np.where((np.asarray(noise.scale) == 0).all(0), exact, 0)
    elif isinstance(noise, TransitionNoise) and noise.noise is None:
        exact = np.asarray(noise.rewards)
    elif noise is not None:
        raise InputError(
            "build's rewards may be exact, or paid for each transition, or have BernoulliNoise or GaussianNoise about "
            "each cell's mean. No table of counts holds all that other rewards say"
        )
    if np.ptp(exact, axis=0).any():
        raise InputError(
            "a reward without noise depends on a continuous parameter, so one step would rule out every particle. Give "
            "the model noise=, or pay a fixed reward for each transition"
        )
