// Moving pixels between a tensor and shared memory, by a team of threads.
#include "kernels/arch/cache.hip"
#include "kernels/arch/memory.hip"
#include "kernels/families/sm90/hopper.hip"

constexpr int element_bytes = 2;

constexpr int divide_up(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

struct piece_t {
    char *to;
    const char *from;
    bool exists;
};

// What is loaded is there after commit_copies, wait_for_copies and a barrier.
enum move_t { move_in, move_in_or_zero, move_out };

// Moves locate(row, piece) for all of them. A thread keeps to its place in the rows, so that its addresses
// differ by constants.
template <move_t Move, int Bytes, int Rows, int Pieces, int Threads, typename Locate>
CKD_DEVICE void move_pieces(u32_t thread, Locate locate) {
    using bits_t = bits_of_t<Bytes>;
    constexpr bool in_background = Move != move_out && copies_in_background<Bytes>;
    constexpr int sweeps = divide_up(Pieces, Threads), across = divide_up(Pieces, sweeps),
                  down = Threads / across, passes = divide_up(Rows, down);
    constexpr int most_in_batch = in_background ? 16 : Bytes <= 4 ? 32 : 4;
    constexpr int batches = divide_up(passes, most_in_batch), batch = divide_up(passes, batches);
    // Or each piece's addresses are found before the loop over tiles, and take all the registers.
    keep_in_register(thread);
    if (across * down < Threads && thread >= across * down)
        return;
    CKD_NO_UNROLL
    for (u32_t round = 0; round < sweeps * batches; round++) {
        const u32_t piece = round / batches * across + (down > 1 ? thread % across : thread),
                    first = round % batches * batch * down + (down > 1 ? thread / across : 0);
        const auto is_inside = [&](int i) {
            return (Pieces % sweeps == 0 || piece < Pieces) &&
                   (((batches - 1) * batch + i + 1) * down <= Rows || first + i * down < Rows);
        };
        [[maybe_unused]] bits_t held[batch]{};
        CKD_UNROLL
        for (int i = 0; i < batch; i++) {
            const piece_t at = locate(first + i * down, piece);
            if constexpr (!in_background) {
                if (is_inside(i) && at.exists)
                    held[i] = *(const bits_t *)at.from;
            } else if (is_inside(i) && (at.exists || Move == move_in_or_zero)) {
                ptx::cp_async<Bytes, false>(at.to, at.from, at.exists || Move == move_in);
            }
        }
        CKD_UNROLL
        for (int i = 0; !in_background && i < batch; i++) {
            const piece_t at = locate(first + i * down, piece);
            if (!is_inside(i) || !(at.exists || Move == move_in_or_zero))
                continue;
            if constexpr (Move == move_out)
                store_whole((bits_t *)at.to, held[i]);
            else
                *(bits_t *)at.to = held[i];
        }
    }
}

// One thread moves the bytes from `begin` to `end`; both places, and `begin`, are aligned. TMA takes whole
// pieces, short of `limit`, where the tensor ends. Returns how many bytes those are.
template <move_t Move>
CKD_DEVICE int move_in_bulk(char *to, const char *from, int begin, int end, int limit, u32_t barrier) {
    const int whole = limit & -16, bytes = larger(smaller((end + 15) & -16, whole) - begin, 0);
    if (bytes > 0 && Move == move_out)
        hopper::bulk_store(to + begin, ptx::shared_address(from + begin), bytes);
    else if (bytes > 0)
        hopper::bulk_load(ptx::shared_address(to + begin), from + begin, bytes, barrier);
    CKD_NO_UNROLL
    for (int last = larger(whole, begin); last < end; last += element_bytes)
        *(u16_t *)(to + last) = *(const u16_t *)(from + last);
    return bytes;
}

// So many channels of a tensor whose pixels are `Stride` elements apart, and their place in shared memory
// (placement_t). They move in pieces of `Piece` elements; or, if that is 0, flat, as one run of bytes.
template <int Channels, int Stride, int Piece, int Pitch, int Skew> struct pixels_t {
    static constexpr int channels = Channels, pitch = Pitch, skew = Skew,
                         stride_bytes = Stride * element_bytes;
    static constexpr bool is_flat = Piece == 0;
    // The first pixel that is moved must be a multiple of this.
    static constexpr int alignment = is_flat ? 8 / smaller(Channels & -Channels, 8) : 1;

    static CKD_DEVICE u32_t offset_of(u32_t pixel) {
        return pixel * Pitch + (Skew > 0 ? pixel / larger(Skew, 1) * 16 : 0);
    }

    // Loads `count` pixels from `first` on, but leaves out those that are not among the tensor's `total`.
    // Returns the bytes that `barrier` is to expect.
    template <int Most, int Threads>
    static CKD_DEVICE int load(u32_t thread, char *shared, const char *tensor, int total, int first,
                               int count, u32_t barrier) {
        const char *from = tensor + (i64_t)first * stride_bytes;
        // An aligned pixel past any that is touched. Stopping there keeps offsets small.
        constexpr int beyond = (Most / 8 + 2) * 8;
        const int begin = smaller(larger(-first, 0), beyond),
                  limit = larger(smaller(total - first, beyond), 0), end = smaller(count, limit);
        if constexpr (!is_flat)
            move_pieces<move_in, Piece * element_bytes, Most, Channels / Piece, Threads>(
                thread, [&](int pixel, int piece) {
                    const int byte = piece * Piece * element_bytes;
                    return piece_t{shared + offset_of(pixel) + byte,
                                   from + byte + (i64_t)pixel * stride_bytes, pixel >= begin && pixel < end};
                });
        else if (thread == 0)
            return move_in_bulk<move_in>(shared, from, begin * Pitch, end * Pitch, limit * Pitch, barrier);
        return 0;
    }

    template <int Most, int Threads>
    static CKD_DEVICE void store(u32_t thread, char *to, const char *shared, int count, int real_channels) {
        if constexpr (!is_flat)
            move_pieces<move_out, Piece * element_bytes, Most, Channels / Piece, Threads>(
                thread, [&](int pixel, int piece) {
                    const int byte = piece * Piece * element_bytes;
                    return piece_t{to + byte + (i64_t)pixel * stride_bytes, shared + offset_of(pixel) + byte,
                                   pixel < count && piece * Piece < real_channels};
                });
        else if (thread == 0)
            move_in_bulk<move_out>(to, shared, 0, count * Pitch, count * Pitch, 0);
    }
};
