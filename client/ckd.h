/* libckd: run convolutions and batchnorms on the GPU that the ckd daemon owns.
 *
 *     ckd_problem_t problem = {.size = sizeof problem, .op = CKD_FWD, .type = CKD_F16, .rank = 2, .batch = 8,
 *                              .in_channels = 64, .out_channels = 64, .input = {56, 56}, .filter = {3, 3}};
 *     ckd_args_t args = CKD_ARGS_INIT;
 *     ckd_result_t result = {.size = sizeof result};
 *     ckd_t *ckd;
 *
 *     ckd_connect(NULL, &ckd);
 *     ckd_import(ckd, device_x, &args.x);   // likewise w and y
 *     if (ckd_conv(ckd, &problem, &args, &result) == CKD_OK)
 *         printf("%.1f us, %s\n", result.microseconds, result.instance);
 *     else
 *         printf("%s\n", ckd_error());
 *
 * Finish your own writes to a tensor before a call that reads it. When the call returns, results are
 * complete.
 *
 * Structs start with their size, so that later releases can add fields. Zero the rest, and set what you need.
 *
 * The library never prints, exits, raises SIGPIPE or starts a thread.
 *
 * Threads may share a connection, but its calls take turns: for concurrency, open one each. After fork, the
 * child may call only ckd_disconnect on an inherited connection, which leaves the parent's intact.
 *
 * If the daemon restarts, calls in flight fail with CKD_CONNECTION or CKD_DEVICE, and may or may not have
 * run; none is ever repeated. The next call reconnects, and imports and plans keep working. Memory from
 * ckd_alloc is gone, and whatever names it fails with CKD_LOST. */
#ifndef CKD_H
#define CKD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CKD_API __attribute__((visibility("default")))

/* Errors */

typedef enum {
    CKD_OK,
    CKD_INVALID,      /* the call is wrong; the message names the field */
    CKD_UNSUPPORTED,  /* valid, but not for this device, instance or version */
    CKD_NOT_FOUND,    /* no such buffer, plan, ticket or instance */
    CKD_LIMIT,        /* past a stated limit */
    CKD_NO_MEMORY,    /* the device or the host is out of memory */
    CKD_DEVICE,       /* the driver refused, or a kernel faulted or hung */
    CKD_COMPILER,     /* the daemon has no compiler, or it failed */
    CKD_WRONG_RESULT, /* an instance did not pass its check */
    CKD_DATABASE,     /* the tuning database could not be read or written */
    CKD_PROTOCOL,     /* not a well-formed message */
    CKD_CONNECTION,   /* the daemon cannot be reached, or went away */
    CKD_TIMEOUT,      /* no answer in the time allowed */
    CKD_CANCELLED,    /* ckd_interrupt was called */
    CKD_LOST,         /* memory that the daemon held ended with its worker */
    CKD_SYSTEM        /* the operating system refused */
} ckd_status_t;

/* Why this thread's last failed call failed. */
CKD_API const char *ckd_error(void);
CKD_API const char *ckd_status_name(ckd_status_t status);
CKD_API const char *ckd_version(void);

/* Connections */

typedef struct ckd ckd_t;

/* A NULL path means $CKD_SOCKET, or else /run/ckd/ckd.sock. Gives up on a daemon that is silent for 30 s. */
CKD_API ckd_status_t ckd_connect(const char *socket_path, ckd_t **ckd);

/* A private daemon: one for this user, which is a child of this process. */
typedef struct {
    size_t size;
    const char *device, *db; /* as for ckd's --device and --db, or NULL for their defaults */
    const char *socket;      /* NULL: in a new temporary folder */
    const char *program;     /* NULL: the ckd installed with this library or program, else the PATH's */
    bool if_absent;          /* use the daemon at ckd_connect's default path instead, if there is one */
    bool log;                /* let it write its warnings to this process's standard error */
} ckd_daemon_t;

/* Starts one, and connects to it. It ends with this connection or this process, however that ends. Safe with
 * a GPU open and other threads running. `daemon` may be NULL. */
