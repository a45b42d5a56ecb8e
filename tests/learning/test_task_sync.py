"""How often tasks are written to the store."""

from contextlib import closing

from thinkrate.estimators.records import Tier
from thinkrate.policies.observation import Observation, ObservedCall
from thinkrate.router.learning import task_sync
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.sqlite import SqliteStore
from thinkrate.router.tasks.registry import TaskKey, Tasks
from thinkrate.router.tasks.task import Served, Task, TaskState

CALL = ObservedCall(0, 0, 10, 10, "finished", 0)
SERVED = Served(Observation(calls=[CALL], chosen=0, tiers=[Tier("", "")], features=(), id=1), voted=True)


async def test_busy_tasks_share_one_pace_of_writing_unless_they_have_news(tmp_path, monkeypatch):
    monkeypatch.setattr(task_sync, "BYTES_A_SECOND", float("inf"))
    monkeypatch.setattr(task_sync, "ALL_BYTES_A_SECOND", 1)
    tasks, quiet, urgent = Tasks(), Task(TaskState()), Task(TaskState())
    tasks.add(TaskKey("local", "main", "quiet"), quiet)
    tasks.add(TaskKey("local", "main", "urgent"), urgent)
    with closing(Shared(SqliteStore(tmp_path / "outcomes.db"))) as shared:
        sync = task_sync.TaskSync(tasks, shared)
        for _ in range(2):
            quiet.learn(SERVED)
            urgent.learn(SERVED)
            urgent.urgent = True
            await sync.sync()
        assert (len(quiet.unshared), len(urgent.unshared)) == (1, 0)
        await sync.sync(whole=True)
        assert not quiet.unshared
