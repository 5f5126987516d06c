"""Value-equivalent Sampling for Reinforcement Learning (Arumugam and Van Roy 2022) and PSRL, in JAX.

The public names are listed in `__init__.pyi` and imported on first use, so that `vsrl --help` does not
wait for JAX. Importing the package changes no JAX setting.
"""

import os

import lazy_loader

__version__ = "0.3.0"

# On a host with over a hundred cores, JAX's batched `eigh` corrupts the heap unless OpenBLAS keeps to 32 threads
# (github.com/jax-ml/jax/issues/39292). OpenBLAS reads its limit once, when SciPy's linear algebra is first loaded.
if (os.cpu_count() or 1) > 64 and os.environ.get("OMP_NUM_THREADS") not in map(str, range(1, 33)):
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "32")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