CKD_API ckd_status_t ckd_start(const ckd_daemon_t *daemon, ckd_t **ckd);

/* The same with only `if_absent`. A daemon that refuses this user is an error, and is not replaced. */
CKD_API ckd_status_t ckd_connect_or_start(ckd_t **ckd);

/* Releases the connection's buffers and plans, and ends a daemon that it started. No other call on it may be
 * in progress. Accepts NULL. */
CKD_API void ckd_disconnect(ckd_t *ckd);

/* Bounds each later call; negative, the default, for no bound. A call that runs out withdraws its request and
 * fails with CKD_TIMEOUT. A kernel that had started still finishes, before any later run of this connection.
 */
CKD_API void ckd_set_timeout(ckd_t *ckd, int milliseconds);

/* Makes the call that is waiting for the daemon, or else the next one that does, withdraw its request and
 * fail with CKD_CANCELLED. Safe in a signal handler and from any thread. */
CKD_API void ckd_interrupt(ckd_t *ckd);

typedef struct {
    size_t size;
    char release[32];
    char driver[16];  /* "hip", "cuda" or "host" */
    char device[128]; /* the model */
    char arch[32];
    char uuid[40];
    char runtime[64];
    char db[4096];
    int64_t index; /* among the driver's devices */
    int64_t memory_bytes;
    int64_t private_pid; /* of the daemon, if this connection started it; else 0 */
    char socket[108];    /* where more connections can reach the same daemon */
} ckd_info_t;

CKD_API ckd_status_t ckd_info(ckd_t *ckd, ckd_info_t *info);

/* Memory */

/* A place in device memory. Add to the offset to reach further into the same buffer. */
typedef struct {
    uint32_t buffer; /* 0: none */
    int64_t offset;  /* in bytes */
} ckd_ref_t;

/* Shares the allocation that holds `pointer`, which is from hipMalloc, cudaMalloc or ckd_host_alloc. Import
 * once and keep the reference; release it before freeing the memory. */
CKD_API ckd_status_t ckd_import(ckd_t *ckd, const void *pointer, ckd_ref_t *ref);

/* Shares a hipIpcMemHandle_t or cudaIpcMemHandle_t. The reference is to the allocation's base. */
CKD_API ckd_status_t ckd_import_handle(ckd_t *ckd, const void *handle, ckd_ref_t *ref);

/* Shares a memfd sealed against shrinking (host), or an exported virtual-memory allocation of `size` bytes
 * (CUDA). The caller may close the descriptor afterwards. */
CKD_API ckd_status_t ckd_import_fd(ckd_t *ckd, int fd, int64_t size, ckd_ref_t *ref);

/* Zeroed device memory that the daemon holds, for programs without a GPU runtime. */
CKD_API ckd_status_t ckd_alloc(ckd_t *ckd, int64_t size, ckd_ref_t *ref);

/* Copy to and from any buffer of the device's, after this connection's earlier runs. */
CKD_API ckd_status_t ckd_write(ckd_t *ckd, ckd_ref_t to, const void *from, size_t size);
CKD_API ckd_status_t ckd_read(ckd_t *ckd, void *to, ckd_ref_t from, size_t size);

typedef struct {
    ckd_ref_t device;
    void *host; /* any memory of this process */
    size_t size;
} ckd_copy_t;

/* At most 4096 of each. The uploads are made in order, then the run if there is one, then the downloads. */
typedef struct {
    size_t size;
    const ckd_copy_t *uploads, *downloads; /* to the device, and from it */
    int upload_count, download_count;
} ckd_copies_t;

/* Many in one round trip. */
CKD_API ckd_status_t ckd_copy(ckd_t *ckd, const ckd_copies_t *copies);

/* Makes the content of a buffer from ckd_alloc final: nothing can write to it any more. The device holds one
 * copy for all of this user's shared buffers that are equal, in any process. Plans that name the buffer must
 * be bound to it again. */
