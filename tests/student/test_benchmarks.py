"""The student's benchmarks still run."""

from benchmarks import student, student_load
from benchmarks.workload import Question, Sample, Workload
from tests.student.teaching import asking, labelled, tickets


async def test_a_student_learns_on_each_half_and_is_scored_on_the_other(upstream):
    def question(text, kind):
        return Question(text, asking(text).body, kind, [Sample("large", labelled(kind), 9, 5, kind, True)])

    workload = Workload({"large": (1, 1)}, [question(*each) for each in tickets(120)])
    _, share, changed, times, points, _ = (await student.student_rows(workload, upstream()))[0]
    assert float(share.strip("%")) > 80 and float(times) > 4 and (changed, points) == ("0.0%", "+0.0")


async def test_a_new_replica_serves_what_the_load_benchmark_offered(tmp_path, capsys):
    await student_load.offer(1, student_load.SYNCED_EVERY, str(tmp_path))
    assert int(capsys.readouterr().out.split()[-5]) > 200
