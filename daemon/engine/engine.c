#include "daemon/engine/engine.h"

#include <math.h>

#include "base/allocate.h"
#include "base/machine.h"
#include "daemon/engine/gate.h"
#include "daemon/engine/pacer.h"
#include "daemon/engine/streams.h"

enum {
    /* What the device is given ahead: enough to keep it fed, and little for a newcomer to wait behind. */
    AHEAD_US = 1000,
    MAX_FLYING = 128,
    LAUNCH_US = 4,      /* the least that a job costs */
    JOBS_PER_MARK = 32, /* untimed jobs share the event that shows their end */
    MAX_EVENTS = 2 * MAX_FLYING,
    IN_STREAM_BYTES = 4 << 20, /* the most that is copied between kernels */
    COPY_BYTES_PER_US = 20000,

    TIGHT_POLL_NS = 30 * NS_PER_US, /* a lone short job is awaited without a look at the sockets */
    GPU_SPIN_NS = 300 * NS_PER_US,
    HOST_SPIN_NS = 40 * NS_PER_US, /* there, spinning takes a processor from the kernels */
    MIN_NAP_NS = 30 * NS_PER_US,
    MAX_NAP_NS = NS_PER_MS,
    WATCH_NS = 100 * NS_PER_MS,    /* while the device works, the loop turns at least this often */
    THINKING_NS = 200 * NS_PER_US, /* a client quiet for longer is not about to send its next request */
};

static struct {
    device_t *device;
    vitals_t *vitals;
    engine_fatal_t fatal;
    memory_t counters;
    int64_t hang_ns, spin_ns;

    link_t queues;  /* those with jobs */
    double turn_us; /* how much the last queue chosen had been served: where a newcomer starts */
    link_t flying;
    int flying_count, flying_copies;
    double flying_us;
    int64_t progress_at; /* when the device last finished something, or was given it while idle */
    int64_t stepped_at;

    int64_t lent_at, clients_turn_until;
    event_t *spare_events[MAX_EVENTS];
    int spare_event_count;
} engine;

bool engine_start(uv_loop_t *loop, device_t *device, vitals_t *vitals, double hang_seconds,
                  engine_fatal_t fatal, failure_t *failure) {
    engine.device = device;
    engine.vitals = vitals;
    engine.fatal = fatal;
    engine.hang_ns = (int64_t)(hang_seconds * NS_PER_S);
    engine.spin_ns = device->info.target.vendor == VENDOR_HOST ? HOST_SPIN_NS : GPU_SPIN_NS;
    list_init(&engine.queues);
    list_init(&engine.flying);
    gate_start(loop, device);
    return streams_start(device, failure) &&
           device_alloc(device, MAX_COUNTER_BYTES, &engine.counters, failure) &&
           device_fill(device, NULL, engine.counters.address, 0, MAX_COUNTER_BYTES, failure) &&
           ferry_start(device, failure) && pacer_start(loop, failure);
}

void engine_stop(void) {
    while (engine.spare_event_count)
        engine.device->driver->event_destroy(engine.device, engine.spare_events[--engine.spare_event_count]);
    streams_stop(engine.device);
    device_release(engine.device, &engine.counters);
    ferry_stop();
    gate_stop();
    pacer_stop();
}

static bool clients_are_busy(void) {
    return engine.flying_count || !list_empty(&engine.queues);
}

bool engine_idle(void) {
    return !clients_are_busy() && ferry_idle() && gate_state() == GATE_OPEN;
}

region_t engine_counters(void) {
    return (region_t){engine.counters.address, MAX_COUNTER_BYTES};
}

bool engine_is_careful(void) {
    return engine.vitals->careful_until && now_ns() < engine.vitals->careful_until;
}

void job_queue_init(job_queue_t *queue) {
    *queue = (job_queue_t){0};
    list_init(&queue->link);
    list_init(&queue->jobs);
}

void engine_submit(job_queue_t *queue, job_t *job) {
    if (list_empty(&queue->jobs)) {
        queue->served_us = fmax(queue->served_us, engine.turn_us);
        list_append(&engine.queues, &queue->link);
    }
    job->queue = queue;
    job->is_queued = true;
    if (job->cargo)
        job->expected_us = (double)job->cargo->bytes / COPY_BYTES_PER_US;
    job->start = job->end = NULL;
    job->failure = NULL;
    job->expected_us = fmin(fmax(job->expected_us, LAUNCH_US), 1e9);
    list_append(&queue->jobs, &job->link);
}

