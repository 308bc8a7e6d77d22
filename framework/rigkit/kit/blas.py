"""Limits NumPy's and SciPy's linear algebra to one thread."""

from collections.abc import Callable
from typing import cast

from threadpoolctl import ThreadpoolController


def limit_to_one_thread[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Decorate `function` so that BLAS uses one thread while it runs.

    More threads are slower on small matrices, and between calls they busy-wait on cores that a rig needs. The limit
    applies to the libraries that are already imported when `function` is decorated.
    """
    return cast(Callable[Params, Result], ThreadpoolController().wrap(limits=1, user_api="blas")(function))
