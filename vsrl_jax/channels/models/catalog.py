"""Distortions and codebooks by name."""

from vsrl_jax.channels.models.codebooks import Learned, Samples, Shrunk
from vsrl_jax.channels.models.distortions import QStar, ReachedQ, Regret
from vsrl_jax.channels.models.equivalence import Bellman, Proper, ValueEquivalence
from vsrl_jax.core.specs import Catalog

DISTORTIONS = Catalog(
    "distortion",
    {
        "q_star": QStar,
        "bellman": Bellman,
        "value_equivalence": ValueEquivalence,
        "proper": Proper,
        "regret": Regret,
        "reached_q": ReachedQ,
    },
    methods=("costs",),
)
CODEBOOKS = Catalog("codebook", {"samples": Samples, "shrunk": Shrunk, "learned": Learned}, methods=("codewords",))
