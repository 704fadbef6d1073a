#include "ck-tune/input/scan.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ck-tune/input/flags.h"
#include "ck-tune/input/text.h"

typedef struct {
    command_visitor_t visit;
    void *context;
    bool stopped;
    bool trusting; /* the text is known to be a command, so a bare "conv" is one */

    /* A table whose header has a "count" column. */
    char delimiter;
    int count_column, problem_column;

    /* A line with a command is held until the next shows whether it goes on. */
    char held[TEXT_MAX_LINE + 1];
    size_t held_length;
    int64_t held_number;
    bool held_continues, held_overlong;
} scanner_t;

static bool is_name_character(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

/* In any letter case. The first two letters settle nearly every call, of which a log makes millions. */
static bool starts_with(const char *text, const char *prefix) {
    return (text[0] | ' ') == (prefix[0] | ' ') && (text[1] | ' ') == (prefix[1] | ' ') &&
           strncasecmp(text, prefix, strlen(prefix)) == 0;
}

/* Whether arguments follow the operation's name, which tells a command from a sentence. */
static bool has_arguments(const char *rest, bool numbers_count) {
    word_t word;
    int64_t number = 0;
    if (!word_next(&rest, &word))
        return false;
    if (word_is_flag(word.text))
        return true;
    return numbers_count && word_integer(word.text, &number) && word_next(&rest, &word) &&
           word_integer(word.text, &number);
}

/* Where the operation's name starts, if the word at `at` is a program's name or an operation's. */
static const char *command_at(const char *at, bool trusting, command_kind_t *kind) {
    const char *rest = at;
    word_t name;
    bool program = starts_with(at, "MIOpenDriver") || starts_with(at, "ckProfiler");
    if (!program && !starts_with(at, "conv") && !starts_with(at, "bnorm") && !starts_with(at, "grouped_conv"))
        return NULL;
    word_next(&rest, &name);
    if (!program) {
        *kind = profiler_knows(name.text) ? COMMAND_PROFILER : COMMAND_DRIVER;
        bool known = *kind == COMMAND_PROFILER || driver_knows(name.text) || starts_with(at, "convfp") ||
                     starts_with(at, "convbf") || starts_with(at, "convint") || starts_with(at, "bnorm");
        return trusting || (known && has_arguments(rest, *kind == COMMAND_PROFILER)) ? at : NULL;
    }
    *kind = starts_with(at, "ck") ? COMMAND_PROFILER : COMMAND_DRIVER;
    const char *start = rest;
    if (!word_next(&rest, &name) || word_is_flag(name.text))
        return NULL;
    bool known = *kind == COMMAND_PROFILER ? profiler_knows(name.text) : driver_knows(name.text);
    word_t next;
    const char *ahead = rest;
    bool bare = !word_next(&ahead, &next) || next.text[0] == '$';
    return trusting || (known && bare) || has_arguments(rest, *kind == COMMAND_PROFILER) ||
                   (known && strstr(rest, " -"))
               ? start
               : NULL;
}

/* *mention is where the program or the operation is named. */
static const char *find_command(const char *text, bool trusting, const char **mention, command_kind_t *kind) {
    for (const char *at = text; (at = strpbrk(at, "MmcCbBgG")); at++) {
        bool program = at[0] == 'M' || (at[0] == 'c' && at[1] == 'k');
        const char *start = program || at == text || !is_name_character(at[-1])
                                ? command_at(at, trusting && at == text, kind)
                                : NULL;
        if (start) {
            *mention = at;
            return start;
        }
    }
    return NULL;
}

/* Processes that share a log write over one another's lines, so a command also ends where the next begins. */
static char *end_of_command(char *start) {
    char *end = start + strlen(start);
    static const char *const openers[] = {"MIOpen(", "MIOpen:", "MIOpenDriver", "ckProfiler"};
    for (size_t i = 0; i < sizeof openers / sizeof *openers; i++) {
        char *found = strstr(start, openers[i]);
        end = found && found < end ? found : end;
    }
    for (char *mark = start; (mark = strpbrk(mark, ";&|")) && mark < end; mark++)
        if (mark[-1] != '-')
            return mark;
    return end;
}

static void read_prefix(const char *prefix, size_t length, command_t *command) {
    static const struct {
        const char *function;
        op_t op;
    } functions[] = {{"ConvolutionForward", OP_FWD},
                     {"ConvolutionBackwardData", OP_BWD_DATA},
                     {"ConvolutionBackwardWeights", OP_BWD_WEIGHT},
                     {"BatchNormalizationForwardTraining", OP_BN_TRAIN},
                     {"BatchNormalizationForwardInference", OP_BN_INFER},
                     {"BatchNormalizationBackward", OP_BN_BWD}};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (memmem(prefix, length, functions[i].function, strlen(functions[i].function)))
            command->prefix_passes = 1U << functions[i].op;
    command->logged = command->prefix_passes || memmem(prefix, length, "Command [", strlen("Command ["));
    if (memmem(prefix, length, "FindConvolution", strlen("FindConvolution")))
        command->uses = 0;
}

static const char *column_of(const char *row, char delimiter, int column) {
    bool quoted = false;
    for (; *row && column > 0; row++) {
        quoted ^= *row == '"';
        column -= *row == delimiter && !quoted;
    }
    return column == 0 ? row + strspn(row, " \"") : NULL;
}

static bool take_header(scanner_t *scanner, const char *line) {
    if ((!strstr(line, "ount") && !strstr(line, "OUNT")) || strlen(line) > 512)
        return false;
    for (const char *delimiter = "\t,;|"; *delimiter; delimiter++) {
        int found[2] = {-1, -1};
        const char *cell = NULL;
        for (int column = 0; (cell = column_of(line, *delimiter, column)); column++) {
            int which = starts_with(cell, "count") ? 0 : starts_with(cell, "problem") ? 1 : -1;
            const char *after = cell + (which == 0 ? strlen("count") : which == 1 ? strlen("problem") : 0);
            after += strspn(after, " \"");
            if (which >= 0 && (*after == '\0' || *after == *delimiter))
                found[which] = column;
        }
        if (found[0] >= 0 && found[1] >= 0) {
            scanner->delimiter = *delimiter;
            scanner->count_column = found[0];
            scanner->problem_column = found[1];
            return true;
        }
    }
    return false;
}

/* A row of a table is meant to hold a command, so one that does not is worth a word. */
static bool is_filled_row(const scanner_t *scanner, const char *line) {
    const char *cell =
        scanner->delimiter ? column_of(line, scanner->delimiter, scanner->problem_column) : NULL;
    return cell && line[0] != '#' && strchr(line, scanner->delimiter) && *cell && !strchr(":-", *cell) &&
           *cell != scanner->delimiter;
}

/* From a table's count column, or from the seven columns that `uniq -c` puts first. */
static int64_t count_of(const scanner_t *scanner, const char *line) {
    enum { UNIQ_WIDTH = 7 };
    const char *cell = scanner->delimiter ? column_of(line, scanner->delimiter, scanner->count_column) : NULL;
    size_t blanks = strspn(line, " ");
    if (!cell && blanks > 0 && blanks < UNIQ_WIDTH &&
        blanks + strspn(line + blanks, "0123456789") == UNIQ_WIDTH && line[UNIQ_WIDTH] == ' ')
        cell = line + blanks;
    int64_t count = 0;
    for (; cell && count < INT32_MAX && isdigit((unsigned char)*cell); cell++) {
        count = 10 * count + (*cell - '0');
        bool thousands = cell[1] && cell[1] != scanner->delimiter && strchr(",. '", cell[1]) &&
                         strspn(cell + 2, "0123456789") == 3;
        cell += thousands && scanner->delimiter;
    }
    return count > 0 ? count : 1;
}

/* In a table, a cell that is not quoted ends at the delimiter. */
static char *end_of_cell(const scanner_t *scanner, const char *line, char *start, char *end) {
    bool quoted = false;
    for (const char *at = line; at < start; at++)
        quoted ^= *at == '"';
    bool in_row = scanner->delimiter && strchr(line, scanner->delimiter);
    char *found = in_row ? strchr(start, quoted ? '"' : scanner->delimiter) : NULL;
    return found && found < end && !strstr(start, "--epilogue") ? found : end;
}

static void emit(scanner_t *scanner, const command_t *command) {
    scanner->stopped = scanner->stopped || !scanner->visit(scanner->context, command);
}

static void release_held(scanner_t *scanner) {
    char *line = scanner->held, *rest = line;
    if (scanner->held_length == 0)
        return;
    scanner->held_length = 0;
    int64_t uses = count_of(scanner, line);
    bool comment = line[strspn(line, " \t")] == '#';
    for (;;) {
        command_t command = {.line = scanner->held_number, .uses = uses};
        const char *mention = NULL,
                   *found = find_command(rest, scanner->trusting && rest == line, &mention, &command.kind);
        if (!found)
            return;
        read_prefix(rest, mention - rest, &command);
        char *start = rest + (found - rest), *end = end_of_cell(scanner, line, start, end_of_command(start));
        if (end == start)
            end += *end != '\0';
        char cut = *end;
        *end = '\0';
        command.text = start + strspn(start, " \t");
        command.kind = scanner->held_overlong ? COMMAND_OVERLONG : comment ? COMMAND_COMMENT : command.kind;
        emit(scanner, &command);
        *end = cut;
        rest = end;
    }
}

/* Takes off a shell's, PowerShell's or cmd's mark that the command goes on. */
static bool strip_continuation(char *text) {
    size_t length = strlen(text);
    while (length > 0 && (text[length - 1] == ' ' || text[length - 1] == '\t'))
        length--;
    bool marked = length > 0 && (text[length - 1] == '\\' ||
                                 (length > 1 && text[length - 2] == ' ' && strchr("`^", text[length - 1])));
    text[length - marked] = '\0';
    return marked;
}

/* A program's arguments as a list that goes on in the next line. */
static bool is_open_list(const char *text, size_t length) {
    const char *bracket = strrchr(text, '[');
    return length > 2 && text[length - 1] == ',' && strchr("'\"", text[length - 2]) && bracket &&
           !strchr(bracket, ']');
}

static void hold(scanner_t *scanner, char *text) {
    scanner->held_continues = strip_continuation(text);
    size_t room = sizeof scanner->held - scanner->held_length;
    size_t length = (size_t)snprintf(scanner->held + scanner->held_length, room, "%s%s",
                                     scanner->held_length > 0 ? " " : "", text);
    scanner->held_overlong |= length >= room;
    scanner->held_length += length < room ? length : room - 1;
    scanner->held_continues |= is_open_list(scanner->held, scanner->held_length);
}

/* A command that a mail program wrapped has no mark, but its next line starts with a flag and a value. */
static bool looks_wrapped(const char *text) {
    word_t flag, value;
    if (text[text[0] == '\'' || text[0] == '"'] != '-' || !word_next(&text, &flag) ||
        !word_is_flag(flag.text) || !word_next(&text, &value))
        return false;
    return flag.text[1] == '-' || flag.text[2] == '\0';
}

static bool is_whole_log_line(const char *text) {
    return strstr(text, "Command [") && strstr(text, " -t 1");
}

static bool scan_line(void *context, text_line_t *line) {
    scanner_t *scanner = context;
    text_tidy(line->text);
    const char *mention = NULL;
    command_kind_t kind = COMMAND_DRIVER;
    bool has_command = find_command(line->text, scanner->trusting, &mention, &kind) != NULL;
    char *unprompted = line->text + strspn(line->text, " \t>");
    bool continues =
        scanner->held_continues || (looks_wrapped(unprompted) && !is_whole_log_line(scanner->held));
    if (scanner->held_length > 0 && !has_command && continues) {
        hold(scanner, unprompted);
        scanner->held_overlong |= line->partial;
        return true;
    }
    release_held(scanner);
    if (has_command) {
        scanner->held_number = line->number;
        scanner->held_overlong = line->partial;
        hold(scanner, line->text);
    } else if (find_db_knows(unprompted)) {
        unprompted[strcspn(unprompted, "= \t")] = '\0';
        emit(scanner,
             &(command_t){.kind = COMMAND_FIND_DB, .text = unprompted, .line = line->number, .uses = 1});
    } else if (!line->partial && !take_header(scanner, line->text) && is_filled_row(scanner, line->text)) {
        emit(scanner, &(command_t){.kind = COMMAND_UNKNOWN_ROW, .text = line->text, .line = line->number});
    }
    return !scanner->stopped;
}

static bool scan(FILE *file, bool trusting, command_visitor_t visit, void *context, failure_t *failure) {
    scanner_t *scanner = calloc(1, sizeof *scanner);
    if (!scanner)
        return FAIL(failure, STATUS_NO_MEMORY, "out of memory");
    scanner->visit = visit;
    scanner->context = context;
    scanner->trusting = trusting;
    bool read = text_read(file, scan_line, scanner, failure);
    if (read)
        release_held(scanner);
    free(scanner);
    return read;
}

bool scan_file(FILE *file, command_visitor_t visit, void *context, failure_t *failure) {
    return scan(file, false, visit, context, failure);
}

bool scan_arguments(int count, char *const *arguments, command_visitor_t visit, void *context,
                    failure_t *failure) {
    char *line = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&line, &size);
    for (int i = 0; out && i < count; i++) {
        const char *equals = strchr(arguments[i], '=');
        char flag[16];
        snprintf(flag, sizeof flag, "%.*s", equals ? (int)(equals - arguments[i]) : 0, arguments[i]);
        if (equals && flag_takes_expression(flag))
            fprintf(out, "%s '%s' ", flag, equals + 1);
        else
            fprintf(out, i > 0 && flag_takes_expression(arguments[i - 1]) ? "'%s' " : "%s ", arguments[i]);
    }
    FILE *in = out && fclose(out) == 0 ? fmemopen(line, size, "r") : NULL;
    bool read =
        in ? scan(in, true, visit, context, failure) : FAIL(failure, STATUS_NO_MEMORY, "out of memory");
    if (in)
        fclose(in);
    free(line);
    return read;
}

bool scan_starts_command(const char *argument) {
    const char *slash = strrchr(argument, '/'), *name = slash ? slash + 1 : argument, *mention = NULL;
    command_kind_t kind = COMMAND_DRIVER;
    size_t length = strcspn(name, ".:");
    bool program = (length == strlen("MIOpenDriver") && starts_with(name, "MIOpenDriver")) ||
                   (length == strlen("ckProfiler") && starts_with(name, "ckProfiler"));
    return (program && (name[length] != '.' || strcmp(name + length, ".exe") == 0)) ||
           driver_knows(argument) || profiler_knows(argument) || find_db_knows(argument) ||
           find_command(argument, false, &mention, &kind);
}
