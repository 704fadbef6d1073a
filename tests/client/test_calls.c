#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/fixture.h"

TEST(a_problem_is_tuned_once) {
    ckd_result_t result = {.size = sizeof result};
    assert_ok(ckd_conv(ckd, &problem, &args, &result));
    assert_scaled(memory->y, 2);
    assert_true(result.source == CKD_TUNED && result.tried > 0 && result.stored && result.microseconds > 0);
    assert_true(result.flops == 2 * LENGTH && result.bytes == 4 * (2 * LENGTH + 1));
    assert_ok(ckd_conv(ckd, &problem, &args, &result));
    assert_true(result.source == CKD_DB && result.tried == 0);
    assert_status(ckd_batchnorm(ckd, &problem, &args, NULL), CKD_INVALID);
}

static void count_progress(void *context, const ckd_progress_t *progress) {
    ckd_info_t info = {.size = sizeof info};
    assert_in_range(progress->done, 0, progress->total);
    assert_status(ckd_info(ckd, &info), CKD_INVALID);
    ++*(int *)context;
}

TEST(a_survey_reports_every_instance) {
    restart_daemon("wrong");
    int reports = 0, count;
    ckd_options_t options = {sizeof options, .survey = CKD_SURVEY_TIME, .progress = count_progress,
                             .context = &reports};
    ckd_result_t result = {.size = sizeof result};
    ckd_instance_t *listed;
    assert_ok(ckd_instances(ckd, &problem, NULL, &listed, &count));
    assert_ok(ckd_run_once(ckd, &problem, &args, &options, &result));
    assert_true(reports > 0 && result.instance_count == count);
    assert_string_equal(result.instances[0].name, result.instance);
    assert_string_equal(result.instances[count - 1].name, "test:wrong");
    assert_int_equal(result.instances[count - 1].status, CKD_WRONG_RESULT);
    free(result.instances);
    free(listed);
}

TEST(arguments_change_for_one_run_or_for_good) {
    ckd_plan_t plan = planned(&args, NULL);
    ckd_args_t changes = CKD_ARGS_INIT;
    changes.s[0] = 3;
    changes.y = imported(memory->other);
    assert_ok(ckd_run(ckd, plan, &changes, NULL));
    assert_ok(ckd_run(ckd, plan, NULL, NULL));
    assert_scaled(memory->other, 6);
    assert_scaled(memory->y, 2);
    assert_ok(ckd_bind(ckd, plan, &changes));
    assert_ok(ckd_run(ckd, plan, NULL, NULL));
    assert_scaled(memory->other, 6);
    assert_ok(ckd_release_plan(ckd, plan));
    assert_status(ckd_run(ckd, plan, NULL, NULL), CKD_NOT_FOUND);
}

TEST(a_sequence_outlives_its_plans) {
    ckd_plan_t plan = planned(&args, NULL), sequence;
    ckd_args_t second = args;
    second.x = args.y;
    second.y = imported(memory->other);
    assert_ok(ckd_sequence(ckd, (ckd_step_t[]){{plan, NULL}, {plan, &second}}, 2, CKD_OVERLAP, &sequence));
    assert_ok(ckd_release_plan(ckd, plan));
    ckd_result_t result = {.size = sizeof result};
    assert_ok(ckd_run(ckd, sequence, NULL, &result));
    assert_scaled(memory->other, 4);
    assert_true(result.flops == 4 * LENGTH && result.microseconds > 0);

    second.s[0] = 5;
    double times[2] = {0};
    assert_ok(ckd_bind_step(ckd, sequence, 1, &second));
    assert_ok(ckd_time_steps(ckd, sequence, times, 2));
    assert_scaled(memory->other, 20);
    assert_true(times[0] > 0 && times[1] > 0);
    assert_status(ckd_bind_step(ckd, sequence, 2, &second), CKD_INVALID);
    assert_status(ckd_sequence(ckd, &(ckd_step_t){plan, NULL}, 1, 0, &sequence), CKD_NOT_FOUND);
}

TEST(daemon_memory_takes_transfers_of_any_size) {
    enum { SIZE = 9 << 20 };
    static char data[SIZE], back[SIZE];
    for (int i = 0; i < SIZE; i += 997)
        data[i] = (char)i;
    ckd_ref_t ref;
    assert_ok(ckd_alloc(ckd, SIZE + 3, &ref));
    ref.offset = 4;
    assert_status(ckd_write(ckd, ref, data, SIZE), CKD_INVALID);
    assert_ok(ckd_read(ckd, back, ref, SIZE - 1));
    assert_true(back[0] == 0 && memcmp(back, back + 1, SIZE - 1) == 0);
    ref.offset = 3;
    assert_ok(ckd_write(ckd, ref, data, SIZE));
    assert_ok(ckd_read(ckd, back, ref, SIZE));
    assert_int_equal(memcmp(back, data, SIZE), 0);
    assert_ok(ckd_release(ckd, ref));
    assert_status(ckd_read(ckd, back, ref, 1), CKD_NOT_FOUND);
}

