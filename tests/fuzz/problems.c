/* Bytes choose a problem's fields, often at the edges of their ranges. What validation accepts must keep
 * problem.h's promises, and survive encoding and its key. */
#include "client/describe.h"
#include "protocol/problem/addresses.h"
#include "protocol/problem/key.h"
#include "protocol/wire/codec.h"
#include "tests/fuzz/fuzz.h"

static const uint8_t *next, *end;

static int byte(void) {
    return next < end ? *next++ : 0;
}

/* Small, or near a power of two. */
static int64_t number(void) {
    int first = byte();
    return first < 192 ? first % 8 : (int64_t)((UINT64_C(1) << (first - 192)) + byte() % 3 - 1);
}

static int64_t length(void) {
    return number() ?: 1;
}

static const char *expression(void) {
    static const char *const texts[] = {NULL,    "acc",   "acc+d0",  "d7-d0*s1",
                                        "x0+x3", "w0-w1", "dy0*dy2", "relu(acc)"};
    return texts[byte() % (sizeof texts / sizeof *texts)];
}

static void draw_conv(ckd_problem_t *p) {
    p->groups = length();
    p->out_channels = length();
    for (int axis = 0; axis < p->rank; axis++) {
        p->filter[axis] = length();
        p->stride[axis] = number();
        p->dilation[axis] = number();
        p->pad_left[axis] = number();
        p->pad_right[axis] = number();
        p->output_pad[axis] = p->transposed ? number() : 0;
    }
    p->split_k = byte() % 3;
}

static void draw_problem(ckd_problem_t *p) {
    int flags = byte();
    *p = (ckd_problem_t){.size = sizeof *p,
                         .transposed = flags & 1,
                         .tf32 = flags & 2,
                         .per_activation = flags & 4,
                         .biased_variance = flags & 8};
    p->op = byte() % OP_COUNT;
    p->type = 1 + byte() % (DTYPE_COUNT - 1);
    p->layout = byte() % 4;
    p->rank = (1 + byte()) % 4;
    p->batch = number();
    p->in_channels = length();
    for (int axis = 0; axis < p->rank; axis++)
        p->input[axis] = length();
    if (op_is_conv((op_t)p->op))
        draw_conv(p);
    if (p->op == CKD_MAX_POOL || p->op == CKD_AVG_POOL || op_is_unpooling((op_t)p->op)) {
        draw_conv(p);
        p->out_channels = p->groups = p->split_k = 0;
        p->exclude_padding = flags & 16;
    }
    for (int axis = 0; p->op == CKD_UPSAMPLE && axis < p->rank; axis++) {
        p->output[axis] = length();
        p->spacing[axis] = number();
        p->sampling = flags >> 4 & 3;
    }
    for (int axis = 0; p->op == CKD_PAD && axis < p->rank; axis++) {
        p->pad_left[axis] = number();
        p->pad_right[axis] = number();
        p->reflect = flags & 16;
    }
    if (op_is_norm((op_t)p->op)) {
        p->groups = number();
        p->per_pixel = flags & 16;
        p->rms = flags & 32;
        p->dither = flags & 64;
    }
    p->with = byte() % 32;
    const char **texts[] = {&p->epilogue, &p->reduce, &p->x_expr, &p->w_expr, &p->dy_expr};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        *texts[i] = expression();
    for (int count = byte() % 4; count > 0; count--) {
        ckd_tensor_t *tensor = ckd_tensor(p, byte() % SLOT_COUNT);
        tensor->type = byte() % DTYPE_COUNT;
        tensor->layout = byte() % (CKD_STRIDED + 1);
        tensor->alignment = byte() % 17;
        for (int axis = 0; axis < AXES; axis++)
            tensor->strides[axis] = tensor->layout == CKD_STRIDED ? number() : 0;
    }
}

static void check_promises(const problem_t *problem) {
    uint64_t addresses[SLOT_COUNT];
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++) {
        const tensor_t *tensor = &problem->tensors[slot];
        addresses[slot] = (uint64_t)number() * MAX_ALIGNMENT;
        if (!problem_has(problem, slot))
            continue;
        for (int axis = 0; axis < AXES; axis++) {
            assert(tensor->lengths[axis] >= (axis != AXIS_N) && tensor->lengths[axis] <= INT32_MAX);
            assert(tensor->strides[axis] >= 0 && (tensor->lengths[axis] > 1 || !tensor->strides[axis]));
        }
        assert(tensor->alignment >= dtype_size(tensor->type) && tensor_extent(tensor) < INT64_C(1) << 56);
        assert(!problem_writes(problem, slot) ||
               tensor_extent(tensor) >= tensor_elements(tensor) * dtype_size(tensor->type));
    }
    problem_check_addresses(problem, addresses, NULL);
    assert(problem_flops(problem) >= 0 && problem_bytes(problem) >= 0);

    const int64_t *x = problem->tensors[input_slot(problem->op)].lengths;
    const int64_t *w = problem->tensors[filter_slot(problem->op)].lengths;
    const int64_t *y = problem->tensors[output_slot(problem->op)].lengths;
    for (int axis = 0; axis < SPATIAL_AXES && op_is_conv(problem->op); axis++) {
        int64_t room = problem->pad_left[axis] + x[AXIS_D + axis] + problem->pad_right[axis] -
                       (w[AXIS_D + axis] - 1) * problem->dilation[axis] - 1;
        assert(room >= 0 && y[AXIS_D + axis] == room / problem->stride[axis] + 1);
    }
}

static void assert_same(const problem_t *a, const problem_t *b) {
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): problem_build sets every byte */
    assert(memcmp(a, b, sizeof *a) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static problem_t problem, again;
    ckd_problem_t described;
    failure_t failure;
    next = data;
    end = data + size;
    draw_problem(&described);
    if (!problem_from_public(&described, &problem, &failure)) {
        assert(strncmp(failure.message, "problem.", strlen("problem.")) == 0);
        return 0;
    }
    check_promises(&problem);
    char *key = strdup(problem_key(&problem).text);
    assert(problem_from_key(key, &again, NULL));
    again.transposed = problem.transposed;
    assert_same(&problem, &again);
    free(key);
    assert(problem_kind(&problem).text[0]);
    packer_t packer = {0};
    problem_encode(&packer, NULL, &problem);
    assert(problem_decode_bytes(packer.data, packer.size, &again, NULL));
    assert_same(&problem, &again);
    packer_free(&packer);
    return 0;
}
