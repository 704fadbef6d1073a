#include "ck-tune/input/command.h"

#include <string.h>

#include "ck-tune/input/text.h"
#include "ck-tune/input/words.h"

static bool asks_for_help(const char *rest) {
    word_t word;
    while (word_next(&rest, &word))
        if (strcmp(word.text, "--help") == 0 || strcmp(word.text, "-h") == 0 || strcmp(word.text, "-?") == 0)
            return true;
    return false;
}

bool command_read(const command_t *command, layer_t *layer, failure_t *failure) {
    layer_init(layer);
    if (command->kind == COMMAND_COMMENT)
        return FAIL(failure, STATUS_UNSUPPORTED, "the command is commented out with #");
    if (command->kind == COMMAND_UNKNOWN_ROW)
        return FAIL(failure, STATUS_UNSUPPORTED,
                    "the row's problem is not a MIOpenDriver or ckProfiler line");
    if (command->kind == COMMAND_OVERLONG)
        return FAIL(failure, STATUS_INVALID, "the line is longer than %d bytes", TEXT_MAX_LINE);
    if (command->kind == COMMAND_FIND_DB)
        return find_db_read(command->text, layer, failure);

    const char *rest = command->text;
    word_t name;
    word_next(&rest, &name);
    if (asks_for_help(command->text))
        return FAIL(failure, STATUS_UNSUPPORTED, "the command only asks for help");
    if (command->kind == COMMAND_PROFILER)
        return profiler_read(name.text, rest, layer, failure);
    return driver_read(command, name.text, rest, layer, failure);
}