CKD_API ckd_status_t ckd_share(ckd_t *ckd, ckd_ref_t ref);

/* Once for each import or allocation. Work in flight on the buffer still finishes. */
CKD_API ckd_status_t ckd_release(ckd_t *ckd, ckd_ref_t ref);

/* Zeroed, page-aligned memory that the daemon can map. Once it is imported, copies use it directly, where
 * other memory passes through a staging area. On the host device it can also hold tensors. */
CKD_API ckd_status_t ckd_host_alloc(size_t size, void **pointer);
CKD_API void ckd_host_free(void *pointer);

/* Problems. docs/protocol.md has the full rules, under the same names. */

typedef enum {
    CKD_FWD,
    CKD_BWD_DATA,
    CKD_BWD_WEIGHT,
    CKD_BN_TRAIN,
    CKD_BN_INFER,
    CKD_BN_BWD,
    CKD_MAX_POOL, /* from here on, run them with ckd_run_once or a plan */
    CKD_AVG_POOL,
    CKD_ELEMENTWISE, /* y is the epilogue, with x as acc */
    CKD_UPSAMPLE,
    CKD_PAD,          /* with s7, unless it reflects */
    CKD_MAX_POOL_BWD, /* these two have the fields of the forward problem */
    CKD_AVG_POOL_BWD,
    CKD_NORM, /* group, instance, layer and RMS norm */
    CKD_NORM_BWD
} ckd_op_t;

/* PyTorch's modes "nearest", "nearest-exact", and "(bi, tri)linear" without and with align_corners. */
typedef enum {
    CKD_SAMPLE_NEAREST,
    CKD_SAMPLE_NEAREST_EXACT,
    CKD_SAMPLE_LINEAR,
    CKD_SAMPLE_CORNERS
} ckd_sampling_t;

typedef enum {
    CKD_DEFAULT_TYPE,
    CKD_F16,
    CKD_BF16,
    CKD_F32,
    CKD_F64,
    CKD_I8,
    CKD_I32,
    CKD_E4M3,
    CKD_E5M2,
    CKD_E4M3_FNUZ,
    CKD_E5M2_FNUZ
} ckd_type_t;

/* The same names serve every rank. */
typedef enum {
    CKD_DEFAULT_LAYOUT,
    CKD_NHWC,    /* NHWGC images, GKYXC filters: PyTorch's channels_last */
    CKD_NCHW,    /* NGCHW images, GKCYX filters: PyTorch's default */
    CKD_GNHWC,   /* GNHWC images, GKYXC filters */
    CKD_CHANNEL, /* one input tensor only: a value for each channel, such as a bias */
    CKD_STRIDED  /* one tensor only: its `strides` */
} ckd_layout_t;

/* clang-format off */
typedef enum {
    CKD_X, CKD_X1, CKD_X2, CKD_X3,
    CKD_W, CKD_W1, CKD_W2, CKD_W3,
    CKD_DY, CKD_DY1, CKD_DY2, CKD_DY3,
    CKD_Y, CKD_DX, CKD_DW,
    CKD_D0, CKD_D1, CKD_D2, CKD_D3, CKD_D4, CKD_D5, CKD_D6, CKD_D7,
    CKD_AMAX, CKD_SUM, CKD_SUM_SQ,
    CKD_SCALE, CKD_BIAS, CKD_DSCALE, CKD_DBIAS,
    CKD_MEAN, CKD_INV_STD, CKD_RUNNING_MEAN, CKD_RUNNING_VAR,
    CKD_TENSORS, /* how many ckd_problem_t.tensors holds; never more. Later slots count on from it. */
    CKD_MASK = CKD_TENSORS, CKD_DRESIDUAL, CKD_ARGMAX,
    CKD_SLOTS = 48 /* room for all */
} ckd_slot_t;
/* clang-format on */

