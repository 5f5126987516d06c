"""With `VSRL_BENCHMARK_SMALL=1` each benchmark runs at a tiny size, as in CI. Its figures then mean nothing."""

import os

SMALL = os.environ.get("VSRL_BENCHMARK_SMALL") == "1"


def sized(full, *, small):
    """One of two sizes, or of two lists of cases."""
    return small if SMALL else full
