"""Compiler flags for model libraries. The build reads them here too, so that all models are compiled alike."""

import re

FLAGS = (
    "-O2",  # vectorises the loops over lanes, whose length is fixed, and leaves the rest small
    "-fno-trapping-math",  # lets a branch become a mask; unlike -ffast-math, it changes no result
    "-frecursive",  # large local arrays would otherwise be static, and shared between threads
    "-ffree-line-length-none",
    "-fno-semantic-interposition",
    # These two mix sizes of loads and stores, and a processor then waits for all earlier work.
    "-fno-tree-slp-vectorize",
    "-fno-tree-loop-distribute-patterns",
    "-fschedule-insns",
    "-fsched-pressure",
    "--param=large-function-growth=100000",
    "--param=large-stack-frame-growth=100000",
    "--param=inline-unit-growth=100000",
)
# All of a user's reals, and 0.1, are double precision; in single precision, differences would be mostly noise.
USER_FLAGS = ("-fdefault-real-8", "-fdefault-double-8", "-freal-4-real-8", "-ffree-line-length-none", "-frecursive")
# In the probe, what is read before it is set gives a NaN that can be told from others.
PROBE_FLAGS = (*USER_FLAGS, "-O0", "-w", "-Wfatal-errors", "-finit-real=snan", "-finit-derived", "-fcheck=bounds")
# The engine relies on NaN, and on the order of its arithmetic.
UNSAFE_FLAGS = ("-Ofast", "-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations", "-fassociative-math")
STACK_FLAGS = (*USER_FLAGS, "-O2", "-fopenmp", "-fno-semantic-interposition")
WIDE_VECTORS = ("-mprefer-vector-width=512", "-mmove-max=512", "-mstore-max=512")
X86_BUILDS = {
    "baseline": (),
    "avx2": ("-mavx2", "-mfma", "-mtune=haswell", "-mmove-max=256", "-mstore-max=256"),
    "avx512": (
        *("-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma", "-mtune=skylake-avx512"),
        *WIDE_VECTORS,
    ),
}


def inlining(*sources: str) -> str:
    """A limit that admits these routines into the loops over lanes."""
    codes = [re.sub(r"!.*", "", source).lower() for source in sources]
    sizes = [len(re.findall(r"[-+*/%(]", code)) + 60 * code.count("exp(") for code in codes]
    return f"--param=max-inline-insns-auto={max([2000, *sizes])}"
