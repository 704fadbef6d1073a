/* Plans sliding.hip: convolutions with no stride, whose result has too few channels in a group for wgmma's
 * rows.
 */
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/families/igemm_sm90/window.h"
#include "kernels/families/sliding_sm90/params.h"
#include "kernels/families/sm90/hopper.h"

enum {
    FEWEST_CHANNELS = 8,
    FEWEST_GROUP_CHANNELS = 24,
    MOST_CHANNELS = 64,
    MAX_SPAN = 11,
    MAX_BOX_PIXELS = 256,
    FEWEST_STAGES = 3,
    NARROWEST_ROW_BYTES = 32
};

typedef struct {
    int warpgroups, axis; /* the one that it slides along */
    bool loads_planes, stores_planes;
    slot_t image_slot;
    tensor_t image, swapped; /* as TMA reads it; and with that axis for its batch */
    tensor_t filter;         /* its N is the result's channels */
    window_t window;
    int64_t pad, layers, layer_points, tiles, segment_layers;
    int64_t groups, jobs, blocks; /* the last two, of each group */
    int taps, span, channels, row_bytes, depth_steps, steps;
    int box_pixels, skipped_pixels, filter_bytes, staging_bytes, barrier_bytes, stages;
} layout_t;

static bool is_our_kind(const problem_t *problem, const target_t *target) {
    if (!target_is_hopper(target) || (problem->op != OP_FWD && problem->op != OP_BWD_DATA))
        return false;
    const tensor_t *filter = &problem->tensors[SLOT_W], *result = &problem->tensors[result_slot(problem->op)];
    return (filter->type == DTYPE_F16 || filter->type == DTYPE_BF16) && problem->stride[ALONG_D] == 1 &&
           problem->stride[ALONG_H] == 1 && problem->stride[ALONG_W] == 1 && plane_pixels(filter) > 1 &&
           filter->lengths[AXIS_W] <= MAX_SPAN &&
           smaller_of(filter->lengths[AXIS_N], filter->lengths[AXIS_C]) >=
               (filter->lengths[AXIS_G] > 1 ? FEWEST_GROUP_CHANNELS : FEWEST_CHANNELS) &&
           result->lengths[AXIS_C] <= MOST_CHANNELS;
}

/* Channels-first rows are loaded in whole boxes, from a multiple of 16 bytes. Short rows would waste too
 * much. */
static bool align_window(layout_t *layout) {
    window_t *window = &layout->window;
    int64_t width = window->grid[ALONG_W];
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        if (llabs(window->lower[axis]) + window->reach[axis] + window->grid[axis] > INT_MAX / 2)
            return false;
    layout->skipped_pixels = (int)(window->lower[ALONG_W] & 7);
    window->lower[ALONG_W] -= layout->skipped_pixels;
    window->reach[ALONG_W] += layout->skipped_pixels;
    window_add_halo(window, &layout->swapped);
    window->grid[ALONG_W] = round_up(window->grid[ALONG_W], PLANE_BOX_PIXELS);
    return 2 * window->grid[ALONG_W] <= 3 * width;
}

/* Backward data is a forward convolution with the filter turned about. */
static bool find_window(const problem_t *problem, layout_t *layout) {
    int axis = layout->axis;
    window_t *window = &layout->window;
    *window = window_of_input(problem);
    for (int i = 0; i < SPATIAL_AXES && problem->op == OP_BWD_DATA; i++) {
        window->grid[i] = problem->tensors[SLOT_DX].lengths[AXIS_D + i];
        window->lower[i] = problem->pad_left[i] - window->reach[i];
    }
    layout->pad = -window->lower[axis];
    layout->layers = window->grid[axis];
    if (window->reach[axis] >= layout->taps || layout->pad < 0 || layout->pad >= layout->taps ||
        layout->layers > layout->image.lengths[AXIS_D + axis] + layout->taps)
        return false;

    layout->swapped = layout->image;
    tensor_swap_axes(&layout->swapped, AXIS_N, AXIS_D + axis);
    window->grid[axis] = layout->image.lengths[AXIS_N];
    window->lower[axis] = window->reach[axis] = 0;
    if (!layout->loads_planes)
        window_add_halo(window, &layout->swapped);
    if (layout->loads_planes ? !align_window(layout) : !window_fits(window, &layout->swapped))
        return false;
    layout->layer_points = window->grid[ALONG_D] * window->grid[ALONG_H] * window->grid[ALONG_W];
    return layout->layer_points * (layout->layers + layout->taps) < INT_MAX / 2;
}

