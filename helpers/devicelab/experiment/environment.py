"""The environment variables that an experiment starts with."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from devicelab.display.text import plural
from devicelab.hardware.cores import cores

# Inherited settings that would change what an experiment measures.
AFFECTS_RESULTS = re.compile(
    r"""
    (OMP|GOMP|MALLOC|TF_NUM)_.*
    | (MKL|OPENBLAS|GOTO|BLIS|VECLIB|NUMEXPR)_.*(THREAD|DYNAMIC).*
    | KMP_(?!DUPLICATE_LIB_OK).*
    | TF_(ENABLE_ONEDNN_OPTS|XLA_FLAGS|CPP_M.._V?LOG_LEVEL|FORCE_GPU_ALLOW_GROWTH|GPU_ALLOCATOR|USE_LEGACY_KERAS)
    | CUDA_LAUNCH_BLOCKING | PYTORCH_(CUDA_)?ALLOC_CONF | KERAS_BACKEND
    | PYTHON(MALLOC|TRACEMALLOC|_CPU_COUNT)
    """,
    re.VERBOSE,
)
# OpenBLAS and MKL follow OpenMP's variable. Their own would win over an OMP_NUM_THREADS that the experiment chose.
POOL_SIZES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


def environment(
    chosen: Mapping[str, object], *, gpu: bool, python: str | Path | None, visible_cores: int
) -> tuple[dict[str, str], list[str]]:
    """The variables, and a note for each way in which they differ from the kernel's without being asked to."""
    dropped = {name: value for name, value in os.environ.items() if AFFECTS_RESULTS.fullmatch(name)}
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    variables.update(PYTHONUNBUFFERED="1", PYTHONIOENCODING="utf-8")
    variables.pop("MPLBACKEND", None)  # the kernel's inline back end has no notebook to draw in
    if python:
        # On Windows, a conda environment finds its own libraries only through the PATH.
        home = Path(python).parent
        variables["PATH"] = os.pathsep.join([str(home), str(home / "Library" / "bin"), variables.get("PATH", "")])
        variables["PYTHONNOUSERSITE"] = "1"
        for name in ("PYTHONPATH", "PYTHONHOME"):
            variables.pop(name, None)
    notes = []
    if ignored := [f"{name}={value}" for name, value in sorted(dropped.items()) if name not in chosen]:
        notes.append(f"Inherited settings were left out: {', '.join(ignored)}. Pass env= to set one on purpose.")
    usable = cores().usable
    pools = [name for name in POOL_SIZES if name not in chosen]
    if pools and usable < visible_cores:  # a library sizes its pool by the cores that it sees, and not by a quota
        variables.update(dict.fromkeys(pools, str(usable)))
        notes.append(f"A quota allows {plural(usable, 'core')} of {visible_cores}, so thread pools were sized to fit.")
    if not gpu:
        variables["CUDA_VISIBLE_DEVICES"] = "-1"
    for name, value in chosen.items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = str(value)
    return variables, notes