TEST(imports_of_one_allocation_share_a_buffer) {
    assert_true(args.x.buffer == args.y.buffer && args.y.offset == offsetof(memory_t, y));
    ckd_args_t overlapping = args;
    overlapping.y = imported(memory->x + 4);
    assert_status(ckd_conv(ckd, &problem, &overlapping, NULL), CKD_INVALID);
    assert_contains(ckd_error(), "overlaps x");
    assert_ok(ckd_release(ckd, overlapping.y));
    assert_ok(ckd_conv(ckd, &problem, &args, NULL));
}

TEST(mistakes_are_explained_and_cost_nothing) {
    ckd_t *none;
    ckd_ref_t ref;
    assert_status(ckd_connect("/nonexistent/socket", &none), CKD_CONNECTION);
    assert_contains(ckd_error(), "/nonexistent/socket");
    assert_status(ckd_conv(none, &problem, &args, NULL), CKD_INVALID);
    assert_status(ckd_import(ckd, &ref, &ref), CKD_INVALID);
    assert_contains(ckd_error(), "ckd_host_alloc");
    assert_status(ckd_import_fd(ckd, -1, 0, &ref), CKD_INVALID);
    int unsealed = memfd_create("unsealed", 0);
    assert_int_equal(ftruncate(unsealed, 4096), 0);
    assert_status(ckd_import_fd(ckd, unsealed, 0, &ref), CKD_INVALID);
    close(unsealed);
    assert_status(ckd_conv(ckd, &problem, &args, &(ckd_result_t){0}), CKD_INVALID);
    assert_contains(ckd_error(), "result.size");
    assert_status(ckd_conv(ckd, &(ckd_problem_t){sizeof problem, .rank = 4}, &args, NULL), CKD_INVALID);
    assert_contains(ckd_error(), "problem.rank");

    void *reply;
    size_t size;
    assert_status(ckd_call(ckd, "status", "\x81", 1, &reply, &size), CKD_PROTOCOL);
    assert_status(ckd_call(ckd, "nothing", NULL, 0, &reply, &size), CKD_NOT_FOUND);
    assert_ok(ckd_call(ckd, "hello", "\x81\xa7version\x01", 10, &reply, &size));
    assert_non_null(memmem(reply, size, "\xa4host", 5));
    free(reply);
}

TEST(an_older_result_is_not_overrun) {
    ckd_result_t result = {.size = offsetof(ckd_result_t, instance), .instance = "untouched"};
    assert_ok(ckd_conv(ckd, &problem, &args, &result));
    assert_true(result.microseconds > 0 && result.size == offsetof(ckd_result_t, instance));
    assert_string_equal(result.instance, "untouched");
}

static void *run_often(void *plan) {
    for (int i = 0; i < 100; i++)
        if (ckd_run(ckd, *(ckd_plan_t *)plan, NULL, NULL) != CKD_OK)
            return plan;
    return NULL;
}

TEST(threads_may_share_a_connection) {
    ckd_plan_t plan = planned(&args, NULL);
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, run_often, &plan);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    assert_scaled(memory->y, 2);
}

TEST(a_child_cannot_spoil_its_parents_connection) {
    ckd_plan_t plan = planned(&args, NULL);
    pid_t child = fork();
    if (child == 0) {
        bool refused = ckd_run(ckd, plan, NULL, NULL) == CKD_INVALID;
        ckd_interrupt(ckd);
        ckd_disconnect(ckd);
        _exit(!(refused && ckd_connect(socket_path, &ckd) == CKD_OK));
    }
    int status;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    assert_ok(ckd_conv(ckd, &problem, &args, NULL));
    assert_scaled(memory->y, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(a_problem_is_tuned_once),
        WITH_DAEMON(a_survey_reports_every_instance),
        WITH_DAEMON(arguments_change_for_one_run_or_for_good),
        WITH_DAEMON(a_sequence_outlives_its_plans),
        WITH_DAEMON(daemon_memory_takes_transfers_of_any_size),
        WITH_DAEMON(imports_of_one_allocation_share_a_buffer),
        WITH_DAEMON(mistakes_are_explained_and_cost_nothing),
        WITH_DAEMON(an_older_result_is_not_overrun),
        WITH_DAEMON(threads_may_share_a_connection),
        WITH_DAEMON(a_child_cannot_spoil_its_parents_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