bool engine_withdraw(job_t *job) {
    if (!job->is_queued)
        return false;
    list_remove(&job->link);
    if (list_empty(&job->queue->jobs))
        list_remove(&job->queue->link);
    job->is_queued = false;
    return true;
}

static job_t *first_job(const job_queue_t *queue) {
    return OWNER(queue->jobs.next, job_t, link);
}

/* Copying in the kernels' stream is quickest, since nothing is polled for in between. But no kernel runs
 * meanwhile, so it is for a client that has the device to itself. */
static bool takes_stream(const job_queue_t *queue) {
    const cargo_t *cargo = first_job(queue)->cargo;
    return !cargo || (cargo->is_pinned && cargo->bytes <= IN_STREAM_BYTES && gate_state() == GATE_OPEN &&
                      engine.queues.next == engine.queues.previous && engine.flying_count == queue->flying);
}

/* NULL if none has a job that could go into the stream. */
static job_queue_t *neediest_queue(void) {
    job_queue_t *neediest = NULL;
    LIST_EACH(at, &engine.queues) {
        job_queue_t *queue = OWNER(at, job_queue_t, link);
        if (first_job(queue)->resumes)
            return queue;
        if (!queue->is_ferried && takes_stream(queue) &&
            (!neediest || queue->served_us < neediest->served_us))
            neediest = queue;
    }
    return neediest;
}

static bool awaits_ferry(const job_queue_t *queue) {
    return !queue->is_ferried && !queue->flying && !takes_stream(queue);
}

static bool any_awaits_ferry(void) {
    LIST_EACH(at, &engine.queues) {
        if (awaits_ferry(OWNER(at, job_queue_t, link)))
            return true;
    }
    return false;
}

static void on_ferried(void *context, const failure_t *failure) {
    job_t *job = context;
    job->queue->is_ferried = false;
    job->queue->served_us = fmax(job->queue->served_us, engine.turn_us);
    job->done(job, failure);
}

static void ferry_copies(void) {
    LIST_EACH(at, &engine.queues) {
        job_queue_t *queue = OWNER(at, job_queue_t, link);
        if (!awaits_ferry(queue))
            continue;
        job_t *job = first_job(queue);
        engine_withdraw(job);
        queue->is_ferried = true;
        ferry_send(job->cargo, on_ferried, job);
    }
}

/* A time would count the work of whatever ran beside it. */
static bool runs_alone(const job_t *job) {
    return !job->cargo && (job->timed || !job->is_independent);
}

static job_t *take_next_job(job_queue_t *neediest) {
    job_t *job = first_job(neediest);
    engine.turn_us = neediest->served_us;
    neediest->served_us += job->expected_us;
    engine_withdraw(job);
    job->stream = neediest->stream =
        streams_enter(runs_alone(job), neediest->flying ? neediest->stream : NULL);
    engine.vitals->metrics.overlapped += streams_are_spread();
    return job;
}

static event_t *mark(stream_t *stream) {
    failure_t failure;
    event_t *event = engine.spare_event_count ? engine.spare_events[--engine.spare_event_count]
                                              : engine.device->driver->event_create(engine.device, &failure);
    if (!event || !engine.device->driver->event_record(engine.device, event, stream, &failure))
        engine.fatal(EXIT_FAULT, &failure);
    return event;
}

static void set_deadline(int64_t since) {
    engine.progress_at = since;
    /* Work that is known to be long gets time to match. */
    int64_t allowance = engine.hang_ns + (int64_t)(10 * NS_PER_US * engine.flying_us);
    atomic_store_explicit(&engine.vitals->deadline, since + allowance, memory_order_relaxed);
}

static void note_culprit(const culprit_t *culprit) {
    culprit_t *running = &engine.vitals->running;
    if (culprit && engine.flying_count == engine.flying_copies)
        *running = *culprit;
    else if (!culprit || !culprits_equal(culprit, running))
        running->instance[0] = '\0';
}

