// Pools whole images. A block takes some columns of one image, and `members` threads go down each. Shared
// memory holds what they found [member][held][columns | 1], and then a thread finishes each channel. If
// several blocks share the pixels, the last to arrive joins their parts, in order.
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/pool/merge.hip"
#include "kernels/families/pool/pool_params.h"

using x_t = CKD_X_T;
constexpr bool planes = CKD_PLANES;     // a load runs along pixels, and not along channels
constexpr bool is_split = CKD_IS_SPLIT; // into parts
constexpr int run = CKD_RUN;            // elements in a load
constexpr int held = planes ? 1 : run;  // channels in a column

CKD_DEVICE pack_t<float, run> walk(const x_t *column, i64_t stride, int first, int end, int members) {
    using load_t = words_t<pack_t<x_t, run>>;
    auto total = repeated<float, run>(nothing());
    const x_t *next = column + first * stride;
    for (int left = end - first; left > 0; left -= IMAGE_LOADS * members) {
        load_t loaded[IMAGE_LOADS]{};
        CKD_UNROLL
        for (int i = 0; i < IMAGE_LOADS; i++, next += members * stride)
            if (i * members < left)
                loaded[i] = *(const load_t *)next;
        CKD_UNROLL
        for (int i = 0; i < IMAGE_LOADS; i++)
            if (averages || i * members < left)
                merge(total, convert<float>(loaded[i].value()));
    }
    return total;
}

CKD_DEVICE float join(const float *first, int stride, int count) {
    constexpr int batch = 8;
    float total = nothing();
    for (int done = 0; done < count; done += batch) {
        float values[batch];
        CKD_UNROLL
        for (int i = 0; i < batch; i++)
            values[i] = done + i < count ? first[(done + i) * stride] : nothing();
        CKD_UNROLL
        for (int i = 0; i < batch; i++)
            total = merged(total, values[i]);
    }
    return total;
}

// Whether all the other parts have been written. The counter is then zero again.
CKD_DEVICE bool arrives_last(int *arrivals, int parts) {
    int *place = shared_memory<int>();
    release_to_device();
    block_barrier();
    if (thread_id() == 0) {
        *place = atomic_add(arrivals, 1);
        if (*place == parts - 1)
            atomic_exchange(arrivals, 0);
    }
    block_barrier();
    if (*place != parts - 1)
        return false;
    acquire_from_device();
    return true;
}

CKD_KERNEL(CKD_THREADS, 1024 / CKD_THREADS) pool_image(CKD_PARAMS(image_params_t) params) {
    const int columns = params.columns.value, members = params.members.value, pitch = columns | 1;
    int image = block_id(), slow = thread_id();
    const int part = is_split ? divmod(image, params.parts) : 0, whole = image;
    const int first_channel = divmod(image, params.chunks) * columns * held;
    const int fast = divmod(slow, planes ? params.members : params.columns);
    const int column = planes ? slow : fast, member = planes ? fast : slow;
    float *found = shared_memory<float>();

    pdl_wait();
    pdl_launch_dependents();
    if (column < columns && member < members && first_channel + column * held < params.channels) {
        const x_t *top = (const x_t *)params.x + image * params.image_stride +
                         (first_channel + column * held) * params.channel_stride;
        const int first = part * params.part_steps, end = smaller(first + params.part_steps, params.steps);
        auto total = walk(top, params.pixel_stride * (run / held), first + member, end, members);
        CKD_UNROLL
        for (int i = held; i < run; i++)
            total[0] = merged(total[0], total[i]);
        CKD_UNROLL
        for (int i = 0; i < held; i++)
            found[(member * held + i) * pitch + column] = total[i];
    }
    block_barrier();

    const int output = thread_id(), outputs = columns * held;
    const bool finishes = output < outputs && first_channel + output < params.channels;
    float total = finishes ? join(found + output % held * pitch + output / held, held * pitch, members) : 0;
    if constexpr (is_split) {
        const int parts = params.parts.value;
        if (finishes)
            params.partials[block_id() * outputs + output] = total;
        if (!arrives_last(params.arrivals + whole, parts))
            return;
        if (finishes)
            total = join(params.partials + whole * parts * outputs + output, outputs, parts);
    }
    if (!finishes)
        return;
    epilogue::reduction_t<1> unused{};
    epilogue::finish(params.epilogue,
                     epilogue::locate(params.epilogue, 0, image, first_channel + output, 0, 0, 0),
                     pack_t<float, 1>{{averages ? divide(total, (float)params.pixels) : total}}, unused);
}