/* Wide rows load faster, and are worth a little padding, unless that would be the next group's channels. */
static int row_bytes_for(int64_t depth_bytes, bool may_pad) {
    int row_bytes = 128;
    while (7 * round_up(depth_bytes, row_bytes) >
           (may_pad ? 8 : 7) * round_up(depth_bytes, NARROWEST_ROW_BYTES))
        row_bytes /= 2;
    return row_bytes;
}

static bool divide_shared_memory(const target_t *target, layout_t *layout) {
    int64_t depth_bytes = 2 * layout->filter.lengths[AXIS_C];
    layout->row_bytes = row_bytes_for(depth_bytes, layout->groups == 1);
    int64_t depth_steps = divide_up(depth_bytes, layout->row_bytes),
            taps_h = layout->axis == ALONG_D ? layout->filter.lengths[AXIS_H] : 1;
    int64_t pixels = round_up(layout->warpgroups * WARPGROUP_PIXELS + layout->window.reach[ALONG_W],
                              layout->loads_planes ? PLANE_BOX_PIXELS : 8);
    if (pixels > MAX_BOX_PIXELS || depth_steps * taps_h > target->shared_bytes)
        return false;
    int64_t filter_bytes =
        round_up(depth_steps * taps_h * layout->span * layout->taps * layout->channels * layout->row_bytes,
                 SWIZZLE_PERIOD);
    layout->staging_bytes =
        layout->stores_planes * 2 * layout->warpgroups * WARPGROUP_PIXELS * layout->channels;
    layout->barrier_bytes = BARRIER_BYTES + layout->loads_planes * RING_BARRIER_BYTES;
    int64_t stages = (target->shared_bytes - layout->barrier_bytes - layout->staging_bytes - filter_bytes) /
                     (pixels * layout->row_bytes);
    if (stages < FEWEST_STAGES)
        return false;
    layout->depth_steps = (int)depth_steps;
    layout->steps = (int)(depth_steps * taps_h);
    layout->box_pixels = (int)pixels;
    layout->filter_bytes = (int)filter_bytes;
    layout->stages = (int)smaller_of(stages, MAX_STAGES);
    if (layout->loads_planes)
        layout->stages -= layout->stages % TRANSPOSERS;
    return true;
}

static int64_t group_processors(const layout_t *layout, const target_t *target) {
    return larger_of(target->processors / layout->groups, 1);
}

/* The layers that the busiest processor reads. */
static int64_t block_layers(const layout_t *layout, int64_t segment_layers, const target_t *target) {
    return divide_up(layout->groups, target->processors) *
           divide_up(layout->tiles * divide_up(layout->layers, segment_layers),
                     group_processors(layout, target)) *
           (segment_layers + layout->taps - 1);
}

/* Short segments even out the blocks' work, but each reads some layers again. */
static void divide_work(const target_t *target, layout_t *layout) {
    layout->tiles = divide_up(layout->layer_points, (int64_t)layout->warpgroups * WARPGROUP_PIXELS);
    layout->segment_layers = layout->layers;
    for (int64_t segments = 2; segments <= smaller_of(layout->layers, target->processors); segments++) {
        int64_t length = divide_up(layout->layers, segments);
        if (block_layers(layout, length, target) < block_layers(layout, layout->segment_layers, target))
            layout->segment_layers = length;
    }
    layout->jobs = layout->tiles * divide_up(layout->layers, layout->segment_layers);
    layout->blocks = smaller_of(layout->jobs, group_processors(layout, target));
}