/* How one tensor differs from the problem's type and layout. All zeros: it does not. */
typedef struct {
    ckd_type_t type;
    ckd_layout_t layout;
    int64_t alignment;  /* in bytes, if later addresses may be less aligned than a plan's first; else 0 */
    int64_t strides[6]; /* in elements: G, N, C (or G, K, C), then `rank` spatial ones. 0 broadcasts. */
} ckd_tensor_t;

/* Optional tensors. D tensors and an operand's extras exist when an expression uses them. */
enum {
    CKD_WITH_AMAX = 1,           /* convolutions write amax */
    CKD_WITH_SUM = 2,            /* convolutions write sum; training reads it, with sum_sq */
    CKD_WITH_SUM_SQ = 4,         /* likewise */
    CKD_WITH_SAVED_STATS = 8,    /* training writes mean and inv_std; backward reads them */
    CKD_WITH_RUNNING_STATS = 16, /* training updates running_mean and running_var */
    CKD_WITH_MASK = 32,          /* training writes mask: whether each element of y is above 0 */
    CKD_WITH_DRESIDUAL = 64,     /* backward writes dresidual: dy after its expression */
    CKD_WITH_SCALE = 128, /* CKD_NORM and CKD_NORM_BWD have only those of these four that they ask for */
    CKD_WITH_BIAS = 256,
    CKD_WITH_DSCALE = 512,
    CKD_WITH_DBIAS = 1024,
    CKD_WITH_ARGMAX = 2048 /* max pooling writes argmax, for its backward pass */
};

typedef struct {
    size_t size;
    ckd_op_t op;
    ckd_type_t type;
    ckd_layout_t layout; /* CKD_NHWC by default */
    int rank;            /* spatial axes: 1 to 3, or for norms and elementwise 0 to 3 */
    int64_t batch;
    int64_t in_channels; /* of x, all groups together */
    int64_t input[3];    /* x's spatial lengths. Arrays have `rank` entries, outermost first. */

    /* Convolution. A zero for groups, a stride or a dilation means 1. Pooling takes the filter, stride,
     * dilation and pads; with no filter, its window is the whole image. */
    int64_t out_channels, groups;
    int64_t filter[3], stride[3], dilation[3], pad_left[3], pad_right[3];
    int64_t output_pad[3]; /* if transposed */
    int split_k;           /* CKD_BWD_WEIGHT: slices of the sum; 0 for the tuner's choice */
    bool transposed;
    bool tf32; /* f32 operands may be rounded to tf32 */

    /* Batchnorm. */
    bool per_activation;
    bool biased_variance; /* for running_var */

    uint64_t with; /* CKD_WITH_ flags */

    /* Expressions, or NULL. */
    const char *epilogue; /* of acc, d0 to d7 and s0 to s7, such as "relu(s0*acc + d0)" */
    const char *reduce;   /* likewise: what amax, sum and sum_sq reduce, if not the result as stored */
    const char *x_expr, *w_expr, *dy_expr; /* such as "s0*x0 + x1", where x0 is x */

    ckd_tensor_t tensors[CKD_TENSORS];

    bool exclude_padding; /* CKD_AVG_POOL: padding does not count in the divisor */

    ckd_tensor_t later_tensors[CKD_SLOTS - CKD_TENSORS];

    bool centred; /* sum_sq is of distances from the mean, as a convolution writes it or training reads it */
    bool per_image; /* a convolution's sum and sum_sq have a row of channels for each image */

    /* CKD_UPSAMPLE. */
    int64_t output[3];  /* y's spatial lengths */
    int64_t spacing[3]; /* 2^32 over PyTorch's scale_factor; 0 to go by the lengths */
    ckd_sampling_t sampling;

    bool reflect; /* CKD_PAD */

    /* CKD_NORM and CKD_NORM_BWD, which also take `groups`. */
    bool per_pixel; /* each pixel is normalised over its channels, as in layer norm */
    bool rms;       /* the mean is taken to be 0 */

    bool dither; /* CKD_BN_BWD and CKD_NORM_BWD: rounding dx to bf16 leaves its sums unbiased */
} ckd_problem_t;

