"""The belief that a prior gives in an environment, after a log."""

from typing import Protocol

from vsrl_jax.beliefs.catalog import PriorLike, make_prior
from vsrl_jax.beliefs.conjugate import ConjugateBelief
from vsrl_jax.beliefs.logs.reading import Log, LogLike, read_log
from vsrl_jax.beliefs.protocols import Belief, ConsultsTruth
from vsrl_jax.core.capabilities import offers
from vsrl_jax.core.errors import InputError
from vsrl_jax.envs.catalog import EnvLike, make_env, spec_for_agents
from vsrl_jax.envs.continuing import tables_of
from vsrl_jax.mdp.protocols import Environment, Model, Spec


class LearnsFromLog(Protocol):
    """A belief that can take in logged steps."""

    def after(self, log: Log, environment: Spec) -> Belief: ...


def _only_model(env: Environment, need: str) -> Model:
    """The true model, which one belief can take from only if all seeds have the same."""
    if not offers(env, Model):
        raise InputError(
            f"{need} may differ between this environment's seeds, and warm_start gives one belief. Give it one model, "
            "such as env.sample(key), or give the run a prior with log=..."
        )
    return env


def warm_start(prior: PriorLike, env: EnvLike, log: LogLike | None = None) -> Belief:
    """The posterior after logged steps. It can serve as any agent's prior.

    Args:
        prior: A built-in prior or its spec, a belief that one has given, a `FiniteBelief` or a `ParametricBelief`.
        env: The environment or its spec. The belief gets its sizes, and what the prior declares known of it.
        log: A file, a DataFrame or a dictionary of arrays, with one step a row: `state`, `action`, `reward`,
            `next_state`, and `stage` if stages are learned apart. A bandit's needs only `action` and `reward`.
            A flag such as `terminated` or `done` marks a step that ends its episode.
    """
    start = make_prior(prior)
    built = tables_of(make_env(env, start))
    if offers(start, ConsultsTruth):
        start = start.with_truth(lambda: _only_model(built, "what is declared known"))
    belief = start.init(spec_for_agents(built))
    if isinstance(belief, ConjugateBelief) and belief.spec.features is not None:
        _only_model(built, "the features")

    if log is None:
        return belief
    if offers(belief, LearnsFromLog):
        return belief.after(read_log(log), built.spec)
    raise InputError(
        f"a {type(belief).__name__} cannot learn from a log, which is for a built-in prior on one table, and not for "
        "a product. Give episodes to its update instead"
    )
