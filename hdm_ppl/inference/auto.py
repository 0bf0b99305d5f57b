"""The default: exact inference where that is quick, `factored` for many joint states, and `ep` elsewhere."""

from dataclasses import dataclass

from hdm_ppl.inference.ep import EP
from hdm_ppl.inference.exact import Exact, has_one_path
from hdm_ppl.inference.factored import Factored, obstacle
from hdm_ppl.inference.method import Collect, Expectation, Method
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.task import Task
from hdm_ppl.system.features import Feature

_FEW_PATHS = 256
_MANY_JOINT_MODES = 36


@dataclass(frozen=True)
class Auto(Method):
    """`exact` without x, or for one state, a known path or up to 256 paths; otherwise `ep`.

    Streams with more than 36 joint states go to `factored`.
    """

    name = "auto"

    def choose(self, task: Task) -> Method:
        system = task.system
        modes = system.num_states * system.process.modes_each
        if system.has(Feature.VAST):
            return Factored()
        few_paths = modes ** min(len(task.sequence), _FEW_PATHS) <= _FEW_PATHS
        if (few_paths or has_one_path(task) or not system.state_dim) and not system.has(Feature.RECURRENT):
            return Exact()
        return Factored() if modes > _MANY_JOINT_MODES and not obstacle(task) else EP()

    def check(self, task: Task) -> None:
        if task.system.has(Feature.VAST):
            Factored().check(task)

    def bytes_needed(self, task: Task) -> float:
        return self.choose(task).bytes_needed(task)

    def smooth(self, task: Task) -> Posterior:
        return self.choose(task).smooth(task)

    def smooth_together(self, tasks: list[Task]) -> list[Posterior]:
        chosen = list(map(self.choose, tasks))
        found = {
            method: iter(
                method.smooth_together(
                    [task for task, own in zip(tasks, chosen, strict=True) if own == method]
                )
            )
            for method in set(chosen)
        }
        return [next(found[method]) for method in chosen]

    def expect(self, task: Task, collect: Collect) -> Expectation:
        return self.choose(task).expect(task, collect)
