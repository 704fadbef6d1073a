/* Plans bytes.hip. */
#include "kernels/families/stem/shape.h"

enum { WAVE_ROWS, COLUMNS, CHANNELS };
enum { WAVES = 4, MOST_CHANNELS = 4, MOST_TAPS = 8, STEP_PIXELS = 8 };

static int row_pixels(const stem_t *stem) {
    return stem->taps[ALONG_W] <= STEP_PIXELS / 2 ? STEP_PIXELS / 2 : STEP_PIXELS;
}

static int window_columns(const stem_t *stem, const int *choices) {
    return (int)round_up((choices[COLUMNS] - 1) * stem->stride[ALONG_W] + row_pixels(stem), 2);
}

static stem_layout_t lay_out(const stem_t *stem, const int *choices) {
    int steps = (int)divide_up(stem->taps[ALONG_H] * row_pixels(stem), STEP_PIXELS);
    int rows = WAVES * choices[WAVE_ROWS], channels = choices[CHANNELS], pixels = rows * choices[COLUMNS];
    int columns = window_columns(stem, choices), pass_rows = WAVES * stem->target->wave_size / columns;
    int passes = (int)divide_up((rows - 1) * stem->stride[ALONG_H] + steps * STEP_PIXELS / row_pixels(stem),
                                pass_rows);
    int window_bytes = passes * pass_rows * columns * 4;
    return (stem_layout_t){
        .waves = WAVES,
        .tiles_across = divide_up(wide_length(stem, ALONG_W), choices[COLUMNS]),
        .tiles_down = divide_up(wide_length(stem, ALONG_H), rows),
        .planes = wide_length(stem, ALONG_D),
        .channel_blocks = divide_up(stem->wide_channels, channels),
        .column_blocks = 1,
        .shared_bytes = steps * channels * STEP_BYTES + 2 * window_bytes,
        .registers = (steps + 3) * channels / 4 + 2 * steps + passes * stem->thin_channels + 12,
        .products = (double)steps * pixels * channels / (LINES * LINES),
        .fragment_loads = (double)steps * pixels / LINES,
        .loaded_bytes = window_bytes + (double)pixels * channels * dtype_size(stem->wide.type),
        .stall_us = 0.2,
        .filter_elements = (double)steps * channels * STEP_BYTES,
    };
}

static bool suits(const stem_t *stem) {
    bool fits = stem->form == FORM_EXPAND && stem->type == DTYPE_I8 && stem->unit == UNIT_MMA_SYNC &&
                stem->thin_channels <= MOST_CHANNELS && stem->taps[ALONG_D] == 1 &&
                !epilogue_has_reductions(stem->problem);
    for (int along = ALONG_H; along <= ALONG_W; along++)
        fits &= stem->taps[along] <= MOST_TAPS && stem->dilation[along] == 1 && stem->stride[along] <= 4;
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++)
        fits &= tensor_is_per_channel(&stem->problem->tensors[slot]);
    return fits;
}

static void list(const stem_t *stem, instance_list_t *list) {
    static const int tiles[][2] = {{2, 16}, {4, 16}, {4, 8}, {7, 8}, {1, 56}};
    for (int channels = 32; suits(stem) && channels <= 64 && channels < stem->wide_channels + 32;
         channels += 32) {
        for (size_t i = 0; i < sizeof tiles / sizeof *tiles; i++) {
            int choices[INSTANCE_CHOICES] = {tiles[i][0], tiles[i][1], channels, [CHOICE_IS_BYTES] = true};
            stem_best_t fitting = {0};
            if (window_columns(stem, choices) <= WAVES * stem->target->wave_size)
                stem_consider(stem, choices, &fitting);
            if (fitting.cost > 0)
                instance_add(list, &stem_family, choices, "bytes,%dx%dx%d", WAVES * choices[WAVE_ROWS],
                             choices[COLUMNS], channels);
        }
    }
}

static void plan(const stem_t *stem, const int *choices, recipe_t *recipe) {
    stem_layout_t layout = lay_out(stem, choices);
    epilogue_t epilogue = epilogue_of(stem->problem, recipe);
    launch_t *launch = stem_launch(stem, &layout, recipe, "kernels/families/stem/bytes.hip", "stem_bytes",
                                   placed_tensor(stem->problem, recipe, SLOT_W));
    launch_define(launch, "CKD_WAVE_ROWS", choices[WAVE_ROWS]);
    launch_define(launch, "CKD_TILE_COLUMNS", choices[COLUMNS]);
    launch_define(launch, "CKD_BLOCK_CHANNELS", choices[CHANNELS]);
    launch_define(launch, "CKD_STAGES", 2);
    epilogue_plan(launch, &((stem_params_t *)launch->params)->epilogue, &epilogue);
}

const stem_kernel_t stem_bytes = {list, lay_out, plan};