/* The entry for any slot, be it in `tensors` or in `later_tensors`. */
static inline ckd_tensor_t *ckd_tensor(ckd_problem_t *problem, int slot) {
    return slot < CKD_TENSORS ? problem->tensors + slot : problem->later_tensors + (slot - CKD_TENSORS);
}

/* Where the tensors are. Give those of the problem, and no others. */
typedef struct {
    size_t size;
    double eps, momentum; /* norms */
    double s[8];          /* s0 to s7 */
    __extension__ union {
        ckd_ref_t tensors[CKD_SLOTS];
        __extension__ struct {
            ckd_ref_t x, x1, x2, x3, w, w1, w2, w3, dy, dy1, dy2, dy3, y, dx, dw, d[8];
            ckd_ref_t amax, sum, sum_sq, scale, bias, dscale, dbias, mean, inv_std, running_mean, running_var;
            ckd_ref_t mask, dresidual, argmax;
        };
    };
} ckd_args_t;

/* clang-format off */
#define CKD_ARGS_INIT {sizeof(ckd_args_t), 1e-5, 0.1, {0}, {{{0, 0}}}}
/* clang-format on */

/* Choosing an instance */

typedef enum {
    CKD_WAIT,       /* on a miss, tune now */
    CKD_BACKGROUND, /* predict now, and tune when the device is idle */
    CKD_NEVER       /* only predict */
} ckd_policy_t;

typedef enum {
    CKD_NO_SURVEY,
    CKD_SURVEY_TIME, /* retune, timing and checking every supporting instance */
    CKD_SURVEY_CHECK /* only check them all, and store nothing */
} ckd_survey_t;

typedef struct {
    size_t size;
    int done, total;      /* instances */
    const char *instance; /* the best so far */
    double microseconds;  /* its time; 0 until one has been timed */
} ckd_progress_t;

typedef struct {
    size_t size;
    const char *instance; /* take this one, with no look-up or tuning */
    ckd_policy_t policy;
    int budget_ms;        /* stop trying instances after about this long; 0 for the daemon's default */
    bool retune;          /* ignore a stored record */
    bool limit_workspace; /* to max_workspace bytes */
    int64_t max_workspace;
    ckd_survey_t survey;
    uint32_t seed; /* of the data that instances are checked on */
    /* A survey stores nothing if it is narrowed: to the names or prefixes in `instance`, with spaces between
     * them, or to this many of the most promising. */
    int first;
    /* Called on the caller's thread. It may call ckd_interrupt, but nothing else on this connection. */
    void (*progress)(void *context, const ckd_progress_t *progress);
    void *context;
    /* Passes over instances whose blocks must all be resident at once, which would wait for NCCL's kernels.
     * ckd_load does so anyway on HIP and under MPS. */
    bool no_cooperative;
    bool only_tuned; /* without a record, fail at once with CKD_NOT_FOUND */
} ckd_options_t;

typedef enum { CKD_TUNED, CKD_DB, CKD_PREDICTED, CKD_NAMED } ckd_source_t;

typedef struct {
    char name[128];
    int64_t workspace_bytes;
    double cost_microseconds; /* a rough prediction */
    double microseconds;      /* as a survey timed it, or 0 */
    ckd_status_t status;      /* not CKD_OK if it failed in a survey */
    char error[512];
} ckd_instance_t;

/* Of a sequence, only `microseconds`, `flops` and `bytes` are set. */
typedef struct {
    size_t size;
    double microseconds;       /* this run's time on the device; 0 if nothing was run or timed */
    double tuned_microseconds; /* the instance's time when it was tuned, or 0 */
    double flops, bytes;
    int64_t workspace_bytes;
    ckd_source_t source;
    int tried;   /* how many instances were timed to make the choice now */
    bool stored; /* the choice is safe in the database */
    bool stale;  /* the record is due for retuning */
    char instance[128];
    char note[512]; /* something that the user should know; usually empty */
    /* From a survey, the fastest first; else NULL. Release it with free(). If every instance failed, so does
     * the call, but this is still set. */
    ckd_instance_t *instances;
    int64_t instance_count;
} ckd_result_t;

