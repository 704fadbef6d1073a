// Finishes results of 8 or 16 bits in registers, and only transposes them in shared memory.
#include "kernels/igemm_sm90/pixels_send.hip"

using sender_t = choose_t<store_mode == STORE_BULK, bulk_sender_t, run_sender_t<>>;

// A template, because it compiles only for such results.
template <typename Sender = sender_t, int run = result_run> struct results_storer_t {
    static constexpr bool reduces = epilogue::has_sums || epilogue::has_amax;

    Sender sender;
    // Of the thread's two rows in each block.
    epilogue::extras_t<1> per_channel[blocks][2]{};
    epilogue::reduction_t<1> reductions[blocks][2]{};
    epilogue::reduction_t<1> of_real_rows{}; // only its amax

    CKD_DEVICE results_storer_t(const stage_t &stage) : sender{stage} {}

    CKD_DEVICE int own_channel(const tile_t &tile, int block, int half) const {
        return sender.first_channel(tile) + block * BLOCK_CHANNELS + sender.own_row(half);
    }

    CKD_DEVICE void open() const {
        sender.open();
    }

    CKD_DEVICE void prepare(const tile_t &tile) {
        const pixels_params_t &params = sender.params;
        CKD_UNROLL
        for (int i = 0; i < 2 * blocks; i++) {
            const int channel = smaller(own_channel(tile, i / 2, i % 2), params.channels - 1);
            [[maybe_unused]] const auto position =
                epilogue::locate(params.epilogue, tile.group, 0, channel, 0, 0, 0);
#define CKD_LOAD_PER_CHANNEL(index, type, width, axes)                                                       \
    if constexpr (!CKD_VARIES(axes))                                                                         \
        per_channel[i / 2][i % 2].t##index[0] =                                                              \
            ((const type *)params.epilogue.extras[index].data)[position.t##index];
            CKD_EXTRAS(CKD_LOAD_PER_CHANNEL)
        }
        sender.prepare(tile);
    }

    template <typename T> static CKD_DEVICE T element_of(const pack_t<u32_t, 4> &words, int i) {
        return bit_cast<pack_t<T, 16 / sizeof(T)>>(words)[i];
    }

    // The sum behind the i-th result of a stmatrix. Bytes go in pairs from the thread's two rows.
    static CKD_DEVICE constexpr int sum_for(int i) {
        return run == 8 ? i : (i & ~3) | i % 2 * 2 | i / 2 % 2;
    }

    // One stmatrix: `run` sums of each thread. `real` has a bit for each column from the thread's first.
    CKD_DEVICE void stage_results(char *staged, u32_t real, int block, const hopper::sum_t *sums) {
        const pixels_params_t &params = sender.params;
        [[maybe_unused]] pack_t<u32_t, 4> residuals;
        if constexpr (has_residual)
            ptx::ldmatrix<true>(residuals.elements, staged);
        const auto extras_for = [&](int sum) {
            auto extras = per_channel[block][sum / 2 % 2];
#define CKD_TAKE_RESIDUAL(index, type, width, axes)                                                          \
    if constexpr (CKD_VARIES(axes))                                                                          \
        extras.t##index[0] = element_of<type>(residuals, sum);
            CKD_EXTRAS(CKD_TAKE_RESIDUAL)
            return extras;
        };
        const auto results = epilogue::results_of<run>([&](int i, auto &divider) {
            return epilogue::apply(params.epilogue, sums[sum_for(i)], extras_for(sum_for(i)), 0, divider);
        });
        hopper::store_transposed(ptx::shared_address(staged), bit_cast<pack_t<u32_t, 4>>(results).elements);
        CKD_UNROLL
        for (int i = 0; reduces && i < run; i++) {
            const int sum = sum_for(i), half = sum / 2 % 2;
            const float term =
                (float)epilogue::reduced_value(params.epilogue, sums[sum], extras_for(sum), 0, results[i]);
            if (real >> (sum / 4 * 8 + sum % 2) & 1)
                epilogue::accumulate(reductions[block][half], 0, term);
        }
    }

    CKD_DEVICE void store(const tile_t &tile, const hopper::sums_t (&sums)[blocks]) {
        const int lane = (u32_t)sender.thread % 32, warp = (u32_t)sender.thread / 32;
        const int own =
            run == 8 ? swizzled(lane / 16 * 8 + lane % 8, warp * 2 + lane / 8 % 2) : swizzled(lane, warp);
        sender.begin();
        CKD_UNROLL
        for (int index = 0; index < chunks; index++) {
            const int column = index / blocks * chunk, block = index % blocks;
            if (!has_residual &&
                block * BLOCK_CHANNELS >= sender.params.channels - sender.first_channel(tile))
                continue;
            char *buffer = sender.buffer_for(index);
            u32_t real = 0;
            CKD_UNROLL
            for (int pixel = 0; pixel < chunk; pixel += 2 * run) {
                if (reduces && pixel % 32 == 0)
                    real = sender.real_columns(tile, column + pixel) >> lane % 4 * 2;
                stage_results(buffer + own + pixel * staged_row_bytes, real >> pixel % 32, block,
                              sums[block] + (column + pixel) / 2);
            }
            sender.send(buffer, tile, index);
        }
        CKD_UNROLL
        for (int i = 0; epilogue::has_amax && i < 2 * blocks; i++) {
            u32_t &bits = reductions[i / 2][i % 2].amax_bits;
            if (own_channel(tile, i / 2, i % 2) < sender.params.channels)
                of_real_rows.amax_bits = larger(of_real_rows.amax_bits, bits);
            bits = 0;
        }
    }

    CKD_DEVICE void close() {
        const pixels_params_t &params = sender.params;
        const tile_t tile = tile_of(params, 0);
        CKD_UNROLL
        for (int i = 0; epilogue::has_sums && i < 2 * blocks; i++) {
            auto &reduction = reductions[i / 2][i % 2];
            const int channel = own_channel(tile, i / 2, i % 2);
            epilogue::merge_lanes(reduction, 1);
            epilogue::merge_lanes(reduction, 2);
            epilogue::publish_sums(params.epilogue, reduction, sender.partial_row(),
                                   (i64_t)tile.group * params.channels + channel,
                                   sender.thread % 4 == 0 ? params.channels - channel : 0);
        }
        CKD_UNROLL
        for (int mask = 1; epilogue::has_amax && mask < 32; mask *= 2)
            of_real_rows.amax_bits =
                larger(of_real_rows.amax_bits, shuffle_xor(of_real_rows.amax_bits, mask));
        if (lane_id() == 0)
            epilogue::publish_amax(params.epilogue, of_real_rows);
        sender.close();
    }
};
