#include "kernels/families/packed_sm90/shape.h"

#include <math.h>

enum { MAX_PIXELS = 1 << 29, MAX_STRIDE = 1 << 14, MAX_TAPS = 32, MAX_STEP = 64, MAX_PAD = 1 << 10 };
enum { WHOLE_PIECE = MAX_ALIGNMENT / ELEMENT_BYTES };

static bool read_pixels(const problem_t *problem, slot_t slot, pixels_t *pixels) {
    const tensor_t *tensor = &problem->tensors[slot];
    int64_t channels = tensor->lengths[AXIS_C], count = tensor->lengths[AXIS_N] * plane_pixels(tensor);
    int64_t stride = count > 1 ? pixel_stride(tensor) : channels;
    if (dtype_size(tensor->type) != ELEMENT_BYTES || tensor->lengths[AXIS_G] != 1 ||
        (channels > 1 && tensor->strides[AXIS_C] != 1) || stride < channels || stride > MAX_STRIDE ||
        count == 0 || count > MAX_PIXELS)
        return false;
    *pixels =
        (pixels_t){.slot = slot,
                   .channels = (int)channels,
                   .stride = (int)stride,
                   .piece = (int)common_divisor(channels, tensor_vector_width(tensor, AXIS_C)),
                   /* With channels in sixteens, the same channel of every pixel would lie in a few banks. */
                   .is_flat = stride == channels && tensor->alignment == MAX_ALIGNMENT && channels % 16 != 0,
                   .count = count,
                   .size = {tensor->lengths[AXIS_D], tensor->lengths[AXIS_H], tensor->lengths[AXIS_W]}};
    return true;
}

/* Others are as fast if both tensors are aligned, or if one is and the other is as thin as a first layer's.
 */
static bool is_awkward(const pixels_t *a, const pixels_t *b) {
    const pixels_t *better = a->piece > b->piece ? a : b, *worse = better == a ? b : a;
    return better->piece < WHOLE_PIECE || (worse->piece < WHOLE_PIECE && worse->channels >= WHOLE_PIECE);
}

/* The image's pixels between the first taps of two neighbours in the grid, of which the second starts a new
 * row (ALONG_H), plane (ALONG_D) or image (-1), or none (ALONG_W). */
static int64_t jump(const packed_t *packed, int along) {
    int64_t back = 0, pitch = 1;
    for (int inner = ALONG_W; inner > along; pitch *= packed->image.size[inner--])
        back += (packed->grid.size[inner] - 1) * packed->stride[inner] * pitch;
    return (along < 0 ? 1 : packed->stride[along]) * pitch - back;
}

/* The grid's pixels from one such jump to the next. */
static int64_t jump_period(const packed_t *packed, int along) {
    int64_t period = 1;
    for (int inner = ALONG_W; inner > along; inner--)
        period *= packed->grid.size[inner];
    return period;
}

static bool ever_jumps(const packed_t *packed, int along) {
    return along < 0 ? packed->grid.count > jump_period(packed, along) : packed->grid.size[along] > 1;
}

bool packed_init(packed_t *packed, const problem_t *problem, const target_t *target, bool mirrored) {
    op_t op = problem->op;
    *packed = (packed_t){.problem = problem, .target = target, .mirrored = mirrored};
    const tensor_t *filter = &problem->tensors[filter_slot(op)];
    if (!read_pixels(problem, mirrored ? output_slot(op) : input_slot(op), &packed->image) ||
        !read_pixels(problem, mirrored ? input_slot(op) : output_slot(op), &packed->grid) ||
        !is_awkward(&packed->image, &packed->grid) || tensor_extent(filter) > INT32_MAX)
        return false;
    for (int along = 0; along < SPATIAL_AXES; along++) {
        int64_t taps = filter->lengths[AXIS_D + along], stride = problem->stride[along];
        int64_t dilation = taps > 1 ? problem->dilation[along] : 1, pad = problem->pad_left[along];
        if (taps > MAX_TAPS || stride > (mirrored ? 1 : MAX_STEP) || dilation > MAX_STEP || pad > MAX_PAD)
            return false;
        packed->taps[along] = taps;
        packed->stride[along] = stride;
        packed->dilation[along] = dilation;
        packed->pad[along] = mirrored ? (taps - 1) * dilation - pad : pad;
    }
    /* A tile's window runs from its first pixel's to its last one's, and all of them are counted in an int.
     */
    double padded = 1;
    for (int along = -1; along < SPATIAL_AXES; along++) {
        if (ever_jumps(packed, along) && jump(packed, along) < 0)
            return false;
        if (along >= 0)
            padded *= (double)(larger_of(packed->image.size[along],
                                         packed->grid.size[along] * packed->stride[along]) +
                               packed->taps[along] * packed->dilation[along] + problem->pad_left[along]);
    }
    return padded <= MAX_PIXELS;
}

