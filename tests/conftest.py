import os
from pathlib import Path

import jax
import pytest

from hdm_ppl.inference import runtime


def pytest_addoption(parser):
    parser.addoption(
        "--unoptimized", action="store_true", help="compile a third quicker, to run several times slower"
    )


def pytest_configure(config):
    # Compiling is most of the suite's time; workers and subprocesses share the results.
    cache = str(config.cache.mkdir("jax"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    if config.getoption("unoptimized"):
        runtime.XLA_OPTIONS["xla_backend_optimization_level"] = 0
    # The level that the package's own functions ask for, here for NumPyro's as well.
    level = runtime.XLA_OPTIONS["xla_backend_optimization_level"]
    os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level={level}")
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
