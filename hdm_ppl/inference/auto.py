"""The default: exact inference where that is quick, and `ep` elsewhere."""

from dataclasses import dataclass

from hdm_ppl.inference.ep import EP
from hdm_ppl.inference.exact import Exact, has_one_path
from hdm_ppl.inference.method import Collect, Expectation, Method, Task
from hdm_ppl.inference.posterior import Posterior

_FEW_PATHS = 256


@dataclass(frozen=True)
class Auto(Method):
    """`exact` for one state, a known path or up to 256 paths; otherwise `ep`."""

    name = "auto"

    def choose(self, task: Task) -> Method:
        few_paths = task.system.num_states ** min(len(task.sequence), _FEW_PATHS) <= _FEW_PATHS
        return Exact() if few_paths or has_one_path(task) else EP()

    def smooth(self, task: Task) -> Posterior:
        return self.choose(task).smooth(task)

    def expect(self, task: Task, collect: Collect) -> Expectation:
        return self.choose(task).expect(task, collect)