bool packed_is_padded(const packed_t *packed, int along) {
    int64_t last = (packed->grid.size[along] - 1) * packed->stride[along] +
                   (packed->taps[along] - 1) * packed->dilation[along] - packed->pad[along];
    return packed->pad[along] > 0 || last >= packed->image.size[along];
}

int64_t placement_bytes(placement_t placement, int64_t pixels) {
    return round_up(pixels * placement.pitch + (placement.skew ? pixels / placement.skew * 16 : 0), 16);
}

/* At most how far apart the first taps of a tile's first and last pixels are. */
static int64_t tile_span(const packed_t *packed, int tile_pixels) {
    int64_t steps = smaller_of(tile_pixels, packed->grid.count) - 1, span = 0, counted = 0;
    for (int along = ALONG_W; along >= -1; along--) {
        int64_t period = jump_period(packed, along);
        if (!ever_jumps(packed, along) || jump(packed, along) <= counted)
            continue;
        /* Tiles start at multiples of their size, and so at multiples of `phase` in a period. */
        int64_t phase = common_divisor(period, tile_pixels);
        span += (period - phase + steps) / period * (jump(packed, along) - counted);
        counted = jump(packed, along);
    }
    return span;
}

packed_window_t packed_window(const packed_t *packed, int tile_pixels, placement_t placement) {
    enum { OVERREAD_BYTES = 32 }; /* the last step of a product reads past the pixel, and masks that */
    const pixels_t *image = &packed->image;
    int64_t slack = image->is_flat && !is_matrix_product(packed->problem)
                        ? WHOLE_PIECE / common_divisor(image->channels, WHOLE_PIECE) - 1
                        : 0;
    int64_t line =
        slack + tile_span(packed, tile_pixels) + (packed->taps[ALONG_W] - 1) * packed->dilation[ALONG_W] + 1;
    int64_t lines = packed->taps[ALONG_H],
            plane = line + (lines - 1) * packed->dilation[ALONG_H] * image->size[ALONG_W];
    bool joins_lines = plane <= lines * line;
    packed_window_t window = {.placement = placement,
                              .segment_lines = joins_lines ? (int)lines : 1,
                              .segments = (int)(packed->taps[ALONG_D] * (joins_lines ? 1 : lines)),
                              .segment_pixels = joins_lines ? plane : line};
    window.segment_bytes = placement_bytes(placement, window.segment_pixels);
    window.bytes = window.segments * window.segment_bytes + OVERREAD_BYTES;
    return window;
}

int bank_conflicts(int rows, int64_t row_pitch, int words) {
    int in_bank[32] = {0}, most = 0;
    int64_t next = 0;
    for (int row = 0; row < rows; row++)
        for (next = larger_of(next, row * row_pitch / 4); next < row * row_pitch / 4 + words; next++)
            most = (int)larger_of(most, ++in_bank[next % 32]);
    return most;
}

/* A quarter of them serves each warp of a warpgroup. */
bool packed_registers_hold(const packed_tiling_t *tiling, int working) {
    int64_t registers = round_up(tiling->m_tiles * tiling->columns / 2 + working, 8);
    return registers < 256 && registers * tiling->teams * tiling->team_warpgroups <= 512;
}

/* These numbers are guesses, which come within about a fifth of timings on an H200. */
double packed_cost(const packed_t *packed, const packed_tiling_t *tiling, const tile_work_t *work,
                   int64_t units) {
    const double launch_us = 3, loaded_per_clock = 28, latency_clocks = 1200, exposed = 0.2;
    const target_t *target = packed->target;
    const problem_t *problem = packed->problem;
    int64_t tiles = divide_up(divide_up(packed->grid.count, tiling->tile_pixels), units);
    double busy = fmax(fmax(work->instructions / 4, work->shared_turns),
                       fmax(work->tensor_clocks, work->loaded_bytes / loaded_per_clock));
    double alone = work->instructions / (2.0 * tiling->team_warpgroups) + work->tensor_clocks +
                   latency_clocks / tiling->stages;
    double clocks =
        overlapped((double)tiles * busy, (double)packed_rounds(packed, tiling, units) * alone, exposed);
    double bytes = (double)(tensor_extent(&problem->tensors[packed->image.slot]) +
                            tensor_extent(&problem->tensors[packed->grid.slot]));
    return launch_us + overlapped(clocks / target->clocks_per_us, bytes / target->bytes_per_us, exposed);
}

