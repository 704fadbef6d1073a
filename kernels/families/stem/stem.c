/* First and last layers: convolutions with one to seven channels on one side. shape.h has the idea. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/repack.h"
#include "kernels/common/slices.h"
#include "kernels/families/stem/shape.h"

enum { MAX_THIN_CHANNELS = 7, MAX_TAPS = 64, MAX_STEP = 64, MAX_OFFERS = 16 };
enum { MAX_LENGTH = 1 << 24, MAX_TILES = 1 << 29, MAX_FILTER_BYTES = 1 << 26 };

/* Kernels reach each image from its own address, with 32-bit offsets. */
static int64_t image_bytes(tensor_t tensor) {
    tensor.lengths[AXIS_N] = 1;
    return tensor_extent(&tensor);
}

static bool read_geometry(stem_t *stem) {
    const problem_t *problem = stem->problem;
    const int64_t *taps = problem->tensors[filter_slot(problem->op)].lengths + AXIS_D;
    for (int along = 0; along < SPATIAL_AXES; along++) {
        int64_t stride = problem->stride[along], dilation = taps[along] > 1 ? problem->dilation[along] : 1;
        if (taps[along] > MAX_TAPS || stride > (stem->mirrored ? 1 : MAX_STEP) || dilation > MAX_STEP ||
            problem->pad_left[along] > MAX_LENGTH || thin_length(stem, along) > MAX_LENGTH ||
            wide_length(stem, along) > MAX_LENGTH)
            return false;
        stem->taps[along] = (int)taps[along];
        stem->stride[along] = (int)stride;
        stem->dilation[along] = (int)dilation;
        int pad = (int)problem->pad_left[along];
        stem->pad[along] = stem->mirrored ? stem_reach(stem, along) - pad : pad;
    }
    return true;
}

static void make_wide_readable(stem_t *stem) {
    int width = MAX_ALIGNMENT / stem->element_size;
    stem->copies_wide = tensor_vector_width(&stem->wide, AXIS_C) != width || stem->wide_channels % width != 0;
    if (stem->copies_wide) {
        stem->wide.lengths[AXIS_C] = round_up(stem->wide_channels, width);
        tensor_make_dense(&stem->wide, filter_order);
    }
}

/* False if the problem is not of this kind. */
static bool stem_init(stem_t *stem, const problem_t *problem, const target_t *target) {
    op_t op = problem->op;
    if (target->vendor == VENDOR_HOST || !op_is_conv(op) || problem->split_k)
        return false;
    *stem = (stem_t){.problem = problem, .target = target};
    stem->mirrored = problem->tensors[input_slot(op)].lengths[AXIS_C] > MAX_THIN_CHANNELS;
    stem->thin_slot = stem->mirrored ? output_slot(op) : input_slot(op);
    stem->wide_slot = stem->mirrored ? input_slot(op) : output_slot(op);
    stem->thin = problem->tensors[stem->thin_slot];
    stem->wide = problem->tensors[stem->wide_slot];
    stem->form = op == OP_BWD_WEIGHT                  ? FORM_WEIGHT
                 : result_slot(op) == stem->wide_slot ? FORM_EXPAND
                                                      : FORM_CONTRACT;
    stem->type = stem->form == FORM_EXPAND ? stem->thin.type : stem->wide.type;
    stem->unit = target_matrix_unit(target, stem->type, problem->tf32);
    stem->element_size = dtype_size(stem->type);
    stem->thin_channels = (int)stem->thin.lengths[AXIS_C];
    stem->wide_channels = (int)stem->wide.lengths[AXIS_C];
    if (stem->thin.lengths[AXIS_G] != 1 || stem->thin_channels > MAX_THIN_CHANNELS ||
        stem->wide_channels > MAX_LENGTH || dtype_is_fp8(stem->type) || !read_geometry(stem) ||
        image_bytes(stem->thin) > INT32_MAX || tensor_elements(&stem->wide) > 1LL << 48 ||
        tensor_extent(&problem->tensors[filter_slot(op)]) > MAX_FILTER_BYTES)
        return false;
    if (stem->form == FORM_EXPAND)
        return true;
    make_wide_readable(stem);
    return image_bytes(stem->wide) <= INT32_MAX;
}

int stem_acc_registers(const stem_t *stem) {
    return LINES * LINES / stem->target->wave_size;
}

int stem_operand_registers(const stem_t *stem) {
    return stem->unit == UNIT_FMA ? 24 : stem->unit == UNIT_WMMA ? 8 : 4;
}