static bool enqueue(const job_t *job, failure_t *failure) {
    if (job->cargo)
        return cargo_enqueue(job->cargo, job->stream, failure);
    if (job->graph)
        return graph_enqueue(job->graph, job->stream, failure);
    for (int i = 0; i < job->bound_count; i++)
        if (!bound_enqueue(job->bounds[i], job->stream, job->overlap && i > 0, failure))
            return false;
    return true;
}

static void launch(job_t *job, int64_t now) {
    if (!job->cargo || !engine.flying_count)
        note_culprit(job->culprit);
    engine.flying_copies += job->cargo != NULL;
    job->queue->flying++;
    engine.flying_us += job->expected_us;
    set_deadline(engine.flying_count++ ? engine.progress_at : now);
    list_append(&engine.flying, &job->link);

    if (job->timed)
        job->start = mark(job->stream);
    failure_t failure;
    if (!enqueue(job, &failure)) {
        /* Its earlier launches may be running, so it still ends in its turn. */
        job->failure = new_zeroed(1, sizeof failure);
        *job->failure = failure;
        uint64_t counters = job->private_counters ? job->private_counters : engine.counters.address;
        if (!device_fill(engine.device, job->stream, counters, 0, MAX_COUNTER_BYTES, NULL))
            engine.fatal(EXIT_FAULT, &failure);
    }
}

/* NULL if none may launch now. */
static job_queue_t *next_queue(void) {
    bool has_room = !engine.flying_count ||
                    (engine.flying_count < MAX_FLYING && engine.flying_us < AHEAD_US && !engine_is_careful());
    job_queue_t *queue = has_room ? neediest_queue() : NULL;
    return queue && runs_alone(first_job(queue)) && streams_are_spread() ? NULL : queue;
}

/* A short job's reply must not wait for the end of a long one. Copies count with their own run. */
static bool needs_mark_between(const job_t *job, const job_t *next) {
    if (job->stream != next->stream)
        return true;
    return job->cargo || next->cargo ? job->context != next->context : next->expected_us > AHEAD_US / 10.0;
}

/* Launches up to a mark and no further, so that replies to earlier jobs are not kept waiting. */
static void launch_some(int64_t now) {
    job_t *job = NULL;
    job_queue_t *queue;
    for (int count = 0; count < JOBS_PER_MARK && (queue = next_queue()); count++) {
        job_t *next = take_next_job(queue);
        if (job && !job->end && needs_mark_between(job, next))
            job->end = mark(job->stream);
        launch(job = next, now);
        if (job->timed)
            job->end = mark(job->stream);
    }
    if (job && !job->end)
        job->end = mark(job->stream);
}

static void land(job_t *job) {
    failure_t failure;
    engine.flying_count--;
    engine.flying_copies -= job->cargo != NULL;
    job->queue->flying--;
    streams_leave(job->stream, runs_alone(job));
    engine.flying_us = engine.flying_count ? engine.flying_us - job->expected_us : 0;
    if (job->start && !engine.device->driver->event_elapsed(engine.device, job->start, job->end,
                                                            &job->microseconds, &failure))
        engine.fatal(EXIT_FAULT, &failure);
    if (job->start)
        engine.spare_events[engine.spare_event_count++] = job->start;
    if (job->end)
        engine.spare_events[engine.spare_event_count++] = job->end;
    failure_t *own_failure = job->failure;
    job->done(job, own_failure);
    free(own_failure);
}

/* In the order of launching, whatever their streams, so that others' progress cannot hide a hang. */
static bool land_up_to_mark(void) {
    link_t *marked = engine.flying.next;
    while (!OWNER(marked, job_t, link)->end)
        marked = marked->next;
    failure_t failure;
    event_state_t state =
        engine.device->driver->event_poll(engine.device, OWNER(marked, job_t, link)->end, &failure);
    if (state == EVENT_FAILED)
        engine.fatal(EXIT_FAULT, &failure);
    if (state == EVENT_PENDING)
        return false;
    for (bool last = false; !last;) {
        link_t *link = list_take(&engine.flying);
        last = link == marked;
        land(OWNER(link, job_t, link));
    }
    set_deadline(now_ns());
    if (!engine.flying_count)
        atomic_store_explicit(&engine.vitals->deadline, 0, memory_order_relaxed);
    return true;
}

