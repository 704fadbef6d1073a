/* SIGPIPE keeps its default action here, so raising it would end the tests. */
#include "tests/client/fixture.h"

TEST(plans_sequences_and_bindings_come_back) {
    ckd_plan_t plan = planned(&args, NULL), released = planned(&args, NULL), sequence;
    ckd_args_t changes = CKD_ARGS_INIT;
    changes.s[0] = 3;
    assert_ok(ckd_bind(ckd, plan, &changes));
    assert_ok(ckd_sequence(ckd, (ckd_step_t[]){{released, NULL}, {plan, NULL}}, 2, 0, &sequence));
    assert_ok(ckd_release_plan(ckd, released));
    changes.s[0] = 5;
    changes.y = imported(memory->other);
    assert_ok(ckd_bind_step(ckd, sequence, 0, &changes));

    for (int round = 0; round < 2; round++) {
        restart_daemon("");
        assert_ok(ckd_run(ckd, round ? plan : sequence, NULL, NULL));
        assert_scaled(memory->y, 6);
        assert_scaled(memory->other, round ? 0 : 10);
    }
}

TEST(a_plan_keeps_its_instance_and_alignment) {
    ckd_args_t shifted = args;
    shifted.y.offset += sizeof(float);
    ckd_plan_t plan;
    ckd_result_t before = {.size = sizeof before}, after = before;
    assert_ok(ckd_plan(ckd, &problem, &shifted, NULL, &plan, &before));
    assert_ok(ckd_bind(ckd, plan, &args));
    restart_daemon("wrong");
    assert_ok(ckd_run(ckd, plan, &shifted, &after));
    assert_scaled((float *)((char *)memory + shifted.y.offset), 2);
    assert_string_equal(before.instance, after.instance);
}

TEST(the_daemons_memory_is_reported_lost) {
    ckd_args_t own = args;
    assert_ok(ckd_alloc(ckd, sizeof memory->y, &own.y));
    ckd_plan_t plan = planned(&own, NULL), sequence;
    assert_ok(ckd_sequence(ckd, &(ckd_step_t){plan, NULL}, 1, 0, &sequence));
    restart_daemon("");
    float value;
    assert_status(ckd_read(ckd, &value, own.y, sizeof value), CKD_LOST);
    assert_status(ckd_conv(ckd, &problem, &own, NULL), CKD_LOST);
    assert_status(ckd_run(ckd, sequence, NULL, NULL), CKD_LOST);
    assert_status(ckd_run(ckd, plan, NULL, NULL), CKD_LOST);
    assert_contains(ckd_error(), "y: buffer");
    assert_ok(ckd_release(ckd, own.y));

    assert_ok(ckd_bind(ckd, plan, &args));
    assert_ok(ckd_run(ckd, plan, NULL, NULL));
    assert_scaled(memory->y, 2);
    assert_ok(ckd_bind_step(ckd, sequence, 0, &args));
    assert_ok(ckd_run(ckd, sequence, NULL, NULL));
    assert_scaled(memory->y, 2);
}

TEST(work_in_flight_fails_and_is_not_repeated) {
    restart_daemon("held");
    ckd_plan_t held = planned(&args, "test:held"), plan = planned(&args, NULL);
    ckd_ticket_t first, second;
    hold();
    assert_ok(ckd_submit(ckd, held, NULL, 0, &first));
    assert_ok(ckd_submit(ckd, plan, NULL, 0, &second));
    wait_until_held();
    restart_daemon("");
    args.y = imported(memory->other);
    assert_ok(ckd_run(ckd, plan, &args, NULL));
    assert_status(ckd_wait(ckd, first, -1, NULL), CKD_CONNECTION);
    assert_status(ckd_wait(ckd, second, -1, NULL), CKD_CONNECTION);
    assert_scaled(memory->y, 0);
}

TEST(a_fault_costs_one_call) {
    restart_daemon("fault");
    ckd_plan_t plan = planned(&args, NULL), faulty = planned(&args, "test:fault");
    ckd_status_t status = ckd_run(ckd, faulty, NULL, NULL);
    assert_true(status == CKD_CONNECTION || status == CKD_DEVICE);
    assert_ok(ckd_run(ckd, plan, NULL, NULL));
    assert_scaled(memory->y, 2);
    assert_int_not_equal(ckd_run(ckd, faulty, NULL, NULL), CKD_OK);
    assert_contains(ckd_error(), "set aside");
}

TEST(calls_fail_while_there_is_no_daemon) {
    ckd_plan_t plan = planned(&args, NULL), other = planned(&args, NULL);
    kill_daemon();
    ckd_set_timeout(ckd, 50);
    assert_status(ckd_run(ckd, plan, NULL, NULL), CKD_CONNECTION);
    assert_ok(ckd_release_plan(ckd, other));
    start_daemon("");
    ckd_set_timeout(ckd, -1);
    assert_ok(ckd_run(ckd, plan, NULL, NULL));
    assert_scaled(memory->y, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(plans_sequences_and_bindings_come_back),
        WITH_DAEMON(a_plan_keeps_its_instance_and_alignment),
        WITH_DAEMON(the_daemons_memory_is_reported_lost),
        WITH_DAEMON(work_in_flight_fails_and_is_not_repeated),
        WITH_DAEMON(a_fault_costs_one_call),
        WITH_DAEMON(calls_fail_while_there_is_no_daemon),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
