#include "array.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "example.h"
#include "runtime.h"

/* A prime, so that the pattern lines up with no row or image. */
enum { PERIOD = 1000003 };

static const struct {
    const char *name;
    int size, exponent_bits, mantissa_bits; /* integers have neither */
    double min, max;
} formats[] = {
    [CKD_F16] = {"f16", 2, 5, 10, -65504, 65504},     [CKD_BF16] = {"bf16", 2, 8, 7, -0x1.fep127, 0x1.fep127},
    [CKD_F32] = {"f32", 4, 8, 23, -FLT_MAX, FLT_MAX}, [CKD_F64] = {"f64", 8, 11, 52, -DBL_MAX, DBL_MAX},
    [CKD_I8] = {"i8", 1, 0, 0, INT8_MIN, INT8_MAX},   [CKD_I32] = {"i32", 4, 0, 0, INT32_MIN, INT32_MAX},
    [CKD_E4M3] = {"e4m3", 1, 4, 3, -448, 448},        [CKD_E5M2] = {"e5m2", 1, 5, 2, -57344, 57344},
};

const char *type_name(ckd_type_t type) {
    return formats[type].name;
}

static int least_exponent(ckd_type_t type) {
    return 2 - (1 << (formats[type].exponent_bits - 1));
}

static int exponent_of(ckd_type_t type, double value) {
    return value != 0 && ilogb(value) > least_exponent(type) ? ilogb(value) : least_exponent(type);
}

/* The distance between neighbouring numbers of the type, near `value`. */
static double spacing(ckd_type_t type, double value) {
    return formats[type].exponent_bits ? ldexp(1, exponent_of(type, value) - formats[type].mantissa_bits) : 1;
}

double round_to(ckd_type_t type, double value) {
    value = fmin(fmax(value, formats[type].min), formats[type].max);
    double step = spacing(type, value);
    return nearbyint(value / step) * step;
}

/* `value` is one of the type's. The bytes are little-endian, as GPUs are. */
static void encode(ckd_type_t type, double value, char *bytes) {
    uint64_t bits = (uint64_t)(int64_t)value;
    if (formats[type].exponent_bits) {
        uint64_t exponent = exponent_of(type, value) - least_exponent(type);
        bits = (exponent << formats[type].mantissa_bits) + (uint64_t)(fabs(value) / spacing(type, value));
        bits |= (uint64_t)(value < 0) << (8 * formats[type].size - 1);
    }
    memcpy(bytes, &bits, formats[type].size);
}

static double decode(ckd_type_t type, const char *bytes) {
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * formats[type].size - 1);
    memcpy(&bits, bytes, formats[type].size);
    if (!formats[type].exponent_bits)
        return (double)(bits & ~sign) - (double)(bits & sign);
    int mantissa_bits = formats[type].mantissa_bits, exponent = (int)((bits & ~sign) >> mantissa_bits);
    exponent -= exponent > 0;
    double value = ldexp((double)((bits & ~sign) - ((uint64_t)exponent << mantissa_bits)),
                         exponent + least_exponent(type) - mantissa_bits);
    return value > formats[type].max ? NAN : bits & sign ? -value : value;
}

static void *allocate(int64_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        die("out of memory");
    return memory;
}

static array_t new_array(ckd_type_t type, int64_t count) {
    array_t array = {.type = type, .count = count, .period = count < PERIOD ? count : PERIOD};
    array.device = runtime_alloc(count * formats[type].size);
    check(ckd_import(ckd, array.device, &array.ref));
    return array;
}

/* Repeats and frees one period's bytes. */
static void upload(const array_t *array, char *bytes) {
    int size = formats[array->type].size;
    for (int64_t at = 0; at < array->count; at += array->period) {
        int64_t left = array->count - at;
        runtime_copy(array->device + at * size, bytes, (left < array->period ? left : array->period) * size);
    }
    free(bytes);
}

static void upload_pattern(array_t *array) {
    int size = formats[array->type].size;
    char *bytes = allocate(array->period, size);
    for (int64_t i = 0; i < array->period; i++) {
        array->pattern[i] = round_to(array->type, array->pattern[i]);
        encode(array->type, array->pattern[i], bytes + i * size);
    }
    upload(array, bytes);
}

array_t array_input(ckd_type_t type, int64_t count, double low, double high, bool whole) {
    static unsigned short seed[3] = {1, 2, 3};
    array_t array = new_array(type, count);
    array.pattern = allocate(array.period, sizeof *array.pattern);
    for (int64_t i = 0; i < array.period; i++) {
        double value = low + (high - low) * erand48(seed);
        array.pattern[i] = whole ? nearbyint(value) : value;
    }
    upload_pattern(&array);
    return array;
}

array_t array_of(ckd_type_t type, int64_t count, const double *values) {
    array_t array = new_array(type, count);
    array.period = count;
    array.pattern = memcpy(allocate(count, sizeof *values), values, count * sizeof *values);
    upload_pattern(&array);
    return array;
}

array_t array_output(ckd_type_t type, int64_t count) {
    array_t array = new_array(type, count);
    upload(&array,
           memset(allocate(array.period, formats[type].size), 0xff, array.period * formats[type].size));
    return array;
}

void array_free(array_t *array) {
    if (!array->device)
        return;
    check(ckd_release(ckd, array->ref));
    runtime_free(array->device);
    free(array->pattern);
    *array = (array_t){0};
}

double array_read(const array_t *array, int64_t index) {
    char bytes[sizeof(double)];
    runtime_copy(bytes, array->device + index * formats[array->type].size, formats[array->type].size);
    return decode(array->type, bytes);
}

double array_read_amax(const array_t *array) {
    int size = formats[array->type].size;
    char *bytes = allocate(array->count, size);
    runtime_copy(bytes, array->device, array->count * size);
    double amax = 0;
    for (int64_t i = 0; i < array->count; i++)
        amax = fmax(amax, fabs(decode(array->type, bytes + i * size)));
    free(bytes);
    return amax;
}

void array_expect(const array_t *array, const char *name, int64_t index, double exact, double slack) {
    double low = round_to(array->type, exact - slack), high = round_to(array->type, exact + slack);
    double expected = round_to(array->type, exact);
    expect(name, index, array_read(array, index), expected, fmax(high - expected, expected - low));
}
