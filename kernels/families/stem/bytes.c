/* Plans bytes.hip. */
#include "kernels/families/stem/shape.h"

enum { CHANNELS };
enum { WAVES = 4, WAVE_ROWS = 2, COLUMNS = 16 }; /* larger tiles were no faster on an H200 */
enum { MOST_CHANNELS = 4, MOST_TAPS = 8, MOST_STRIDE = 4, STEP_PIXELS = 8 };

static int row_pixels(const stem_t *stem) {
    return stem->taps[ALONG_W] <= STEP_PIXELS / 2 ? STEP_PIXELS / 2 : STEP_PIXELS;
}

static stem_layout_t lay_out(const stem_t *stem, const int *choices) {
    int steps = (int)divide_up(stem->taps[ALONG_H] * row_pixels(stem), STEP_PIXELS);
    int rows = WAVES * WAVE_ROWS, channels = choices[CHANNELS], pixels = rows * COLUMNS;
    int columns = (int)round_up((COLUMNS - 1) * stem->stride[ALONG_W] + row_pixels(stem), 2);
    int pass_rows = WAVES * stem->target->wave_size / columns;
    int passes = (int)divide_up((rows - 1) * stem->stride[ALONG_H] + steps * STEP_PIXELS / row_pixels(stem),
                                pass_rows);
    int window_bytes = passes * pass_rows * columns * 4;
    return (stem_layout_t){
        .waves = WAVES,
        .tiles_across = divide_up(wide_length(stem, ALONG_W), COLUMNS),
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
        fits &= stem->taps[along] <= MOST_TAPS && stem->dilation[along] == 1 &&
                stem->stride[along] <= MOST_STRIDE;
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++)
        fits &= tensor_is_per_channel(&stem->problem->tensors[slot]);
    return fits;
}

/* Each block of channels loads the window again, so 32 are only for a last block that 64 would half fill. */
static void list(const stem_t *stem, instance_list_t *list) {
    if (!suits(stem))
        return;
    stem_best_t best = {0};
    if (stem->wide_channels > 32)
        stem_consider(stem, (int[INSTANCE_CHOICES]){64, [CHOICE_IS_BYTES] = true}, &best);
    if ((stem->wide_channels - 1) % 64 < 32)
        stem_consider(stem, (int[INSTANCE_CHOICES]){32, [CHOICE_IS_BYTES] = true}, &best);
    if (best.cost > 0)
        instance_add(list, &stem_family, best.choices, "bytes,%dx%dx%d", WAVES * WAVE_ROWS, COLUMNS,
                     best.choices[CHANNELS]);
}

static void plan(const stem_t *stem, const int *choices, recipe_t *recipe) {
    stem_layout_t layout = lay_out(stem, choices);
    epilogue_t epilogue = epilogue_of(stem->problem, recipe);
    launch_t *launch = stem_launch(stem, &layout, recipe, "kernels/families/stem/bytes.hip", "stem_bytes",
                                   placed_tensor(stem->problem, recipe, SLOT_W));
    launch_define(launch, "CKD_WAVE_ROWS", WAVE_ROWS);
    launch_define(launch, "CKD_TILE_COLUMNS", COLUMNS);
    launch_define(launch, "CKD_BLOCK_CHANNELS", choices[CHANNELS]);
    launch_define(launch, "CKD_STAGES", 2);
    epilogue_plan(launch, &((stem_params_t *)launch->params)->epilogue, &epilogue);
}

const stem_kernel_t stem_bytes = {list, lay_out, plan};