static bool awaits_one_short_job(void) {
    return engine.flying_count == 1 && list_empty(&engine.queues) && engine.spin_ns > HOST_SPIN_NS &&
           engine.flying_us * NS_PER_US < TIGHT_POLL_NS && now_ns() - engine.progress_at < TIGHT_POLL_NS;
}

/* Returns whether clients may launch. */
static bool tend_gate(int64_t now) {
    switch (gate_state()) {
    case GATE_OPEN:
        return true;
    case GATE_WANTED:
        if (now < engine.clients_turn_until && (clients_are_busy() || gate_idle_ns() < THINKING_NS))
            return true;
        if (!engine.flying_count) {
            engine.vitals->running = gate_applicant();
            set_deadline(engine.lent_at = now);
            gate_move_to(GATE_HELD);
        }
        return false;
    case GATE_HELD:
        return false;
    case GATE_RETURNED:
        engine.vitals->deadline = 0;
        engine.clients_turn_until = now + (now - engine.lent_at);
        gate_move_to(GATE_OPEN);
        return true;
    }
    return false;
}

static void check_health(int64_t now) {
    failure_t why;
    if (device_faulted(engine.device, &why))
        engine.fatal(EXIT_FAULT, &why);
    int64_t deadline = engine.vitals->deadline;
    if (deadline && now > deadline) {
        failure_set(&why, STATUS_DEVICE, "a kernel has hung: it did not end within %.1f s",
                    (double)(now - engine.progress_at) / NS_PER_S);
        engine.fatal(EXIT_HANG, &why);
    }
}

/* A longer gap between turns means that the process was stopped or frozen, and the work perhaps with it. */
static void excuse_pause(int64_t now) {
    int64_t paused = now - engine.stepped_at - WATCH_NS;
    engine.stepped_at = now;
    if (paused <= 0 || !engine.vitals->deadline)
        return;
    engine.lent_at = smaller_of(engine.lent_at + paused, now);
    set_deadline(smaller_of(engine.progress_at + paused, now));
}

void engine_step(void) {
    int64_t now = now_ns();
    excuse_pause(now);
    if (clients_are_busy())
        gate_note_clients(true, now);
    ferry_step();
    if (tend_gate(now))
        launch_some(now);
    while (engine.flying_count && (land_up_to_mark() || awaits_one_short_job()))
        continue;
    ferry_copies();
    check_health(now);
    gate_note_clients(clients_are_busy(), now_ns());
}

static int64_t next_poll(int64_t since, int64_t now) {
    int64_t nap = (now - since) / 32;
    return now + (nap < MIN_NAP_NS ? MIN_NAP_NS : nap > MAX_NAP_NS ? MAX_NAP_NS : nap);
}

/* A nap would add a tenth to a small network's run. */
static int64_t spin_allowance(void) {
    bool ends_soon = engine.spin_ns > HOST_SPIN_NS && engine.flying_us < 2 * AHEAD_US;
    return engine.spin_ns + (ends_soon ? (int64_t)(engine.flying_us * NS_PER_US) : 0);
}

void engine_pace(void) {
    int64_t now = now_ns(), ferrying_since = ferry_polling_since();
    gate_state_t gate = gate_state();
    bool copy_is_due = any_awaits_ferry() || (ferrying_since && now - ferrying_since < engine.spin_ns);
    bool is_waiting =
        gate == GATE_HELD || (engine.flying_count && now - engine.progress_at > spin_allowance() &&
                              (gate == GATE_WANTED || !next_queue()));
    bool news_is_near = engine.flying_count || next_queue() || gate != GATE_OPEN ||
                        (ferry_idle() && gate_idle_ns() < engine.spin_ns);
    if (copy_is_due || (news_is_near && !is_waiting))
        pacer_spin();
    else if (ferrying_since)
        pacer_sleep_until(next_poll(ferrying_since, now), now);
    else if (gate == GATE_HELD)
        pacer_sleep_until(now + WATCH_NS / 2, now);
    else
        pacer_sleep_until(engine.flying_count ? next_poll(engine.progress_at, now) : 0, now);
}