/* A thread has a quarter of the channels of two pixels. What is left is for addresses and arithmetic. */
static bool registers_suffice(const problem_t *problem, const layout_t *layout) {
    int channel_bytes = 2 * (int)sizeof(float) * (layout->taps + 1);
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++) {
        const tensor_t *d = &problem->tensors[slot];
        if (problem_has(problem, slot))
            channel_bytes += tensor_is_per_channel(d) ? (int)sizeof(float) : 2 * dtype_size(d->type);
    }
    channel_bytes += (int)sizeof(float) * (2 * epilogue_has_sums(problem) + problem->centred);
    return channel_bytes * layout->channels / 16 <=
               (layout->warpgroups == 2 ? 176 : 112) - 8 * layout->loads_planes &&
           layout->taps * layout->channels <= 256;
}

static bool can_store_planes(const problem_t *problem) {
    const tensor_t *result = &problem->tensors[result_slot(problem->op)];
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++)
        if (!tensor_is_per_channel(&problem->tensors[slot]))
            return false;
    return dtype_size(result->type) == 2 && has_aligned_rows(result, AXIS_W) &&
           result->lengths[AXIS_W] % 8 == 0;
}

static bool try_layout(const problem_t *problem, const target_t *target, int warpgroups, bool loads_planes,
                       layout_t *layout) {
    *layout = (layout_t){.warpgroups = warpgroups,
                         .loads_planes = loads_planes,
                         .stores_planes = problem->tensors[result_slot(problem->op)].strides[AXIS_C] != 1,
                         .image_slot = problem->op == OP_FWD ? SLOT_X : SLOT_DY,
                         .filter = problem->tensors[SLOT_W]};
    if (problem->op == OP_BWD_DATA)
        tensor_swap_axes(&layout->filter, AXIS_N, AXIS_C);
    const int64_t *filter = layout->filter.lengths;
    const tensor_t *image = &problem->tensors[layout->image_slot];
    layout->groups = filter[AXIS_G];
    if ((loads_planes && (layout->groups > 1 || !has_aligned_rows(image, AXIS_W))) ||
        (layout->stores_planes && !(loads_planes && can_store_planes(problem))))
        return false;
    layout->image = loads_planes ? *image : readable_image(image, NARROWEST_ROW_BYTES);
    layout->axis = filter[AXIS_D] > 1 ? ALONG_D : ALONG_H;
    layout->taps = (int)smaller_of(filter[AXIS_D + layout->axis], UCHAR_MAX);
    layout->span = (int)filter[AXIS_W];
    layout->channels = (int)round_up(filter[AXIS_N], 16);
    if (!registers_suffice(problem, layout) || !find_window(problem, layout) ||
        !divide_shared_memory(target, layout))
        return false;
    divide_work(target, layout);
    return true;
}

/* False for what the kernel cannot run. */
static bool layout_of(const problem_t *problem, const target_t *target, int warpgroups, layout_t *layout) {
    return try_layout(problem, target, warpgroups, true, layout) ||
           try_layout(problem, target, warpgroups, false, layout);
}

static layout_t derive(const instance_t *instance, const problem_t *problem, const target_t *target) {
    layout_t layout;
    if (!layout_of(problem, target, instance->choices[0], &layout))
        abort(); /* it would not have been offered */
    return layout;
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *instances) {
    layout_t layout;
    for (int warpgroups = 2; warpgroups <= 3 && is_our_kind(problem, target); warpgroups++)
        if (layout_of(problem, target, warpgroups, &layout))
            instance_add(instances, &sliding_sm90_family, (int[INSTANCE_CHOICES]){warpgroups}, "pixels=%d",
                         warpgroups * WARPGROUP_PIXELS);
}

/* Every block gathers its whole filter, and single elements take up to 1 ns each on an H200. So a pass puts a
 * large one in runs along the depth. */
