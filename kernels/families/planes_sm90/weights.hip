// The f32 weight gradient of a channels-first 1x1 layer. Threads split what they load into bf16 parts, and
// wgmma multiplies one step's parts while the next are split. A block has one tile of dw, of which each of
// its two warpgroups takes 64 rows, and every `splits`-th step of pixels.
//
// Shared memory holds [PLANES_STAGES][dy, x][PLANES_PARTS] swizzled panels, with a row for each channel.
#include "kernels/arch/matrix.hip"
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/common/parts.hip"
#include "kernels/families/planes_sm90/params.h"
#include "kernels/families/sm90/hopper.hip"

constexpr int row_bytes = 2 * PLANES_STEP_PIXELS, row_threads = row_bytes / 16;
constexpr int pass_rows = PLANES_THREADS / row_threads, passes = PLANES_TILE / pass_rows;
constexpr int operand_bytes = PLANES_PARTS * PLANES_PANEL_BYTES, stage_bytes = 2 * operand_bytes;
static_assert(CKD_COLUMNS == PLANES_TILE && PLANES_THREADS * 64 == PLANES_TILE * WARPGROUP_THREADS,
              "the warpgroups make up the tile");

using quad_t = pack_t<float, 4>;

// A thread takes four pixels from each half of a step, so that every load is contiguous across the row. Both
// operands are shuffled alike, which the sum does not notice.
struct step_t {
    int image, pixel;
    bool has[2];
};

CKD_DEVICE step_t step_at(const planes_params_t &params, int step) {
    int image = step;
    const int pixel = divmod(image, params.plane_steps) * PLANES_STEP_PIXELS + thread_id() % row_threads * 4;
    const int left = step < params.steps ? params.plane_pixels - pixel : 0;
    return {image, pixel, {left > 0, left > PLANES_STEP_PIXELS / 2}};
}

struct operand_t {
    const planes_t &planes;
    int first_channel;
    pack_t<quad_t, 2> loaded[passes];

    // Channels past the end repeat the last. Their products are not stored.
    CKD_DEVICE void load(const step_t &step) {
        keep_in_register(first_channel); // or else the rows' offsets would be computed once, and spill
        CKD_UNROLL
        for (int pass = 0; pass < passes; pass++) {
            const int channel =
                smaller(first_channel + pass * pass_rows + thread_id() / row_threads, planes.channels - 1);
            const i64_t offset =
                step.image * planes.image_stride + channel * planes.channel_stride + step.pixel;
            CKD_UNROLL
            for (int half = 0; half < 2; half++)
                loaded[pass][half] =
                    step.has[half] ? *(const quad_t *)(planes.data + offset + half * PLANES_STEP_PIXELS / 2)
                                   : quad_t{};
        }
    }

    CKD_DEVICE void split_into(char *panels) const {
        char *const own =
            panels + swizzled<row_bytes>(thread_id() / row_threads, thread_id() % row_threads * 16);
        CKD_UNROLL
        for (int pass = 0; pass < passes; pass++) {
            pack_t<bf16_t, 8> parts[PLANES_PARTS];
            split_into_parts(bit_cast<pack_t<float, 8>>(loaded[pass]), parts);
            CKD_UNROLL
            for (int part = 0; part < PLANES_PARTS; part++)
                *(bits_of_t<16> *)(own + part * PLANES_PANEL_BYTES + pass * pass_rows * row_bytes) =
                    bit_cast<bits_of_t<16>>(parts[part]);
        }
    }
};

// The first parts' product has accumulators of its own, since wgmma would cut the others off at its last
// place.
CKD_DEVICE void multiply_parts(hopper::accumulators_t (&acc)[2], const char *stage) {
    const u32_t base = ptx::shared_address(stage);
    const u64_t dy =
        hopper::descriptor_of<row_bytes>(base + thread_id() / WARPGROUP_THREADS * 64 * row_bytes);
    const u64_t x = hopper::descriptor_of<row_bytes>(base + operand_bytes);
    hopper::wgmma_fence();
    CKD_UNROLL
    for (int i = 0; i < PLANES_PARTS; i++) {
        CKD_UNROLL
        for (int j = 0; i + j < PLANES_PARTS; j++) {
            CKD_UNROLL
            for (int byte = 0; byte < row_bytes; byte += 32)
                hopper::wgmma(acc[i + j > 0], hopper::advanced(dy, i * PLANES_PANEL_BYTES + byte),
                              hopper::advanced(x, j * PLANES_PANEL_BYTES + byte), true);
        }
    }
    hopper::wgmma_commit();
}

CKD_DEVICE void store_slice(const planes_params_t &params, const hopper::accumulators_t (&acc)[2], int split,
                            int first_row, int first_column) {
    epilogue::reduction_t<2> unused{};
    CKD_UNROLL
    for (int i = 0; i < PLANES_TILE / 2; i += 2) {
        const int row = first_row + thread_id() / 32 * 16 + i % 4 * 4 + lane_id() / 4;
        const int column = first_column + i / 4 * 8 + lane_id() % 4 * 2;
        const auto position = epilogue::locate(params.epilogue, 0, row, column, 0, 0, 0);
        const pack_t<float, 2> sums{{acc[0][i] + acc[1][i], acc[0][i + 1] + acc[1][i + 1]}};
        if (row < params.dy.channels && column < params.x.channels) // a slice's rows are padded
            epilogue::finish(params.epilogue, epilogue::shifted(position, split * params.slice_stride), sums,
                             unused);
    }
}

CKD_KERNEL(PLANES_THREADS, 1) correlate_planes(CKD_PARAMS(planes_params_t) params) {
    int split = block_id();
    operand_t x{params.x, divmod(split, params.column_tiles) * PLANES_TILE};
    operand_t dy{params.dy, divmod(split, params.row_tiles) * PLANES_TILE};
    pdl_wait();
    pdl_launch_dependents();
    x.load(step_at(params, split));
    hopper::accumulators_t acc[2]{};
    hopper::fence_accumulators(acc);
    CKD_NO_UNROLL
    for (int step = split, stage = 0; step < params.steps; step += params.splits, stage ^= 1) {
        char *const panels = shared_memory() + stage * stage_bytes;
        dy.load(step_at(params, step)); // registers are too few to load both a step ahead
        x.split_into(panels + operand_bytes);
        dy.split_into(panels);
        hopper::fence_async_proxy(); // before the loads, since it would wait for them
        x.load(step_at(params, step + params.splits));
        hopper::wgmma_wait<0>(); // after the barrier, the other stage is then free
        block_barrier();
        multiply_parts(acc, panels);
    }
    hopper::wgmma_wait<0>();
    hopper::fence_accumulators(acc);
    store_slice(params, acc, split, dy.first_channel, x.first_channel);
}
