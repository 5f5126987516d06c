"""The environment of a configuration: built, and described by its options and by hashes of its numbers and code."""

import dataclasses
import typing
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from vsrl_jax.agents.myopic import Uniform
from vsrl_jax.beliefs.catalog import PriorLike, make_prior
from vsrl_jax.core.discounting import discount_of
from vsrl_jax.core.specs import is_spec, parameters
from vsrl_jax.core.static import holds_own_code
from vsrl_jax.envs.catalog import ENVS, Always, EnvLike, make_env
from vsrl_jax.envs.continuing import Continuing, continuing_options, tables_of
from vsrl_jax.envs.worlds.protocols import WorldSpec
from vsrl_jax.experiments.describing.options import data_digest, describe, fields_of, flatten, is_unset
from vsrl_jax.experiments.storage.manifest import BUILT_IN, ENV_CODE, TABLES, Options, digest
from vsrl_jax.experiments.tracing import jaxprs
from vsrl_jax.mdp.products.spec import ProductSpec
from vsrl_jax.mdp.protocols import Environment, Spec
from vsrl_jax.mdp.tabular import TabularMDP
from vsrl_jax.simulation.episodes import simulate


@dataclasses.dataclass
class BuiltEnvironment:
    """What the configurations of one environment share. The label is the one that the user gave it."""

    env: Environment
    spec: Spec  # kept, since a drawn environment is traced to find it
    options: Options
    label: str | None = None
    title: tuple[str, ...] = ()
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)


def given_label(label: object) -> str | None:
    """A label that the user gave, as text."""
    return None if label is None or label == "" else str(label)


def _continued(built: BuiltEnvironment, env: Continuing) -> BuiltEnvironment:
    """The built of a continuing environment, from that of its tables."""
    options = built.options | {"continuing": True, "period": env.period}
    title = (*built.title, "env.period") if built.title else ()
    return dataclasses.replace(built, env=env, spec=env.spec, options=options, title=title)


def _env_object(spec: object) -> BuiltEnvironment:
    env = make_env(typing.cast(EnvLike, spec))
    if isinstance(env, Continuing):
        return _continued(_env_object(env.env), env)
    known = env.spec
    uncounted = isinstance(known, WorldSpec) or (isinstance(known, ProductSpec) and not known.fits_a_table)
    sizes: Options = {} if uncounted else {"states": known.states}
    sizes |= {"actions": known.actions, "horizon": known.horizon}
    sizes |= {} if discount_of(known) == 1 else {"discount": discount_of(known)}
    if isinstance(env, TabularMDP):
        # These are no options, yet two models may differ in them alone.
        rest = [data_digest(env.row_layout)] if env.row_layout else []
        rest += [repr(env.allowed)] if env.allowed is not None else []
        return BuiltEnvironment(
            env, known, {"name": "custom", **sizes, "data": digest(repr(describe(ENVS, env)), *rest)}
        )
    own = env.model if isinstance(env, Always) else env
    return BuiltEnvironment(env, known, describe(ENVS, own) | sizes, given_label(fields_of(own).get("label")))


def build_environment(spec: object) -> BuiltEnvironment:
    """An environment from a spec or an object, with all its options."""
    if not is_spec(spec):
        return _env_object(spec)
    flat, continuing = continuing_options(spec, ENVS)
    if continuing is not None:
        tables = build_environment(flat)
        return _continued(tables, Continuing(tables.env, **continuing))
    label = flat.get("label")
    if flat.keys() == {"name", "label"} and not isinstance(flat["name"], str):
        return dataclasses.replace(_env_object(flat["name"]), label=given_label(label))
    if "name" not in flat or "label" not in parameters(ENVS.factory(flat["name"])):
        flat.pop("label", None)
    name, given = ENVS.arguments(flat)
    factory = ENVS.factory(name)
    env = make_env(typing.cast(EnvLike, factory(**given)))

    resolved = fields_of(env.model if isinstance(env, Always) else env) if isinstance(factory, type) else {}
    defaults = {key: p.default for key, p in parameters(factory).items() if p.default is not p.empty}
    options: Options = {"name": name}
    for key, value in (defaults | given).items():
        options |= flatten(key, resolved.get(key, value))
    known = env.spec
    if "horizon" in options:
        options["horizon"] = known.horizon
    built = BuiltEnvironment(
        env, known, options, given_label(label), _title(defaults, given) if name in ENVS.entries else ()
    )
    return _continued(built, env) if isinstance(env, Continuing) else built


def _title(defaults: Mapping[str, object], given: Mapping[str, object]) -> tuple[str, ...]:
    """The options that a title shows: the first, which is the size, and those that were changed."""
    plain = [key for key in defaults if key != "prior"]
    size = [key for key in plain[:1] if defaults[key] is not None]
    changed = [key for key in plain if given.get(key, defaults[key]) != defaults[key]]
    return tuple(f"env.{key}" for key in dict.fromkeys(size + changed))


def fingerprints(built: BuiltEnvironment, traced: dict[object, str]) -> dict[str, str]:
    """Hashes of an environment's numbers and code."""
    # Features count only where there are some, so that the hashes of specs that never had them stand.
    spec = {key: value for key, value in flatten("", built.spec).items() if (key, value) != (".features", None)}
    spec = {key: value for key, value in spec.items() if not key.endswith(".reward_scale")}  # it follows from the rest
    tables = digest(data_digest(built.env), repr(spec))
    return {TABLES: tables, ENV_CODE: _code_digest(built.env, traced) or BUILT_IN}


def under_prior(built: BuiltEnvironment, prior: PriorLike) -> BuiltEnvironment:
    """An environment may draw its models from the run's prior, which is then among its options."""
    env = make_env(built.env, make_prior(prior))
    drawn_from = fields_of(tables_of(env)).get("prior")
    options = built.options if is_unset(drawn_from) else built.options | flatten("prior", drawn_from)
    spec = built.spec if env is built.env else env.spec
    return dataclasses.replace(built, env=env, spec=spec, options=options)


@jax.disable_jit(False)
def _code_digest(env: Environment, known: dict[object, str]) -> str | None:
    """Hashes an episode of random actions, unless all is built in. Those alike but for numbers share `known`."""
    leaves, structure = jax.tree.flatten(env)
    if not holds_own_code(env):
        return None
    if (shapes := (structure, *map(jnp.shape, leaves))) not in known:
        episode = jax.make_jaxpr(lambda key, env: simulate(key, env, Uniform(), 1)[1])
        known[shapes] = jaxprs.fingerprint(episode(jax.ShapeDtypeStruct((2,), jnp.uint32), env), []).digest
    return known[shapes]
