"""The agents that run Algorithm 2, each a prior and a channel. `algorithm_2.py` has their loop."""

from typing import cast

from vsrl_jax.agents.algorithm_2 import Algorithm2
from vsrl_jax.agents.options import channel_options, model_traits, takes_options_of, target_traits
from vsrl_jax.agents.traits import Traits, traits_of
from vsrl_jax.beliefs.catalog import PriorLike
from vsrl_jax.channels.catalog import CHANNELS, ChannelLike, make_channel, with_options
from vsrl_jax.channels.gaussian.budget import BudgetChannel, BudgetState
from vsrl_jax.channels.gaussian.channel import GaussianChannel, WaterState
from vsrl_jax.channels.models.abstraction import AbstractChannel
from vsrl_jax.channels.models.channel import CompressingState, ModelChannel
from vsrl_jax.channels.protocols import TARGETS, ChannelRule, Compresses, given_targets
from vsrl_jax.channels.statewise.channel import StatewiseChannel
from vsrl_jax.core.capabilities import is_ours
from vsrl_jax.core.components import component, replace
from vsrl_jax.core.specs import parameters


@takes_options_of(GaussianChannel, ModelChannel, StatewiseChannel)
@component
class VSRL(Algorithm2):
    """Value-equivalent sampling: plan for a lossy compression of a posterior sample (Algorithm 2).

    `VSRL()` has a `StatewiseChannel` (ours). Every option but `prior`, `label` and `channel` goes to the channel, so
    `VSRL(samples=8)` is short for `VSRL(channel=StatewiseChannel(samples=8))`. If no channel is named, a target or
    any other option of the paper's `ModelChannel` chooses that one.

    Attributes:
        channel: `statewise`, `models` or `gaussian`, or an object of their classes, or your own with `compress`.
        samples: How many posterior samples the channel works on. By default 16 for `statewise`, and else 32.
    """

    def __init__(
        self, prior: PriorLike = None, *, label: str | None = None, channel: ChannelLike = None, **options: object
    ) -> None:
        super().__init__(prior, label=label, channel=make_channel(channel, options))

    def traits(self) -> Traits:
        """Its label shows a distortion and a codebook, or else the channel."""
        name = CHANNELS.name_of(self.channel)
        if name not in CHANNELS.entries:
            return _own_traits(self.channel)
        if isinstance(self.channel, ModelChannel):
            traits = model_traits(self.prior, self.channel)
            traits = traits._replace(hidden=(*traits.hidden, "channel"))
        else:
            traits = _statewise_or_gaussian_traits(self.channel)
        kind: type = type(self.channel)
        defaults = {option: parameter.default for option, parameter in parameters(kind).items()}
        usual = tuple((option, value) for option, value in defaults.items() if value is not None)
        return traits._replace(options={"channel": name, **(traits.options or {})}, usual=(*usual, *traits.usual))


def _own_traits(channel: ChannelRule | Compresses) -> Traits:
    """A channel of the user's may state traits too, such as that it takes sparse rows."""
    stated = traits_of(channel)
    return Traits(
        takes_prior=True,
        rate_cap=stated.rate_cap,
        samples=stated.samples,
        shown=(("channel", is_ours(channel)),),
        sparse_rows=stated.sparse_rows,
    )


def _statewise_or_gaussian_traits(channel: ChannelRule | Compresses) -> Traits:
    shown = (("channel", True), *((name, False) for name in given_targets(channel)))
    traits = Traits(takes_prior=True, shown=shown, hidden=TARGETS, sparse_rows=True, options=channel_options(channel))
    if not isinstance(channel, StatewiseChannel):
        return traits
    usual = (("fresh", replace(channel, fresh=None).fresh_samples),)
    options = channel_options(channel) | {"fresh": channel.fresh_samples}
    return traits._replace(samples=channel.samples, usual=usual, options=options, budget=channel.budget)


@takes_options_of(GaussianChannel)
@component
class WaterFilling(Algorithm2[WaterState]):
    """VSRL whose channel is reverse water-filling on the Bellman backups of each cell (Algorithm 2).

    Its options are those of `GaussianChannel`. With no target, it uses a schedule of ours that sets `fraction`,
    `fade` and `curiosity`.
    """

    def __init__(
        self,
        prior: PriorLike = None,
        *,
        label: str | None = None,
        channel: GaussianChannel | None = None,
        **options: object,
    ) -> None:
        super().__init__(prior, label=label, channel=with_options(GaussianChannel, channel, options))

    def traits(self) -> Traits:
        """Its label shows the target, and the schedule if there is one."""
        channel = cast(GaussianChannel, self.channel).with_defaults()
        traits = target_traits(channel)
        schedule = ("fade", "curiosity")
        shown = tuple((name, True) for name in schedule if vars(channel)[name] is not None)
        return traits._replace(shown=traits.shown + shown, hidden=traits.hidden + schedule, sparse_rows=True)


@takes_options_of(BudgetChannel)
@component
class BudgetVSRL(Algorithm2[BudgetState]):
    """VSRL that models each cell only as finely as the episodes that are left can repay (ours).

    Take a cell whose action is worse than the best by a gap g. An error of variance L in its backup loses in
    proportion to L / g at each of the T visits that are left. Reaching that error takes s^2 / L visits, which lose g
    each. The two losses are equal at the level L = g s / sqrt(T).
    """

    def __init__(
        self,
        prior: PriorLike = None,
        *,
        label: str | None = None,
        channel: BudgetChannel | None = None,
        **options: object,
    ) -> None:
        super().__init__(prior, label=label, channel=with_options(BudgetChannel, channel, options))

    def traits(self) -> Traits:
        channel = cast(BudgetChannel, self.channel)
        return Traits(
            takes_prior=True, ours=True, sparse_rows=True, options=channel_options(channel), budget=channel.budget
        )


@takes_options_of(AbstractChannel)
@component
class CompressedVSRL(Algorithm2[CompressingState]):
    """VSRL whose codewords are MDPs on a few abstract states (Algorithm 3). With no target, `fraction` is 0.8."""

    def __init__(
        self,
        prior: PriorLike = None,
        *,
        label: str | None = None,
        channel: AbstractChannel | None = None,
        **options: object,
    ) -> None:
        super().__init__(prior, label=label, channel=with_options(AbstractChannel, channel, options))

    def traits(self) -> Traits:
        """Its label also shows which abstraction the distortion takes."""
        channel = cast(AbstractChannel, self.channel)
        traits = model_traits(self.prior, channel)
        return traits._replace(shown=(*traits.shown, ("over", channel.over == "inf")))