static tensor_t gathered_filter(const problem_t *problem) {
    enum { MOST_SINGLE_ELEMENTS = 16384 };
    tensor_t filter = problem->tensors[SLOT_W];
    int depth = problem->op == OP_FWD ? AXIS_C : AXIS_N, channels = depth == AXIS_C ? AXIS_N : AXIS_C;
    if (tensor_elements(&filter) / filter.lengths[AXIS_G] <= MOST_SINGLE_ELEMENTS ||
        (tensor_vector_width(&filter, depth) == 8 && filter.lengths[depth] % 8 == 0))
        return filter;
    filter.lengths[depth] = round_up(filter.lengths[depth], 8);
    tensor_make_dense(&filter, (int[]){AXIS_G, channels, AXIS_D, AXIS_H, AXIS_W, depth});
    return filter;
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double start_us = 4, exposed = 0.15, layer_clocks = 200; /* guesses */
    const double transposing = 1.6;                                /* from three layers on an H200 */
    layout_t layout = derive(instance, problem, target);
    const tensor_t *result = &problem->tensors[result_slot(problem->op)];
    double products = (double)layout.warpgroups * layout.steps * layout.span * layout.row_bytes / 32;
    double storing = layout.warpgroups * layout.channels / 2.0 * fused_instructions(problem) + layer_clocks;
    double clocks = (double)block_layers(&layout, layout.segment_layers, target) *
                    overlapped(products * wgmma_clocks(layout.taps * layout.channels), storing, 0.5);
    if (layout.loads_planes)
        clocks *= transposing;
    double bytes = (double)(tensor_extent(&layout.image) + tensor_extent(result));
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++)
        bytes += (double)tensor_extent(&problem->tensors[slot]);
    copies_t copies = {0};
    count_copy(&copies, &problem->tensors[layout.image_slot], &layout.image, target);
    tensor_t filter = gathered_filter(problem);
    count_copy(&copies, &problem->tensors[SLOT_W], &filter, target);
    return copies.cost + start_us +
           overlapped(clocks / target->clocks_per_us, bytes / target->bytes_per_us, exposed);
}

static void bind_filter(launch_t *launch, const problem_t *problem, const layout_t *layout,
                        const tensor_t *stored, place_t place) {
    sliding_params_t *params = launch->params;
    tensor_t oriented = *stored;
    if (problem->op == OP_BWD_DATA)
        tensor_swap_axes(&oriented, AXIS_N, AXIS_C);
    const tensor_t *filter = &oriented;
    int64_t direction = problem->op == OP_FWD ? 1 : -1;
    bind_head(launch, &params->heads[0], place, filter);
    for (int axis = AXIS_D; axis <= AXIS_W && direction < 0; axis++)
        place =
            place_plus(place, (filter->lengths[axis] - 1) * filter->strides[axis] * dtype_size(filter->type));
    launch_bind(launch, &params->filter, place);
    params->group_stride = filter->strides[AXIS_G];
    params->channel_stride = filter->strides[AXIS_N];
    params->depth_stride = filter->strides[AXIS_C];
    params->layer_stride = direction * filter->strides[AXIS_D + layout->axis];
    params->h_stride = direction * filter->strides[AXIS_H];
    params->w_stride = direction * filter->strides[AXIS_W];
    params->channels = (int)filter->lengths[AXIS_N];
    params->depth = (int)filter->lengths[AXIS_C];
    launch_define(launch, "CKD_FILTER_WIDTH",
                  tensor_vector_width(filter, AXIS_C) == 8 && params->depth % 8 == 0 ? 8 : 1);
}

