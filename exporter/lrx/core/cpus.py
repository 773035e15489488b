"""How many threads to run. Libraries count the machine's cores, of which a container or a job may use only a few."""

import os
from functools import cache

import loky


@cache
def usable_cpus(*, physical: bool = False) -> int:
    """How many CPUs the process's affinity and cgroup quota allow. With no limit, `physical` counts only cores."""
    return int(loky.cpu_count(only_physical_cores=physical))


@cache
def limit_library_threads() -> None:
    """Keep BLAS and OpenMP within the process's quota. They already respect its affinity."""
    cpus = usable_cpus()
    if cpus >= (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1):
        return
    from threadpoolctl import ThreadpoolController

    os.environ.setdefault("OMP_NUM_THREADS", str(cpus))  # for those that load later: SciPy's BLAS, and PyTorch
    for library in ThreadpoolController().lib_controllers:
        library.set_num_threads(min(library.num_threads, cpus))