/* A processor's four schedulers each have registers of their own. On AMD, gfx908's number is the least. */
static int resident_blocks(const stem_t *stem, const stem_layout_t *layout) {
    const target_t *target = stem->target;
    int64_t waves_per_scheduler =
        smaller_of(8, (16 << 10) / (target->wave_size * round_up(layout->registers, 8)));
    return (int)smaller_of(4 * waves_per_scheduler / layout->waves,
                           target_blocks_that_fit(target, layout->shared_bytes));
}

static int64_t stem_tiles(const stem_t *stem, const stem_layout_t *layout) {
    return stem->thin.lengths[AXIS_N] * layout->planes * layout->tiles_down * layout->tiles_across;
}

static bool stem_fits(const stem_t *stem, const stem_layout_t *layout) {
    return layout->registers <= 256 && resident_blocks(stem, layout) > 0 &&
           stem_tiles(stem, layout) <= MAX_TILES && layout->channel_blocks <= UINT16_MAX &&
           layout->column_blocks <= UINT16_MAX;
}

int stem_blocks(const stem_t *stem, const stem_layout_t *layout) {
    int64_t room = (int64_t)stem->target->processors * resident_blocks(stem, layout);
    int64_t most = larger_of(1, room / (layout->channel_blocks * layout->column_blocks));
    return (int)smaller_of(stem_tiles(stem, layout), most);
}

/* The numbers are guesses, made before any timing; so are the layouts' stalls. */
static double stem_cost(const stem_t *stem, const stem_layout_t *layout) {
    const double launch_us = 2, share_of_peak = 0.7, fma_slowdown = 8, gain_from_l2 = 1.5, busy_waves = 8;
    const double exposed_in_tile = 0.3, exposed = 0.2, filter_elements_per_us = 8000;
    const target_t *target = stem->target;
    const problem_t *problem = stem->problem;
    int blocks = stem_blocks(stem, layout);
    double all_blocks = (double)blocks * (double)(layout->channel_blocks * layout->column_blocks);
    double sharing = ceil(all_blocks / target->processors);
    double rounds = (double)divide_up(stem_tiles(stem, layout), blocks);

    double product_us =
        2.0 * LINES * LINES * LINES / (share_of_peak * target->flops_per_us / target->processors);
    double arithmetic_us = layout->products * product_us * (stem->unit == UNIT_FMA ? fma_slowdown : 1);
    double moving_us = layout->fragment_loads * (LINES * STEP_BYTES / target->shared_bytes_per_clock) /
                       target->clocks_per_us;
    double loading_us = layout->loaded_bytes / (gain_from_l2 * target->bytes_per_us / target->processors);
    double tile_us = fmax(fmax(arithmetic_us, moving_us), loading_us) +
                     exposed_in_tile * (arithmetic_us + moving_us + loading_us);
    /* Fewer than two waves for each scheduler cannot keep it busy. */
    double alone_us = tile_us * fmax(1, busy_waves / layout->waves) + layout->stall_us;
    double working_us = rounds * fmax(sharing * tile_us, alone_us);
    double memory_us =
        (double)(tensor_extent(&stem->thin) + tensor_extent(&stem->wide)) / target->bytes_per_us;
    double filter_us =
        layout->filter_elements * fmax(sharing, busy_waves / layout->waves) / filter_elements_per_us;

    double us = launch_us + filter_us + overlapped(working_us, memory_us, exposed);
    if (stem->copies_wide)
        us += repack_cost(&problem->tensors[stem->wide_slot], &stem->wide, target);
    return us + (stem->form == FORM_WEIGHT ? slices_cost(problem, target, blocks) : 0);
}

static void bind_filter(const stem_t *stem, launch_t *launch, placed_tensor_t filter) {
    int64_t *strides = filter.tensor.strides;
    if (stem->mirrored) {
        int64_t between_filters = strides[AXIS_N];
        strides[AXIS_N] = strides[AXIS_C];
        strides[AXIS_C] = between_filters;
        for (int along = 0; along < SPATIAL_AXES; along++) {
            filter.place.offset +=
                (stem->taps[along] - 1) * strides[AXIS_D + along] * dtype_size(filter.tensor.type);
            strides[AXIS_D + along] *= -1;
        }
    }
    launch_bind(launch, &((stem_params_t *)launch->params)->filter, filter.place);
    launch_print(launch, "#define CKD_FILTER_STRIDES %d, %d, {%d, %d, %d}\n", (int)strides[AXIS_N],
                 (int)strides[AXIS_C], (int)strides[AXIS_D], (int)strides[AXIS_H], (int)strides[AXIS_W]);
}

static void define_triple(launch_t *launch, const char *name, const int values[SPATIAL_AXES]) {
    launch_print(launch, "#define %s %d, %d, %d\n", name, values[0], values[1], values[2]);
}

