#include "daemon/engine/streams.h"

/* On an H200, eight gain only 2% more for ResNet-50 at batch 1, and need more work given ahead. */
enum { STREAM_COUNT = 4 };

static struct {
    stream_t *all[STREAM_COUNT];
    int flying_in[STREAM_COUNT];
    int flying, flying_alone;
    int latest;
} streams;

bool streams_start(device_t *device, failure_t *failure) {
    for (int i = 0; i < STREAM_COUNT; i++)
        if (!(streams.all[i] = device->driver->stream_create(device, failure)))
            return false;
    return true;
}

void streams_stop(device_t *device) {
    for (int i = 0; i < STREAM_COUNT; i++)
        device->driver->stream_destroy(device, streams.all[i]);
}

bool streams_are_spread(void) {
    return streams.flying_in[streams.latest] != streams.flying;
}

static int index_of(const stream_t *stream) {
    int index = 0;
    while (streams.all[index] != stream)
        index++;
    return index;
}

/* Of equals, the one after the latest, whose jobs began first. */
static int emptiest(void) {
    int best = streams.latest;
    for (int ahead = STREAM_COUNT - 1; ahead > 0; ahead--) {
        int index = (streams.latest + ahead) % STREAM_COUNT;
        if (streams.flying_in[index] <= streams.flying_in[best])
            best = index;
    }
    return best;
}

stream_t *streams_enter(bool alone, stream_t *after) {
    if (streams.flying && !streams.flying_alone && !alone)
        streams.latest = after ? index_of(after) : emptiest();
    streams.flying++;
    streams.flying_alone += alone;
    streams.flying_in[streams.latest]++;
    return streams.all[streams.latest];
}

void streams_leave(stream_t *stream, bool alone) {
    streams.flying--;
    streams.flying_alone -= alone;
    streams.flying_in[index_of(stream)]--;
}
