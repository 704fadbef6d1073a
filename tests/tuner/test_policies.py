"""What the daemon does on a miss, on a stale record, and when time or memory is short."""

import pytest
from support.client import Refused
from support.daemon import CKD_WITH_FAULTS, CKD_WITH_FLAWS, needs_simulator, wait_until
from support.layer import Layer, pointwise


def layer(width=40, **more):
    """Large enough for several instances."""
    problem = {"op": "fwd", "type": "f16", "batch": 1, "in_channels": 32, "out_channels": 32}
    return {**problem, "input": [width], "filter": [7], "pad_left": [3], "pad_right": [3], **more}


def instances(client, problem):
    return client.call("instances", problem=problem)["instances"]


def settle(daemon):
    """Waits for the background tunings, and gives the status."""
    return wait_until(lambda: (status := daemon.status())["tunings_background"] == 0 and status)


def test_wait_times_every_instance_and_reports_progress(daemon):
    client = daemon.connect()
    count = len(instances(client, layer()))
    reply = client.plan(layer(), progress=True)
    assert (reply["source"], reply["tried"], reply["stored"], reply["stale"]) == ("tuned", count, True, False)
    reports = [parameters for method, parameters in client.notifications if method == "progress"]
    assert [(report["done"], report["total"]) for report in reports] == [(i + 1, count) for i in range(count)]
    assert count > 1 and all(report["us"] > 0 for report in reports)

    for policy in ("wait", "background", "never"):
        again = client.plan(layer(), policy=policy)
        assert (again["source"], again["tried"], again["instance"]) == ("db", 0, reply["instance"])
    assert client.plan(layer(), retune=True)["source"] == "tuned"
    assert daemon.status()["tunings_total"] == 2


def test_never_predicts_and_leaves_no_trace(daemon):
    client = daemon.connect()
    for width in range(40, 240):
        reply = client.plan(layer(width), policy="never")
        assert (reply["source"], reply["tried"], reply["stored"]) == ("predicted", 0, False)
    status = daemon.status()
    assert (status["tunings_background"], status["tunings_total"], status["db_records"]) == (0, 0, 0)
    assert client.plan(layer(40))["source"] == "tuned"


def test_background_answers_now_and_tunes_later_while_the_plan_keeps_its_instance(daemon):
    small = Layer(daemon.connect())
    first = small.client.plan(small.problem, small.args, policy="background")
    assert first["source"] == "predicted"
    assert settle(daemon)["db_records"] == 1
    assert small.client.plan(small.problem, small.args, policy="background")["source"] == "db"
    small.client.call("run", plan=first["plan"])
    small.check()


def test_a_prediction_learns_from_a_tuned_neighbour_of_its_own_kind(start_daemon):
    """By its cost model test:slow is the fastest."""
    client = start_daemon(instances="slow", device="host").connect()
    assert client.plan(layer(200), policy="never")["instance"] == "test:slow"
    assert client.plan(layer(200))["instance"] != "test:slow"
    assert client.plan(layer(201), policy="never")["instance"].startswith("host_conv:")
    assert client.plan(layer(201, out_channels=64), policy="never")["instance"] == "test:slow"


def test_endless_new_sizes_do_not_mean_endless_records(daemon):
    client = daemon.connect()
    for width in range(200, 400):
        assert client.plan(pointwise(pixels=width), policy="background")["source"] in ("predicted", "db")
    assert 8 <= settle(daemon)["db_records"] <= 48


def test_a_tuning_cut_short_serves_and_is_finished_later(start_daemon):
    daemon = start_daemon(device="host")
    client = daemon.connect()
    problem = layer(8000)  # preparing it alone outlasts the budget
    count = len(instances(client, problem))
    reply = client.plan(problem, budget_ms=1)
    assert (reply["source"], reply["tried"], reply["stored"], reply["stale"]) == ("tuned", 1, True, True)
    assert f"the budget ran out after 1 of {count}" in reply["note"]

    again = client.plan(problem)
    assert (again["source"], again["instance"], again["stale"]) == ("db", reply["instance"], True)
    settle(daemon)
    assert not client.plan(problem)["stale"]


def test_a_retune_cut_short_leaves_a_complete_record_alone(start_daemon):
    client = start_daemon(device="host").connect()
    complete = client.plan(layer(8000))
    short = client.plan(layer(8000), retune=True, budget_ms=1)
    assert (short["tried"], short["stored"]) == (1, False) and "a fuller tuning" in short["note"]
    again = client.plan(layer(8000))
    assert (again["instance"], again["tuned_us"]) == (complete["instance"], complete["tuned_us"])
    assert not again["stale"]


def test_an_instance_whose_cost_is_hopeless_is_not_run(start_daemon):
    client = start_daemon(
        device="host", program=CKD_WITH_FLAWS, env={"CKD_TEST_FLAWS": "last_speck"}
    ).connect()
    assert client.plan(layer())["tried"] == len(instances(client, layer())) - 1


@pytest.mark.parametrize("policy", ["wait", "background", "never"])
def test_a_record_of_other_instances_is_counted_stale_and_retuned(start_daemon, policy):
    old = start_daemon(instances="wrong")
    tuned = old.connect().plan(layer())
    old.stop()

    daemon = start_daemon()
    client = daemon.connect()
    reply = client.plan(layer(), policy=policy)
    assert (reply["instance"], reply["stale"], reply["tried"]) == (tuned["instance"], True, 0)
    assert reply["source"] == "db"
    status = settle(daemon)
    assert (status["stale_total"], status["tunings_total"]) == (1, int(policy != "never"))
    assert client.plan(layer(), policy=policy)["stale"] == (policy == "never")


