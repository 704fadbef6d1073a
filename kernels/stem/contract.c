/* Plans contract.hip. */
#include "kernels/stem/shape.h"

enum { WAVE_ROWS, WAVES_DOWN, WAVES_ACROSS, PARTS, BATCH_BYTES };

static int halo(const stem_t *stem, int along) {
    return stem_reach(stem, along) / stem->stride[along];
}

/* The wide pixel whose first tap is at or just before a thin one. A pad is negative only at stride 1. */
static int wide_pixel_at(const stem_t *stem, int along, int thin_pixel) {
    return (thin_pixel + stem->pad[along]) / stem->stride[along];
}

static int first_column(const stem_t *stem) {
    return (int)larger_of(0, wide_pixel_at(stem, ALONG_W, 0) - halo(stem, ALONG_W));
}

static int chunk_bytes(const stem_t *stem) {
    return stem->unit == UNIT_FMA ? 16 : stem->unit == UNIT_WMMA ? 32 : 64;
}

static stem_layout_t lay_out(const stem_t *stem, const int *choices) {
    int waves = choices[WAVES_DOWN] * choices[WAVES_ACROSS] * choices[PARTS];
    int tile_columns = LINES * choices[WAVES_ACROSS], halo_columns = halo(stem, ALONG_W);
    int64_t rows =
        wide_pixel_at(stem, ALONG_H, thin_length(stem, ALONG_H) - 1) + 1 - wide_pixel_at(stem, ALONG_H, 0);
    int64_t columns = smaller_of(wide_length(stem, ALONG_W),
                                 wide_pixel_at(stem, ALONG_W, thin_length(stem, ALONG_W) - 1) + 1) -
                      first_column(stem);
    int rows_read = choices[WAVE_ROWS] + halo(stem, ALONG_H),
        rows_written = choices[WAVE_ROWS] * stem->stride[ALONG_H];
    int row_elements = stem->taps[ALONG_W] * stem->thin_channels,
        filter_rows = stem->taps[ALONG_D] * stem->taps[ALONG_H];
    /* mma.sync has eight columns, and the compiler drops an instruction whose sums are not used. */
    double fragments = (double)round_up(row_elements, stem->unit == UNIT_MMA_SYNC ? 8 : LINES) / LINES;
    int64_t chunks = divide_up(stem->wide_channels * stem->element_size, chunk_bytes(stem));
    int64_t batch =
        smaller_of(divide_up(choices[BATCH_BYTES], chunk_bytes(stem)), divide_up(chunks, choices[PARTS]));
    int64_t share_bytes = (int64_t)waves * rows_written * LINES * (row_elements | 1) * 4;
    int64_t batches =
        divide_up(chunks, batch * choices[PARTS]) * divide_up(stem->taps[ALONG_D], stem->stride[ALONG_D]);
    double steps = (double)(batches * batch * chunk_bytes(stem)) / STEP_BYTES * waves;
    int chunk_registers = stem->unit == UNIT_MFMA ? 4 : stem->unit == UNIT_FMA ? 16 : 8;
    return (stem_layout_t){
        .waves = waves,
        .tiles_across = larger_of(1, divide_up(columns - halo_columns, tile_columns - halo_columns)),
        .tiles_down = divide_up(rows, choices[WAVE_ROWS] * choices[WAVES_DOWN]),
        .planes = thin_length(stem, ALONG_D),
        .channel_blocks = 1,
        .column_blocks = 1,
        .shared_bytes = (filter_rows * chunks * row_elements + LINES) * chunk_bytes(stem) + share_bytes,
        .registers = (int)(rows_written * fragments * stem_sum_registers(stem)) +
                     (int)(batch * rows_read + 1) * chunk_registers + 2 * rows_read + 32 +
                     (stem->problem->epilogue.count > 1 ? 16 : 0),
        .products = steps * stem->taps[ALONG_H] * fragments * choices[WAVE_ROWS],
        .fragment_loads =
            steps * (stem->taps[ALONG_H] * fragments + 2 * rows_read) + (double)share_bytes / 128,
        .loaded_bytes = steps * rows_read * LINES * STEP_BYTES,
        .stall_us = 0.5 + 0.7 * (double)batches,
        .filter_elements = (double)filter_rows * row_elements * stem->wide_channels,
    };
}

static void offer(const stem_t *stem, int rows, int batch_bytes, int fewest_waves, int most_waves,
                  instance_list_t *list) {
    int64_t chunks = divide_up(stem->wide_channels * stem->element_size, chunk_bytes(stem));
    stem_best_t best = {0};
    for (int across = halo(stem, ALONG_W) / LINES + 1; across <= most_waves; across++)
        for (int parts = 1; parts <= chunks && parts * across <= most_waves; parts *= 2)
            for (int down = (int)divide_up(fewest_waves, across * parts); down * across * parts <= most_waves;
                 down++)
                stem_consider(stem, (int[INSTANCE_CHOICES]){rows, down, across, parts, batch_bytes}, &best);
    const int *chosen = best.choices;
    if (best.cost > 0 &&
        (batch_bytes == chunk_bytes(stem) || batch_bytes / 2 * chosen[PARTS] < chunks * chunk_bytes(stem)))
        instance_add(list, &stem_family, chosen, "contract,%dx16x%d,waves=%dx%dx%d", rows,
                     batch_bytes / stem->element_size, chosen[WAVES_DOWN], chosen[WAVES_ACROSS],
                     chosen[PARTS]);
}

static void list(const stem_t *stem, instance_list_t *list) {
    if (stem->stride[ALONG_W] > 1 && stem->dilation[ALONG_W] > 1)
        return;
    for (int rows = 1;
         rows <= 8 && (rows == 1 || rows * stem->stride[ALONG_H] < 2 * thin_length(stem, ALONG_H));
         rows *= 2) {
        for (int batch_bytes = chunk_bytes(stem); batch_bytes <= 4 * chunk_bytes(stem); batch_bytes *= 2) {
            offer(stem, rows, batch_bytes, 2, 4, list);
            offer(stem, rows, batch_bytes, 5, 8, list);
            if (rows == 1)
                offer(stem, rows, batch_bytes, 9, 16, list);
        }
    }
}

static void plan(const stem_t *stem, const int *choices, recipe_t *recipe) {
    stem_layout_t layout = lay_out(stem, choices);
    epilogue_t epilogue = epilogue_of(stem->problem, recipe);
    int64_t block_rows = layout.waves * stem->target->wave_size / stem->thin_channels;
    epilogue_reserve_rows(recipe, &epilogue, stem_blocks(stem, &layout) * block_rows, false);
    launch_t *launch = stem_launch(stem, &layout, recipe, "kernels/stem/contract.hip", "stem_contract",
                                   placed_tensor(stem->problem, recipe, SLOT_W));
    stem_params_t *params = launch->params;
    params->first_row = wide_pixel_at(stem, ALONG_H, 0);
    params->first_column = first_column(stem);
    launch_define(launch, "CKD_WAVE_ROWS", choices[WAVE_ROWS]);
    launch_define(launch, "CKD_WAVES_DOWN", choices[WAVES_DOWN]);
    launch_define(launch, "CKD_WAVES_ACROSS", choices[WAVES_ACROSS]);
    launch_define(launch, "CKD_BATCH_BYTES", choices[BATCH_BYTES]);
    epilogue_plan(launch, &params->epilogue, &epilogue);
    epilogue_finish_reductions(recipe, &epilogue);
}

const stem_kernel_t stem_contract = {list, lay_out, plan};
