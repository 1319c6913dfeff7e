from evalrun.api.control import Instruction, LostWorker, Problem
from evalrun.recorder.crew import MAX_FAILED_RESTARTS, MAX_FAILED_STARTS, Crew

LIMITED = Problem(reason="TaskLoadFailed", message="429")


def crew_of(wanted):
    crew = Crew()
    crew.instruct(Instruction(concurrency=1, workers=wanted), set())
    return crew


def end(crew, uid, index, cause=None):
    """The worker says why, if it can, and then the operator reports its exit."""
    crew[uid].index = index
    if cause:
        crew.fail(crew[uid], cause)
    lost = LostWorker(uid=uid, own_fault=True, reason="Crashed", message="code 1")
    crew.instruct(Instruction(concurrency=1, workers=crew.wanted, lost_workers=[lost]), set())


def tries(crew, ever_loaded, cause):
    for count in range(1, 50):
        end(crew, f"try-{count}", count % crew.wanted, cause)
        if problem := crew.hopeless(ever_loaded):
            return count, problem.reason
    return None


def test_the_run_fails_with_the_workers_own_reason_once_each_has_had_its_tries():
    assert tries(crew_of(1), False, LIMITED) == (MAX_FAILED_STARTS, "TaskLoadFailed")
    assert tries(crew_of(2), False, LIMITED) == (2 * MAX_FAILED_STARTS, "TaskLoadFailed")
    assert tries(crew_of(1), True, LIMITED) == (MAX_FAILED_RESTARTS, "TaskLoadFailed")
    assert tries(crew_of(1), True, None) == (MAX_FAILED_STARTS, "WorkerCrashing")


def test_a_worker_that_keeps_failing_only_degrades_a_run_that_has_another():
    crew = crew_of(2)
    for count in range(20):
        end(crew, f"try-{count}", 1, LIMITED)
    assert (crew.hopeless(ever_loaded=False), crew.problem.message) == (None, "TaskLoadFailed: 429")
    crew.welcome(crew["at last"], 1)
    assert crew.problem is None


def test_a_worker_is_unheard_until_its_first_heartbeat():
    crew = Crew()
    crew.instruct(Instruction(concurrency=1, workers=2, live_workers=["a", "b"]), set())
    crew["a"].index = 0
    assert crew.unheard() == ["b"]
