/* A problem in its client's terms, not yet validated. The wire, libckd's struct and keys all lead here. */
#ifndef CKD_PROTOCOL_PROBLEM_DESCRIPTION_H
#define CKD_PROTOCOL_PROBLEM_DESCRIPTION_H

#include "protocol/problem/expr_text.h"
#include "protocol/problem/layout.h"

#define MAX_LENGTH INT32_MAX
#define MAX_EXTENT (INT64_C(1) << 56)

/* F(ID, name, shape, least, most, what 0 stands for, fate). A LIST has a number for each spatial axis.
 * ckd_problem_t has a member of each name, and problem_t of each that is KEPT. The others are USED up in
 * making the tensors' lengths. */
#define FIELD_LIST(F)                                                                                        \
    F(BATCH, batch, NUMBER, 0, MAX_LENGTH, 0, USED)                                                          \
    F(IN_CHANNELS, in_channels, NUMBER, 1, MAX_LENGTH, 0, USED)                                              \
    F(INPUT, input, LIST, 1, MAX_LENGTH, 0, USED)                                                            \
    F(OUT_CHANNELS, out_channels, NUMBER, 1, MAX_LENGTH, 0, USED)                                            \
    F(GROUPS, groups, NUMBER, 1, MAX_LENGTH, 1, USED)                                                        \
    F(FILTER, filter, LIST, 1, MAX_LENGTH, 0, USED)                                                          \
    F(STRIDE, stride, LIST, 1, MAX_LENGTH, 1, KEPT)                                                          \
    F(DILATION, dilation, LIST, 1, MAX_LENGTH, 1, KEPT)                                                      \
    F(PAD_LEFT, pad_left, LIST, 0, MAX_LENGTH, 0, KEPT)                                                      \
    F(PAD_RIGHT, pad_right, LIST, 0, MAX_LENGTH, 0, KEPT)                                                    \
    F(OUTPUT_PAD, output_pad, LIST, 0, MAX_LENGTH, 0, USED)                                                  \
    F(SPLIT_K, split_k, NUMBER, 0, 1024, 0, KEPT)                                                            \
    F(TRANSPOSED, transposed, FLAG, 0, 1, 0, KEPT)                                                           \
    F(TF32, tf32, FLAG, 0, 1, 0, KEPT)                                                                       \
    F(EXCLUDE_PADDING, exclude_padding, FLAG, 0, 1, 0, KEPT)                                                 \
    F(OUTPUT, output, LIST, 1, MAX_LENGTH, 0, USED)                                                          \
    F(SAMPLING, sampling, NUMBER, 0, SAMPLE_CORNERS, 0, KEPT)                                                \
    F(SPACING, spacing, LIST, 0, INT64_C(1) << 62, 0, KEPT)                                                  \
    F(REFLECT, reflect, FLAG, 0, 1, 0, KEPT)                                                                 \
    F(PER_ACTIVATION, per_activation, FLAG, 0, 1, 0, KEPT)                                                   \
    F(BIASED_VARIANCE, biased_variance, FLAG, 0, 1, 0, KEPT)                                                 \
    F(CENTRED, centred, FLAG, 0, 1, 0, KEPT)                                                                 \
    F(PER_IMAGE, per_image, FLAG, 0, 1, 0, KEPT)                                                             \
    F(PER_PIXEL, per_pixel, FLAG, 0, 1, 0, KEPT)                                                             \
    F(RMS, rms, FLAG, 0, 1, 0, KEPT)                                                                         \
    F(DITHER, dither, FLAG, 0, 1, 0, KEPT)

#define FIELD_ENUMERATOR(id, ...) FIELD_##id,
typedef enum { FIELD_LIST(FIELD_ENUMERATOR) FIELD_COUNT } field_t;

/* Sets of fields. Every operation has the common ones. */
#define FIELD(id) (UINT64_C(1) << FIELD_##id)
#define COMMON_FIELDS (FIELD(BATCH) | FIELD(IN_CHANNELS) | FIELD(INPUT))
#define WINDOW_FIELDS (FIELD(FILTER) | FIELD(STRIDE) | FIELD(DILATION) | FIELD(PAD_LEFT) | FIELD(PAD_RIGHT))

typedef struct {
    const char *name;
    enum { SHAPE_NUMBER, SHAPE_LIST, SHAPE_FLAG } shape;
    int64_t least, most, fallback;
    size_t offset;
} field_rule_t;
extern const field_rule_t field_rules[FIELD_COUNT];

typedef struct {
    bool given; /* an optional tensor exists only then, and a tensor that has no part is refused only then */
    dtype_t type;
    layout_t layout;
    int64_t alignment;
    int64_t strides[AXES]; /* with LAYOUT_STRIDED */
} described_tensor_t;

#define MEMBER_NUMBER(name) int64_t name;
#define MEMBER_FLAG(name) int64_t name;
#define MEMBER_LIST(name) int64_t name[SPATIAL_AXES];
#define FIELD_MEMBER(id, name, shape, ...) MEMBER_##shape(name)

/* Plain data, in which zeros mean the defaults of docs/protocol.md. Lists and strides are indexed as in a
 * problem_t, so a 2-D problem leaves the places of D alone. Enums must be in range. */
typedef struct description {
    op_t op;
    dtype_t type;
    layout_t layout;
    int rank;
    FIELD_LIST(FIELD_MEMBER)
    described_tensor_t tensors[SLOT_COUNT];
    char expressions[PROBLEM_EXPRESSIONS][EXPR_PRINTED_SIZE];
} description_t;

/* A field's numbers as clients write them: one, or `rank` of them. */
int field_length(const description_t *described, field_t field);
int64_t *field_numbers(const description_t *described, field_t field);
bool field_is_default(const description_t *described, field_t field);

/* Replaces zeros by what they stand for, and gives the axes that the problem lacks their least values. */
void description_fill_defaults(description_t *described);

#endif
