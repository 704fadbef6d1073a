/* Any line of an import is refused, or gives a record that can be exported and imported again. */
#include "tests/fuzz/fuzz.h"
#include "tuning-db/record_line.h"

/* Of two members with one name the first counts, so the input can replace any of these. */
static const char rest[] =
    "\"device\": \"d\", \"problem\": \"p\", \"ranks\": [{\"instance\": \"i\", \"us\": 1, "
    "\"workspace\": 0}], \"tried\": 1, \"tuned_at\": 1, \"arch\": \"a\", \"kernels\": \"1\", "
    "\"candidates\": \"1\", \"kind\": \"k\", \"size\": 1, \"request\": {}, \"format\": 1}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *line = NULL;
    assert(asprintf(&line, size % 2 ? "{%.*s, %s" : "{\"request\": {\"a\": %.*s}, %s", (int)size,
                    (const char *)data, rest) > 0);
    tuning_record_t *record = record_line_parse(line, NULL);
    free(line);
    if (!record)
        return 0;
    FILE *out = open_memstream(&line, &size);
    assert(record_line_print(out, record));
    fclose(out);
    tuning_record_t *again = record_line_parse(line, NULL);
    assert(again && again->rank_count == record->rank_count && again->candidates == record->candidates);
    free(again);
    free(record);
    free(line);
    return 0;
}
