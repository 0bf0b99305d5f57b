import os
from pathlib import Path

import jax
import pytest

from hdm_ppl.inference import runtime


def keep_to_one_core(worker, workers):
    """With a worker on every core, XLA's own threads only contend; that costs a tenth of the time."""
    if hasattr(os, "sched_setaffinity") and workers >= len(cores := sorted(os.sched_getaffinity(0))):
        os.sched_setaffinity(0, {cores[worker % len(cores)]})
        runtime.cores = lambda: len(cores)  # the package's threads still interleave


def pytest_configure(config):
    if worker := getattr(config, "workerinput", None):
        keep_to_one_core(int(worker["workerid"].removeprefix("gw")), worker["workercount"])
    # Compiling is most of the suite's time; workers and subprocesses share the results.
    cache = str(config.cache.mkdir("jax"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    # The level that the package's own functions ask for, here for NumPyro's as well.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def data_folder():
    if "HDM_DATA" not in os.environ:
        pytest.skip("set HDM_DATA to the folder of real data")
    return Path(os.environ["HDM_DATA"]).resolve()


@pytest.fixture
def no_compiling():
    events = []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "compile" in event]
