#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "tests/client/fixture.h"

static bool is_readable(int fd, int milliseconds) {
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, milliseconds) == 1;
}

/* More than the daemon will queue, and than the socket holds in either direction. */
TEST(many_runs_can_be_outstanding) {
    enum { RUNS = 20000 };
    static ckd_ticket_t tickets[RUNS];
    ckd_plan_t plan = planned(&args, NULL);
    for (int i = 0; i < RUNS; i++) {
        args.s[0] = i;
        assert_ok(ckd_submit(ckd, plan, i % 100 == 99 ? &args : NULL, CKD_UNTIMED | CKD_MORE, &tickets[i]));
    }
    for (int i = RUNS - 1; i >= 0; i--)
        assert_ok(ckd_wait(ckd, tickets[i], -1, NULL));
    assert_scaled(memory->y, 2 * (RUNS - 1));
    assert_status(ckd_wait(ckd, tickets[0], 0, NULL), CKD_NOT_FOUND);
}

TEST(each_ticket_has_its_own_outcome) {
    ckd_plan_t plan = planned(&args, NULL);
    ckd_args_t outside = args;
    outside.y.offset = sizeof *memory;
    ckd_ticket_t bad, good;
    ckd_result_t result = {.size = sizeof result};
    assert_ok(ckd_submit(ckd, plan, &outside, 0, &bad));
    assert_ok(ckd_submit(ckd, plan, NULL, 0, &good));
    assert_ok(ckd_wait(ckd, good, -1, &result));
    assert_true(result.microseconds > 0 && *result.instance);
    assert_status(ckd_wait(ckd, bad, -1, NULL), CKD_INVALID);
    assert_contains(ckd_error(), "args.y");
}

TEST(the_descriptor_follows_the_tickets) {
    restart_daemon("held");
    ckd_plan_t held = planned(&args, "test:held"), plan = planned(&args, NULL);
    ckd_ticket_t ticket;
    int fd, again;
    assert_ok(ckd_poll_fd(ckd, &fd));
    hold();
    assert_ok(ckd_submit(ckd, held, NULL, 0, &ticket));
    assert_status(ckd_wait(ckd, ticket, 0, NULL), CKD_TIMEOUT);
    assert_status(ckd_wait(ckd, ticket, 5, NULL), CKD_TIMEOUT);
    assert_false(is_readable(fd, 0));
    lift_hold();
    assert_true(is_readable(fd, 60000));
    /* This takes the ticket's reply off the socket. */
    assert_ok(ckd_run(ckd, plan, NULL, NULL));
    assert_true(is_readable(fd, 0));
    assert_ok(ckd_wait(ckd, ticket, 0, NULL));
    assert_false(is_readable(fd, 0));

    restart_daemon("");
    assert_ok(ckd_submit(ckd, plan, NULL, CKD_MORE, &ticket));
    assert_ok(ckd_poll_fd(ckd, &again));
    assert_true(again == fd && is_readable(fd, 60000));
    assert_ok(ckd_wait(ckd, ticket, -1, NULL));
}

TEST(a_late_reply_is_not_taken_for_the_next) {
    ckd_plan_t plan = planned(&args, NULL), unmade;
    ckd_ref_t ref;
    static char large[4 << 20];
    signal_daemon(SIGSTOP);
    ckd_set_timeout(ckd, 10);
    assert_status(ckd_plan(ckd, &problem, &args, NULL, &unmade, NULL), CKD_TIMEOUT);
    assert_status(ckd_alloc(ckd, 100, &ref), CKD_TIMEOUT);
    assert_status(ckd_write(ckd, args.y, large, sizeof large), CKD_TIMEOUT); /* sent only in part */
    assert_status(ckd_run(ckd, plan, NULL, NULL), CKD_TIMEOUT);              /* not sent at all */
    signal_daemon(SIGCONT);

    ckd_set_timeout(ckd, -1);
    float back[LENGTH];
    assert_ok(ckd_read(ckd, back, args.x, sizeof back));
    assert_scaled(back, 1);
    assert_scaled(memory->y, 0);
    void *status;
    size_t size;
    assert_ok(ckd_call(ckd, "status", NULL, 0, &status, &size));
    assert_non_null(memmem(status, size, "\xa5plans\x01", 7));
    free(status);
}

static void *interrupt_when_held(void *unused) {
    wait_until_held();
    ckd_interrupt(ckd);
    return unused;
}

TEST(a_tuning_can_be_interrupted) {
    restart_daemon("held");
    hold();
    pthread_t thread;
    pthread_create(&thread, NULL, interrupt_when_held, NULL);
    assert_status(ckd_conv(ckd, &problem, &args, NULL), CKD_CANCELLED);
    pthread_join(thread, NULL);
    lift_hold();
    args.y = imported(memory->other);
    assert_ok(ckd_run(ckd, planned(&args, NULL), NULL, NULL));
    assert_scaled(memory->other, 2);
    assert_scaled(memory->y, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(many_runs_can_be_outstanding),       WITH_DAEMON(each_ticket_has_its_own_outcome),
        WITH_DAEMON(the_descriptor_follows_the_tickets), WITH_DAEMON(a_late_reply_is_not_taken_for_the_next),
        WITH_DAEMON(a_tuning_can_be_interrupted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