def test_a_workspace_cap_is_kept_under_every_policy(daemon):
    client = daemon.connect()
    problem = layer(4000, op="bwd_weight", batch=4)
    sizes = sorted(entry["workspace"] for entry in instances(client, problem))
    assert sizes[0] < sizes[-1]
    for policy in ("never", "wait", "wait"):
        assert client.plan(problem, policy=policy, max_workspace=sizes[0])["workspace"] == sizes[0]
    assert daemon.status()["tunings_total"] == 1

    largest = max(instances(client, problem), key=lambda entry: entry["workspace"])["name"]
    refusal = client.refusal(
        "plan", plan=client.new_id(), problem=problem, instance=largest, max_workspace=sizes[0]
    )
    assert refusal.status == "limit" and "max_workspace" in refusal.message


def test_an_immodest_workspace_is_never_chosen(start_daemon):
    client = start_daemon(device="host", program=CKD_WITH_FLAWS, env={"CKD_TEST_FLAWS": "glutton"}).connect()
    assert instances(client, layer())[0]["name"] == "flawed:glutton"
    for policy in ("never", "wait"):
        reply = client.plan(layer(), policy=policy)
        assert reply["instance"] != "flawed:glutton" and not reply["stale"]


def test_with_no_memory_to_tune_the_answer_is_a_prediction_and_says_so(daemon):
    reply = daemon.connect().plan(layer(2**20, batch=2**20))
    assert (reply["source"], reply["stored"]) == ("predicted", False)
    assert "not tuned, for lack of memory" in reply["note"]


def test_scratch_memory_is_given_back(daemon):
    daemon.connect().plan(layer())
    assert wait_until(lambda: daemon.status()["scratch_bytes"] == 0)


def test_a_cancelled_tuning_stores_nothing(start_daemon, tmp_path):
    hold = tmp_path / "hold"
    hold.touch()
    daemon = start_daemon(device="host", instances="held", env={"CKD_TEST_HOLD": str(hold)})
    client = daemon.connect()
    request = client.send("plan", plan=client.new_id(), problem=layer())
    wait_until(hold.with_suffix(".entered").exists)
    client.call("cancel", request=request)
    with pytest.raises(Refused, match="cancelled"):
        client.wait(request)
    hold.unlink()
    assert settle(daemon)["db_records"] == 0
    assert client.plan(layer())["source"] == "tuned"


def test_a_survey_lists_every_instance_the_fastest_first(daemon):
    client = daemon.connect()
    names = sorted(entry["name"] for entry in instances(client, layer()))
    checked = client.plan(layer(), survey="check")
    assert sorted(entry["name"] for entry in checked["instances"]) == names
    assert daemon.status()["db_records"] == 0

    timed = client.plan(layer(), survey="time")
    times = [entry["us"] for entry in timed["instances"]]
    assert len(times) == len(names) and times == sorted(times) and times[0] > 0
    assert timed["instance"] == timed["instances"][0]["name"] == client.plan(layer())["instance"]


@needs_simulator
def test_a_loaded_instance_stands_in_while_the_predicted_one_compiles(start_daemon, tmp_path):
    client = start_daemon("--cache", tmp_path / "empty", simulate="gfx942").connect()
    problem = layer(
        2000, in_channels=128, out_channels=128
    )  # its instances are tiles, each with its own kernel
    best, *others = instances(client, problem)
    stand_in = [entry["name"] for entry in others if entry["cost_us"] < 1.3 * best["cost_us"]][-1]
    client.plan(problem, instance=stand_in)
    assert client.plan(problem, policy="never")["instance"] == stand_in
    wait_until(lambda: client.plan(problem, policy="never")["instance"] == best["name"])


@needs_simulator
def test_a_shortlist_compiles_less_and_leaves_the_rest_to_a_later_daemon(start_daemon):
    daemon = start_daemon("--shortlist", "1", simulate="gfx942")
    client, problem = daemon.connect(), layer(64, in_channels=64, out_channels=64, filter=[1])
    reply = client.plan(problem)
    assert 0 < reply["tried"] < len(instances(client, problem)) and reply["stored"] and reply["stale"]
    assert client.plan(problem)["source"] == "db"
    assert settle(daemon)["tunings_total"] == 1
    daemon.stop()

    daemon = start_daemon(simulate="gfx942")
    assert daemon.connect().plan(problem)["source"] == "db"
    status = daemon.status()
    assert status["tunings_background"] + status["tunings_total"] == 1


@needs_simulator
def test_a_tuning_that_passes_over_unlikely_instances_is_not_stale(start_daemon):
    client = start_daemon(simulate="gfx942").connect()
    problem = layer(64, in_channels=64, out_channels=64, groups=64, filter=[3])
    reply = client.plan(problem)
    assert 0 < reply["tried"] < len(instances(client, problem)) and reply["stored"] and not reply["stale"]


@needs_simulator
def test_timings_bring_back_instances_that_a_hopeful_family_put_out(start_daemon):
    """`wrong` claims half the cost of any other."""
    daemon = start_daemon(simulate="gfx942", program=CKD_WITH_FAULTS, env={"CKD_TEST_INSTANCES": "wrong"})
    client, problem = daemon.connect(), layer(256, in_channels=128, out_channels=128)
    costs = {found["name"]: found["cost_us"] for found in instances(client, problem)}
    claimed = costs.pop("test:wrong")
    least = min(costs.values())
    close = sum(cost <= 1.1 * least for cost in costs.values())
    assert close > 3 and least > 1.2 * claimed + 1.5
    assert client.plan(problem)["tried"] > close