static void define_triple(launch_t *launch, const char *name, const int64_t values[SPATIAL_AXES]) {
    launch_print(launch, "#define %s %d, %d, %d\n", name, (int)values[0], (int)values[1], (int)values[2]);
}

static void bind_filter(const packed_t *packed, launch_t *launch, placed_tensor_t filter) {
    int64_t *strides = filter.tensor.strides;
    for (int along = 0; packed->mirrored && along < SPATIAL_AXES; along++) {
        filter.place.offset +=
            (packed->taps[along] - 1) * strides[AXIS_D + along] * dtype_size(filter.tensor.type);
        strides[AXIS_D + along] *= -1;
    }
    launch_bind(launch, &((packed_params_t *)launch->params)->filter, filter.place);
    launch_define(launch, "CKD_FILTER_IMAGE_STRIDE", strides[packed->mirrored ? AXIS_N : AXIS_C]);
    launch_define(launch, "CKD_FILTER_GRID_STRIDE", strides[packed->mirrored ? AXIS_C : AXIS_N]);
    define_triple(launch, "CKD_FILTER_TAP_STRIDES", strides + AXIS_D);
}

/* A matrix product's code does not depend on the size of its images. */
static void define_geometry(const packed_t *packed, launch_t *launch) {
    static const int64_t ones[] = {1, 1, 1};
    bool is_product = is_matrix_product(packed->problem);
    define_triple(launch, "CKD_IMAGE_SIZE", is_product ? ones : packed->image.size);
    define_triple(launch, "CKD_GRID_SIZE", is_product ? ones : packed->grid.size);
    define_triple(launch, "CKD_STRIDE", is_product ? ones : packed->stride);
    define_triple(launch, "CKD_TAPS", packed->taps);
    define_triple(launch, "CKD_DILATION", packed->dilation);
    define_triple(launch, "CKD_PAD", packed->pad);
}

launch_t *packed_launch(const packed_t *packed, const packed_tiling_t *tiling, const packed_window_t *window,
                        int64_t shared_bytes, recipe_t *recipe, const char *file, const char *entry,
                        placed_tensor_t filter) {
    const pixels_t *image = &packed->image, *grid = &packed->grid;
    launch_t *launch = recipe_kernel(recipe, file, entry, sizeof(packed_params_t));
    launch->uses_pdl = true;
    launch->threads = tiling->teams * tiling->team_warpgroups * WARPGROUP_THREADS;
    launch->shared_bytes = shared_bytes;
    launch_define(launch, "CKD_BARRIERS_OFFSET", shared_bytes - MBARRIER_BYTES);

    launch_define(launch, "CKD_M_TILES", tiling->m_tiles);
    launch_define(launch, "CKD_COLUMNS", tiling->columns);
    launch_define(launch, "CKD_TILE_PIXELS", tiling->tile_pixels);
    launch_define(launch, "CKD_TEAM_WARPGROUPS", tiling->team_warpgroups);
    launch_define(launch, "CKD_TEAMS", tiling->teams);
    launch_define(launch, "CKD_STAGES", tiling->stages);
    launch_define(launch, "CKD_PANEL_WIDTH", panel_width(tiling->columns));
    define_geometry(packed, launch);
    launch_print(launch, "#define CKD_IMAGE %d, %d, %d, %d, %d\n", image->channels, image->stride,
                 image->is_flat ? 0 : image->piece, window->placement.pitch, window->placement.skew);
    launch_define(launch, "CKD_SEGMENT_LINES", window->segment_lines);
    launch_define(launch, "CKD_SEGMENT_PIXELS", window->segment_pixels);
    launch_define(launch, "CKD_SEGMENT_BYTES", window->segment_bytes);
    launch_define(launch, "CKD_GRID_CHANNELS", grid->channels);
    launch_define(launch, "CKD_GRID_STRIDE", grid->stride);

    packed_params_t *params = launch->params;
    launch_bind(launch, &params->image, recipe->places[image->slot]);
    launch_bind(launch, &params->grid, recipe->places[grid->slot]);
    bind_filter(packed, launch, filter);
    params->image_pixels = (int)image->count;
    params->grid_pixels = (int)grid->count;
    return launch;
}