static void fill_params(sliding_params_t *params, const problem_t *problem, const layout_t *layout) {
    params->walk = window_walk(&layout->window, &layout->swapped);
    if (layout->loads_planes)
        params->walk.rank = 5;
    params->layer_points = (int)layout->layer_points;
    params->width = (int)problem->tensors[result_slot(problem->op)].lengths[AXIS_W];
    params->tiles = make_divisor(layout->tiles);
    params->groups = make_divisor(layout->groups);
    params->group_blocks = (int)layout->blocks;
    params->group_depth = (int)layout->image.strides[AXIS_G];
    params->jobs = (int)layout->jobs;
    params->layers = (int)layout->layers;
    params->segment_layers = (int)layout->segment_layers;
    params->pad = (int)layout->pad;
    params->depth_steps = make_divisor(layout->depth_steps);
    params->stages = make_divisor(layout->stages);
    params->steps = layout->steps;
    params->dilation_h = (int)problem->dilation[ALONG_H];
    params->dilation_w = layout->span > 1 ? (int)problem->dilation[ALONG_W] : 0;
    params->image_offset = layout->filter_bytes;
    params->image_bytes = layout->box_pixels * layout->row_bytes;
    params->staging_offset = params->image_offset + layout->stages * params->image_bytes;
    params->barriers_offset = params->staging_offset + layout->staging_bytes;
    params->skipped_pixels = layout->skipped_pixels;
}

static tensor_map_t image_map(const layout_t *layout) {
    static const int outer_axes[] = {AXIS_H, AXIS_D, AXIS_N};
    const tensor_t *image = &layout->swapped;
    if (!layout->loads_planes)
        return window_map(&layout->window, image, layout->row_bytes, layout->box_pixels);
    tensor_map_t map = start_map(image, image->lengths[AXIS_W], 2 * PLANE_BOX_PIXELS);
    add_dimension(&map, image->lengths[AXIS_C], image->strides[AXIS_C], layout->row_bytes / 2);
    for (int i = 0; i < 3; i++)
        add_dimension(&map, image->lengths[outer_axes[i]], image->strides[outer_axes[i]], 1);
    return map;
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    layout_t layout = derive(instance, problem, target);
    place_t image = operand_place(recipe, target, problem, layout.image_slot, &layout.image);
    tensor_t filter = gathered_filter(problem);
    place_t filter_place = operand_place(recipe, target, problem, SLOT_W, &filter);
    epilogue_t epilogue = epilogue_of(problem, recipe);
    tensor_swap_axes(&epilogue.result.tensor, AXIS_N, AXIS_D + layout.axis);
    for (int i = 0; i < MAX_D_TENSORS; i++)
        tensor_swap_axes(&epilogue.extras[i].tensor, AXIS_N, AXIS_D + layout.axis);
    epilogue_reserve_rows(recipe, &epilogue, layout.blocks * layout.warpgroups * 4);

    launch_t *launch = hopper_launch(recipe, "kernels/families/sliding_sm90/sliding.hip", "convolve_sliding",
                                     sizeof(sliding_params_t));
    sliding_params_t *params = launch->params;
    print_wgmma(launch, layout.taps * layout.channels, layout.image.type, layout.filter.type, false, false);
    launch_define(launch, "CKD_WARPGROUPS", layout.warpgroups);
    launch_define(launch, "CKD_TAPS", layout.taps);
    launch_define(launch, "CKD_SPAN", layout.span);
    launch_define(launch, "CKD_COLUMNS", (int64_t)layout.taps * layout.channels);
    launch_define(launch, "CKD_ROW_BYTES", layout.row_bytes);
    launch_define(launch, "CKD_LOADS_PLANES", layout.loads_planes);
    launch_define(launch, "CKD_STORES_PLANES", layout.stores_planes);
    launch_define(launch, "CKD_IS_FULL", layout.channels == layout.filter.lengths[AXIS_N]);
    fill_params(params, problem, &layout);
    bind_filter(launch, problem, &layout, &filter, filter_place);
    tensor_map_t map = image_map(&layout);
    launch_bind_map(launch, &params->image, image, &map);
    epilogue_plan(launch, &params->epilogue, &epilogue);
    launch->threads = (layout.warpgroups + 1) * WARPGROUP_THREADS;
    launch->grid[0] = layout.groups * layout.blocks;
    launch->shared_bytes = params->barriers_offset + layout.barrier_bytes;
    epilogue_finish_reductions(recipe, &epilogue);
}

const family_t sliding_sm90_family = {.name = "sliding_sm90", .list = list, .cost = cost, .plan = plan};