/* The instances that support a problem, the most promising first. Nothing is run. `args` may be NULL. Release
 * the list with free(). */
CKD_API ckd_status_t ckd_instances(ckd_t *ckd, const ckd_problem_t *problem, const ckd_args_t *args,
                                   ckd_instance_t **instances, int *count);

/* Starts compiling for a problem that will be planned soon, and returns at once. `options` may be NULL. */
CKD_API ckd_status_t ckd_prefetch(ckd_t *ckd, const ckd_problem_t *problem, const ckd_options_t *options);

/* Running. Options and results may always be NULL. */

/* Chooses an instance, tuning if need be, and runs it. */
CKD_API ckd_status_t ckd_run_once(ckd_t *ckd, const ckd_problem_t *problem, const ckd_args_t *args,
                                  const ckd_options_t *options, ckd_result_t *result);

/* The same, with default options, for one kind of problem. */
CKD_API ckd_status_t ckd_conv(ckd_t *ckd, const ckd_problem_t *problem, const ckd_args_t *args,
                              ckd_result_t *result);
CKD_API ckd_status_t ckd_batchnorm(ckd_t *ckd, const ckd_problem_t *problem, const ckd_args_t *args,
                                   ckd_result_t *result);

/* A problem with its instance chosen for life, or a sequence of them. Never 0. */
typedef uint32_t ckd_plan_t;

/* Runs nothing on your tensors. `args` may be NULL or partial, if the rest is given later. */
CKD_API ckd_status_t ckd_plan(ckd_t *ckd, const ckd_problem_t *problem, const ckd_args_t *args,
                              const ckd_options_t *options, ckd_plan_t *plan, ckd_result_t *result);

/* Wherever a plan is given `args`, they replace all of its scalars, and those tensors whose buffer is not 0.
 * ckd_bind does so for good, and ckd_run, where they may be NULL, for one run. */
CKD_API ckd_status_t ckd_bind(ckd_t *ckd, ckd_plan_t plan, const ckd_args_t *args);

/* With no `result` the run is not timed, which is cheaper. */
CKD_API ckd_status_t ckd_run(ckd_t *ckd, ckd_plan_t plan, const ckd_args_t *args, ckd_result_t *result);

/* Uploads, runs and downloads in one round trip. The result's time is the run's alone. */
CKD_API ckd_status_t ckd_run_copying(ckd_t *ckd, ckd_plan_t plan, const ckd_args_t *args,
                                     const ckd_copies_t *copies, ckd_result_t *result);

CKD_API ckd_status_t ckd_release_plan(ckd_t *ckd, ckd_plan_t plan);

typedef struct {
    ckd_plan_t plan;
    const ckd_args_t *args; /* for this step; may be NULL */
} ckd_step_t;

/* A step may start to set itself up while the one before it ends. The results are the same. */
enum { CKD_OVERLAP = 1 };

/* Records the steps, for ckd_run or ckd_submit to replay as one graph. It outlives their plans. */
CKD_API ckd_status_t ckd_sequence(ckd_t *ckd, const ckd_step_t *steps, int count, unsigned flags,
                                  ckd_plan_t *sequence);
CKD_API ckd_status_t ckd_bind_step(ckd_t *ckd, ckd_plan_t sequence, int step, const ckd_args_t *args);

/* Runs a sequence one step at a time, with no graph or overlap, and gives the times of its `count` steps. */
CKD_API ckd_status_t ckd_time_steps(ckd_t *ckd, ckd_plan_t sequence, double *microseconds, int count);

/* Running without waiting. Runs execute in the order of submission. */

typedef uint32_t ckd_ticket_t;

enum {
    CKD_UNTIMED = 1, /* cheaper */
    CKD_MORE = 2     /* may be held, to go with the next submission without this flag, or with ckd_wait */
};

