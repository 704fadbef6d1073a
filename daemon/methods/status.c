/* The methods in which the daemon describes itself. */
#include <glob.h>
#include <inttypes.h>

#include "base/allocate.h"
#include "base/files.h"
#include "base/machine.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/sequence.h"
#include "daemon/methods/service.h"
#include "daemon/methods/sharing.h"

static void pack_identity(packer_t *packer) {
    const device_info_t *info = &service.device->info;
    pack_text(packer, "release", CKD_VERSION_TEXT);
    pack_text(packer, "driver", info->driver);
    pack_int(packer, "index", info->index);
    pack_text(packer, "device", info->model);
    pack_text(packer, "arch", info->target.arch);
    pack_text(packer, "uuid", info->uuid);
    pack_text(packer, "runtime", info->runtime);
    pack_text(packer, "db", service.options->db);
    pack_text(packer, "db_device", info->db_name);
}

static void pack_limits(packer_t *packer) {
    pack_map(packer, "limits");
    pack_int(packer, "message_bytes", MESSAGE_MAX_BYTES);
    pack_int(packer, "message_values", MESSAGE_MAX_VALUES);
    pack_int(packer, "message_depth", MESSAGE_MAX_DEPTH);
    pack_int(packer, "read_bytes", TRANSFER_MAX_BYTES);
    pack_int(packer, "connections", MAX_CONNECTIONS);
    pack_int(packer, "user_connections", quota_limit(QUOTA_CONNECTIONS));
    pack_int(packer, "user_buffers", quota_limit(QUOTA_BUFFERS));
    pack_int(packer, "user_plans", quota_limit(QUOTA_PLANS));
    pack_int(packer, "user_steps", quota_limit(QUOTA_STEPS));
    pack_int(packer, "user_memory_bytes", quota_limit(QUOTA_MEMORY));
    pack_int(packer, "user_host_bytes", quota_limit(QUOTA_HOST));
    pack_int(packer, "user_pinned_bytes", quota_limit(QUOTA_PINNED));
    pack_int(packer, "copies", MAX_COPIES);
    pack_int(packer, "sequence_steps", MAX_SEQUENCE_STEPS);
    pack_int(packer, "queued_requests", MAX_QUEUED_REQUESTS);
    pack_int(packer, "queued_bytes", MAX_QUEUED_BYTES);
    pack_int(packer, "queued_descriptors", MAX_QUEUED_DESCRIPTORS);
    pack_int(packer, "unread_bytes", MAX_UNREAD_BYTES);
    pack_end(packer);
}

bool method_hello(request_t *request, fields_t *fields) {
    int64_t version = field_int(fields, "version", INT64_MIN, INT64_MAX, PROTOCOL_VERSION);
    /* A later version may have keys of its own, so its number is judged first. */
    if (version != PROTOCOL_VERSION)
        return FAIL(fields->failure, STATUS_UNSUPPORTED, "version: this daemon speaks %d, not %" PRId64,
                    PROTOCOL_VERSION, version);
    if (!fields_close(fields))
        return false;
    packer_t *packer = request_begin_reply(request);
    pack_int(packer, "version", PROTOCOL_VERSION);
    pack_identity(packer);
    pack_int(packer, "memory", service.device->info.memory_bytes);
    pack_int(packer, "epoch", service.epoch);
    pack_limits(packer);
    return request_end_reply(request);
}

/* The parts that may block. */
typedef struct {
    errand_t errand;
    int64_t free_bytes, resident_bytes, descriptors;
    tuning_db_status_t db;
    compiler_status_t compiler;
} inquiry_t;

static int64_t count_descriptors(void) {
    glob_t found = {0};
    glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found);
    int64_t count = found.gl_pathc ? (int64_t)found.gl_pathc - 1 : 0; /* one was the folder's own */
    globfree(&found);
    return count;
}

static bool inquire(errand_t *errand, failure_t *failure) {
    (void)failure;
    inquiry_t *inquiry = (inquiry_t *)errand;
    inquiry->free_bytes = service.device->driver->free_bytes(service.device);
    inquiry->resident_bytes = file_number("/proc/self/status", "VmRSS") * 1024;
    inquiry->descriptors = count_descriptors();
    tuning_db_status(service.db, &inquiry->db);
    inquiry->compiler = compiler_status(service.compiler);
    return true;
}

