// pixels.hip's reductions. A thread takes a channel or two, and reads the staged results as they were
// rounded. With few channels, several threads each take a part of the pixels.
namespace sums {

constexpr bool exist = epilogue::has_sums || epilogue::has_amax;
constexpr int channels = staged_t::channels, own_channels = divide_up(channels, team_threads),
              parts = larger(team_threads / channels, 1);

using reduction_t = epilogue::reduction_t<1>;
static_assert(sizeof(reduction_t) <= REDUCTION_BYTES, "pixels.c leaves room for that");

struct own_t {
    reduction_t of[own_channels];
};

template <typename Body> CKD_DEVICE void for_each_channel(const team_t &team, Body body) {
    const int part = team.thread / channels;
    CKD_UNROLL
    for (int i = 0; i < own_channels; i++) {
        const int channel = team.thread % channels + i * team_threads;
        if (part < parts && channel < real_channels())
            body(i, part, channel);
    }
}

template <int Count> CKD_DEVICE void add_pixels(reduction_t &reduction, const char *channel, int first) {
    CKD_UNROLL
    for (int i = 0; i < Count; i++) {
        const float term =
            convert<float>(*(const epilogue::result_t *)(channel + staged_t::offset_of(first + i)));
        if (i == 0)
            epilogue::offer_pivot(reduction, 0, term);
        epilogue::accumulate(reduction, 0, term);
    }
    epilogue::count_terms(reduction, Count);
}

CKD_DEVICE void add_tile(const team_t &team, const char *staged, int pixels, own_t &own) {
    constexpr int share = divide_up(tile_pixels, parts), batches = divide_up(share, 8),
                  batch = divide_up(share, batches);
    for_each_channel(team, [&](int i, int part, int channel) {
        const int end = smaller((part + 1) * batches * batch, pixels);
        int pixel = part * batches * batch;
        CKD_NO_UNROLL
        for (; pixel + batch <= end; pixel += batch)
            add_pixels<batch>(own.of[i], staged + channel * element_bytes, pixel);
        CKD_NO_UNROLL
        for (; pixel < end; pixel++)
            add_pixels<1>(own.of[i], staged + channel * element_bytes, pixel);
    });
}

// The threads add up their sums through shared memory, and the block writes one row.
CKD_DEVICE void publish(const packed_params_t &params, const team_t &team, const own_t &own) {
    auto *const all = shared_memory<reduction_t[channels]>();
    block_barrier();
    for_each_channel(team, [&](int i, int part, int channel) {
        all[team.number * parts + part][channel] = own.of[i];
        epilogue::publish_amax(params.epilogue, own.of[i]);
    });
    block_barrier();
    static_assert(channels <= threads, "a thread for each channel");
    if (thread_id() >= real_channels())
        return;
    reduction_t total{};
    for (int owner = 0; owner < teams * parts; owner++)
        epilogue::merge(total, all[owner][thread_id()]);
    epilogue::publish_sums(params.epilogue, total, block_id(1), first_channel() + thread_id());
}

} // namespace sums