static void define_shape(const stem_t *stem, const stem_layout_t *layout, launch_t *launch) {
    bool rounds = stem->type == DTYPE_F32 && stem->problem->tf32;
    launch_print(launch, "#define CKD_OPERAND_T %s_t\n", rounds ? "tf32" : dtype_name(stem->type));
    launch_define(launch, "CKD_THIN_CHANNELS", stem->thin_channels);
    launch_define(launch, "CKD_WIDE_CHANNELS", stem->wide_channels);
    define_triple(launch, "CKD_TAPS", stem->taps);
    define_triple(launch, "CKD_STRIDE", stem->stride);
    define_triple(launch, "CKD_DILATION", stem->dilation);
    launch_define(launch, "CKD_WAVES", layout->waves);
    /* AMD's compilers would spill to meet a promise that rests on a rough count of registers. */
    launch_define(launch, "CKD_RESIDENT_BLOCKS",
                  stem->target->vendor == VENDOR_AMD ? 1 : resident_blocks(stem, layout));
    launch_define(launch, "CKD_SHARED_BYTES", layout->shared_bytes);
}

launch_t *stem_launch(const stem_t *stem, const stem_layout_t *layout, recipe_t *recipe, const char *file,
                      const char *entry, placed_tensor_t filter) {
    const target_t *target = stem->target;
    if (stem->copies_wide)
        repack_into_workspace(recipe, target, stem->problem, stem->wide_slot, &stem->wide);
    launch_t *launch = recipe_kernel(recipe, file, entry, sizeof(stem_params_t));
    launch->grid[0] = (uint32_t)stem_blocks(stem, layout);
    launch->grid[1] = (uint32_t)layout->channel_blocks;
    launch->grid[2] = (uint32_t)layout->column_blocks;
    launch->threads = (uint32_t)(layout->waves * target->wave_size);
    launch->shared_bytes = (uint32_t)layout->shared_bytes;
    launch->uses_pdl = target_is_hopper(target);
    define_shape(stem, layout, launch);

    stem_params_t *params = launch->params;
    view_bind(launch, &params->thin, &(placed_tensor_t){stem->thin, recipe->places[stem->thin_slot]});
    view_bind(launch, &params->wide, &(placed_tensor_t){stem->wide, recipe->places[stem->wide_slot]});
    bind_filter(stem, launch, filter);
    params->thin_image_bytes = (unsigned)image_bytes(stem->thin);
    params->wide_image_bytes = (unsigned)image_bytes(stem->wide);
    for (int along = 0; along < SPATIAL_AXES; along++) {
        params->thin_lengths[along] = thin_length(stem, along);
        params->wide_lengths[along] = wide_length(stem, along);
        params->pads[along] = stem->pad[along];
    }
    params->is_padded_on_right = (wide_length(stem, ALONG_W) - 1) * stem->stride[ALONG_W] +
                                     stem_reach(stem, ALONG_W) - stem->pad[ALONG_W] >=
                                 thin_length(stem, ALONG_W);
    params->tile_count = (int)stem_tiles(stem, layout);
    params->tiles_across = make_divisor(layout->tiles_across);
    params->tiles_down = make_divisor(layout->tiles_down);
    params->planes = make_divisor(layout->planes);
    return launch;
}

static const stem_kernel_t *kernel_of(const stem_t *stem, const int *choices) {
    static const stem_kernel_t *const kernels[FORM_COUNT] = {&stem_expand, &stem_contract, &stem_weight};
    return choices[CHOICE_IS_BYTES] ? &stem_bytes : kernels[stem->form];
}

static double cost_of(const stem_t *stem, const int *choices) {
    stem_layout_t layout = kernel_of(stem, choices)->lay_out(stem, choices);
    return stem_cost(stem, &layout);
}

void stem_consider(const stem_t *stem, const int *choices, stem_best_t *best) {
    stem_layout_t layout = kernel_of(stem, choices)->lay_out(stem, choices);
    if (!stem_fits(stem, &layout))
        return;
    double cost = stem_cost(stem, &layout);
    if (best->cost == 0 || cost < best->cost) {
        memcpy(best->choices, choices, sizeof best->choices);
        best->cost = cost;
    }
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *list) {
    stem_t stem;
    if (!stem_init(&stem, problem, target))
        return;
    int first = list->count;
    stem_bytes.list(&stem, list);
    kernel_of(&stem, (int[INSTANCE_CHOICES]){0})->list(&stem, list);
    instance_list_keep_cheapest(list, first, MAX_OFFERS, problem, target);
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    stem_t stem;
    return stem_init(&stem, problem, target) ? cost_of(&stem, instance->choices) : 0;
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    stem_t stem;
    if (stem_init(&stem, problem, target))
        kernel_of(&stem, instance->choices)->plan(&stem, instance->choices, recipe);
}

const family_t stem_family = {.name = "stem", .list = list, .cost = cost, .plan = plan};