static void pack_clients(packer_t *packer) {
    const metrics_t *metrics = &service.vitals->metrics;
    pack_int(packer, "clients", quota_in_use(QUOTA_CONNECTIONS));
    pack_int(packer, "buffers", quota_in_use(QUOTA_BUFFERS));
    pack_int(packer, "plans", quota_in_use(QUOTA_PLANS));
    pack_int(packer, "connections_total", metrics->connections);
    pack_int(packer, "dropped_connections_total", metrics->dropped_connections);
    pack_int(packer, "requests_total", metrics->requests);
    pack_int(packer, "errors_total", metrics->errors);
    pack_int(packer, "runs_total", metrics->runs);
    pack_int(packer, "overlapped_total", metrics->overlapped);
    pack_double(packer, "latency_p50_us", histogram_quantile(&metrics->run_latency, 0.5));
    pack_double(packer, "latency_p99_us", histogram_quantile(&metrics->run_latency, 0.99));
    pack_double(packer, "latency_max_us", histogram_quantile(&metrics->run_latency, 1));
}

static void pack_memory(packer_t *packer, const inquiry_t *inquiry) {
    pack_int(packer, "memory_bytes", service.device->info.memory_bytes);
    pack_int(packer, "free_bytes", inquiry->free_bytes);
    pack_int(packer, "allocated_bytes", quota_in_use(QUOTA_MEMORY));
    pack_int(packer, "imported_bytes", quota_in_use(QUOTA_IMPORTED));
    pack_int(packer, "host_bytes", quota_in_use(QUOTA_HOST));
    pack_int(packer, "pinned_bytes", quota_in_use(QUOTA_PINNED));
    pack_int(packer, "shared_bytes", contents_bytes());
    pack_int(packer, "spared_bytes", contents_spared_bytes());
    pack_int(packer, "workspace_bytes", workspaces_bytes());
    pack_int(packer, "scratch_bytes", tuner_status(service.tuner).scratch_bytes);
    pack_int(packer, "resident_bytes", inquiry->resident_bytes);
    pack_int(packer, "descriptors", inquiry->descriptors);
}

static void pack_tuning(packer_t *packer, const inquiry_t *inquiry) {
    const metrics_t *metrics = &service.vitals->metrics;
    tuner_status_t tuner = tuner_status(service.tuner);
    int64_t lookups = metrics->hits + metrics->misses;
    pack_int(packer, "hits_total", metrics->hits);
    pack_int(packer, "misses_total", metrics->misses);
    pack_double(packer, "hit_rate", lookups ? (double)metrics->hits / (double)lookups : 0);
    pack_int(packer, "stale_total", metrics->stale);
    pack_int(packer, "predictions_total", metrics->predictions);
    pack_int(packer, "tunings_total", metrics->tunings);
    pack_int(packer, "shared_tunings_total", metrics->shared_tunings);
    pack_int(packer, "failed_tunings_total", metrics->failed_tunings);
    pack_int(packer, "checks_total", metrics->checks);
    pack_int(packer, "wrong_results_total", metrics->wrong_results);
    pack_int(packer, "tunings_waiting", tuner.waiting);
    pack_int(packer, "tunings_background", tuner.background);

    pack_int(packer, "db_records", inquiry->db.records);
    pack_int(packer, "db_unwritten", inquiry->db.unwritten);
    pack_int(packer, "db_set_aside_total", inquiry->db.set_aside);
    pack_text(packer, "db_trouble", inquiry->db.trouble);

    pack_text(packer, "cache", inquiry->compiler.cache ? inquiry->compiler.cache : "");
    pack_text(packer, "cache_trouble", inquiry->compiler.cache_error);
    pack_int(packer, "kernels_compiled_total", inquiry->compiler.compiled);
    pack_int(packer, "kernels_cached_total", inquiry->compiler.cached);
    pack_int(packer, "kernels_failed_total", inquiry->compiler.failed);
    pack_int(packer, "kernels_pending", inquiry->compiler.pending);
}

static void pack_faults(packer_t *packer) {
    const vitals_t *vitals = service.vitals;
    pack_int(packer, "faults_total", vitals->faults);
    pack_int(packer, "hangs_total", vitals->hangs);
    pack_int(packer, "restarts_total", vitals->restarts);
    pack_text(packer, "last_fault", vitals->last_fault);
    pack_array(packer, "set_aside");
    for (int i = 0; i < vitals->set_aside_count; i++)
        pack_text(packer, NULL, vitals->set_aside[i].instance);
    pack_end(packer);
}

static void reply_with_status(errand_t *errand, const failure_t *failure) {
    (void)failure;
    packer_t *packer = request_begin_reply(errand->request);
    pack_identity(packer);
    pack_int(packer, "uptime_seconds", (now_ns() - service.vitals->started_at) / NS_PER_S);
    pack_clients(packer);
    pack_memory(packer, (inquiry_t *)errand);
    pack_tuning(packer, (inquiry_t *)errand);
    pack_faults(packer);
    request_end_reply(errand->request);
}

bool method_status(request_t *request, fields_t *fields) {
    return fields_close(fields) && request_offload(request, LANE_STATUS, new_zeroed(1, sizeof(inquiry_t)),
                                                   inquire, reply_with_status);
}