/* Each ticket must be waited for. At most 65536 can be outstanding. */
CKD_API ckd_status_t ckd_submit(ckd_t *ckd, ckd_plan_t plan, const ckd_args_t *args, unsigned flags,
                                ckd_ticket_t *ticket);

/* The copies' host memory must be from ckd_host_alloc and imported. It is in use until the run has ended. */
CKD_API ckd_status_t ckd_submit_copying(ckd_t *ckd, ckd_plan_t plan, const ckd_args_t *args,
                                        const ckd_copies_t *copies, unsigned flags, ckd_ticket_t *ticket);

/* Gives the run's outcome, and ends the ticket. If the run has not ended within `milliseconds` (0 only looks;
 * negative waits for good), fails with CKD_TIMEOUT; then, and after ckd_interrupt, the ticket stays valid. */
CKD_API ckd_status_t ckd_wait(ckd_t *ckd, ckd_ticket_t ticket, int milliseconds, ckd_result_t *result);

/* A descriptor for poll or epoll, the same for the connection's life. It is readable whenever a ticket has
 * ended and not been waited for, and at times when none has: calling this again clears that. Do not read or
 * close it. */
CKD_API ckd_status_t ckd_poll_fd(ckd_t *ckd, int *fd);

/* Launching in this process, for programs that have a GPU runtime and kernels of their own. The daemon tunes
 * and checks; the kernels run on your stream and your memory, with no round trip and no context switch. */

typedef struct ckd_program ckd_program_t;

enum { CKD_CURRENT_DEVICE = -1 };

/* Chooses an instance as ckd_plan does, and loads it on `device`: an ordinal of your runtime (on CUDA, its
 * primary context), or this thread's current one. Any GPU with the daemon's architecture and size will do. No
 * address is seen, so state in the problem any alignment below 16 bytes. A launch will need
 * result->workspace_bytes. Code is taken only from a daemon run by root, this user or the user "ckd". */
CKD_API ckd_status_t ckd_load(ckd_t *ckd, const ckd_problem_t *problem, const ckd_options_t *options,
                              int device, ckd_program_t **program, ckd_result_t *result);

typedef struct {
    size_t size;
    void *stream;         /* a cudaStream_t or hipStream_t of the program's device */
    void *const *tensors; /* device pointers, indexed by ckd_slot_t */
    int tensor_count;
    void *workspace; /* aligned to 256 bytes, with anything in it; this launch's alone until it has ended */
    int64_t workspace_bytes;
    unsigned flags;       /* CKD_OVERLAP: it may set itself up while the stream's last kernel ends */
    double eps, momentum; /* norms */
    double s[8];          /* s0 to s7 */
} ckd_launch_t;

/* clang-format off */
#define CKD_LAUNCH_INIT {sizeof(ckd_launch_t), NULL, NULL, 0, NULL, 0, 0, 1e-5, 0.1, {0}}
/* clang-format on */

/* Enqueues the program's kernels. It allocates nothing and waits for nothing, needs no daemon, and can be
 * captured in a graph. Threads may launch one program at once. After CKD_INVALID nothing was enqueued. */
CKD_API ckd_status_t ckd_launch(const ckd_program_t *program, const ckd_launch_t *launch);

/* Work in flight and captured graphs stay valid. Accepts NULL. */
CKD_API void ckd_unload(ckd_program_t *program);

/* The problem's canonical key, as ck-tune reads and prints it. Needs no daemon. Release it with free(). */
CKD_API ckd_status_t ckd_key(const ckd_problem_t *problem, char **key);

/* Any other method of the protocol, such as "status". `parameters` is one msgpack map, or NULL; so is
 * `reply`, which the caller releases with free(). */
CKD_API ckd_status_t ckd_call(ckd_t *ckd, const char *method, const void *parameters, size_t size,
                              void **reply, size_t *reply_size);

#ifdef __cplusplus
}
#endif

#endif
