#include "ck-tune/input/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16, ESCAPE = 0x1B };

typedef enum { UTF8, UTF16_LITTLE, UTF16_BIG } encoding_t;

typedef struct {
    text_visitor_t visit;
    void *context;
    bool stopped, after_return, partial;
    /* Progress bars in logs end their updates with a bare return, which editors do not count as a line. */
    bool returns_count;
    int64_t number;
    size_t length;
    unsigned high_surrogate;
    char line[TEXT_MAX_LINE + 1];
    unsigned char block[BLOCK_BYTES + 1];
} reader_t;

static void emit(reader_t *reader, bool cut_short) {
    reader->line[reader->length] = '\0';
    text_line_t line = {reader->line, reader->number, reader->partial || cut_short};
    reader->stopped = reader->stopped || !reader->visit(reader->context, &line);
    reader->partial = cut_short;
    reader->length = 0;
}

static inline void take_byte(reader_t *reader, unsigned char byte) {
    if (byte == '\n' || byte == '\r') {
        bool second_half = byte == '\n' && reader->after_return;
        if (!second_half)
            emit(reader, false);
        reader->number += reader->returns_count ? !second_half : byte == '\n';
    } else {
        if (reader->length == TEXT_MAX_LINE)
            emit(reader, true);
        reader->line[reader->length++] = (char)(byte ? byte : ' ');
    }
    reader->after_return = byte == '\r';
}

/* As many as need no thought, or else one. The block ends with a zero. */
static size_t take_bytes(reader_t *reader, const unsigned char *bytes, size_t available) {
    size_t count = strcspn((const char *)bytes, "\r\n"), room = TEXT_MAX_LINE - reader->length;
    count = count < available ? count : available;
    count = count < room ? count : room;
    if (count == 0) {
        take_byte(reader, bytes[0]);
        return 1;
    }
    memcpy(reader->line + reader->length, bytes, count);
    reader->length += count;
    reader->after_return = false;
    return count;
}

static void take_unit(reader_t *reader, unsigned code) {
    if ((code & 0xFC00) == 0xD800) {
        reader->high_surrogate = code & 0x3FF;
        return;
    }
    if ((code & 0xFC00) == 0xDC00)
        code = 0x10000 + (reader->high_surrogate << 10) + (code & 0x3FF);
    int tail = code >= 0x10000 ? 3 : code >= 0x800 ? 2 : code >= 0x80 ? 1 : 0;
    take_byte(reader, tail == 0 ? code : (0xFF80U >> tail & 0xFF) | code >> 6 * tail);
    while (tail-- > 0)
        take_byte(reader, 0x80 | (code >> 6 * tail & 0x3F));
}

/* Without a mark, UTF-16 shows itself by the zeros in every other byte. */
static encoding_t detect(const unsigned char *start, size_t size, size_t *mark) {
    *mark = size >= 3 && memcmp(start, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (size >= 2 && (memcmp(start, "\xFF\xFE", 2) == 0 || memcmp(start, "\xFE\xFF", 2) == 0)) {
        *mark = 2;
        return start[0] == 0xFF ? UTF16_LITTLE : UTF16_BIG;
    }
    size_t zeros[2] = {0, 0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 2] += start[i] == 0;
    if (zeros[1] > size / 4 && zeros[0] < size / 8)
        return UTF16_LITTLE;
    return zeros[0] > size / 4 && zeros[1] < size / 8 ? UTF16_BIG : UTF8;
}

static bool refuse_other_formats(const unsigned char *start, size_t size, failure_t *failure) {
    static const struct {
        const char *magic, *what;
    } formats[] = {{"\x1F\x8B", "compressed; pipe it through zcat"},
                   {"BZh9", "compressed; pipe it through bzcat"},
                   {"\xFD\x37zXZ", "compressed; pipe it through xzcat"},
                   {"\x28\xB5\x2F\xFD", "compressed; pipe it through zstdcat"},
                   {"PK\x03\x04", "a zip archive or an office document; save it as plain text"},
                   {"SQLite format 3", "an SQLite database, not text"}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (size >= strlen(formats[i].magic) &&
            memcmp(start, formats[i].magic, strlen(formats[i].magic)) == 0)
            return FAIL(failure, STATUS_INVALID, "it is %s", formats[i].what);
    return true;
}

static bool read_blocks(reader_t *reader, FILE *file, failure_t *failure) {
    const unsigned char *block = reader->block;
    size_t size = fread(reader->block, 1, BLOCK_BYTES, file), at = 0;
    if (!refuse_other_formats(block, size, failure))
        return false;
    encoding_t encoding = detect(block, size, &at);
    reader->returns_count = !memchr(block, '\n', size);
    while (size > 0 && !reader->stopped) {
        while (encoding == UTF8 && at < size)
            at += take_bytes(reader, block + at, size - at);
        for (int high = encoding == UTF16_LITTLE; at + 1 < size; at += 2)
            take_unit(reader, block[at + high] << 8 | block[at + 1 - high]);
        size = ferror(file) || feof(file) ? 0 : fread(reader->block, 1, BLOCK_BYTES, file);
        at = 0;
    }
    if (ferror(file))
        return FAIL(failure, STATUS_SYSTEM, "%s", strerror(errno));
    if (reader->length > 0)
        emit(reader, false);
    return true;
}

bool text_read(FILE *file, text_visitor_t visit, void *context, failure_t *failure) {
    reader_t *reader = calloc(1, sizeof *reader);
    if (!reader)
        return FAIL(failure, STATUS_NO_MEMORY, "out of memory");
    reader->visit = visit;
    reader->context = context;
    reader->number = 1;
    bool read = read_blocks(reader, file, failure);
    free(reader);
    return read;
}

/* The length of a terminal's control sequence, from its escape character. */
static size_t escape_length(const char *text) {
    size_t length = 2;
    if (text[1] == '[') {
        while (text[length] >= 0x20 && text[length] <= 0x3F)
            length++;
        return length + (text[length] != '\0');
    }
    if (text[1] == ']') /* a window's title */
        return length + strcspn(text + length, "\a\x1B");
    if (text[1] == '(' && text[2])
        return 3;
    return text[1] ? 2 : 1;
}

/* No replacement is longer than what it replaces. */
static const struct {
    const char *found, *meant;
} replacements[] = {
    {"\u00A0", " "}, {"\u2002", " "}, {"\u2003", " "},  {"\u2007", " "},  {"\u2009", " "},  {"\u200A", " "},
    {"\u202F", " "}, {"\u3000", " "}, {"\u200B", ""},   {"\u200C", ""},   {"\u200D", ""},   {"\u200E", ""},
    {"\u200F", ""},  {"\u2060", ""},  {"\uFEFF", ""},   {"\u00AD", ""},   {"\u2010", "-"},  {"\u2011", "-"},
    {"\u2012", "-"}, {"\u2013", "-"}, {"\u2014", "-"},  {"\u2015", "-"},  {"\u2212", "-"},  {"\uFF0D", "-"},
    {"\u2018", "'"}, {"\u2019", "'"}, {"\u201C", "\""}, {"\u201D", "\""}, {"&nbsp;", " "},  {"&quot;", "\""},
    {"&amp;", "&"},  {"&gt;", ">"},   {"&lt;", "<"},    {"&#39;", "'"},   {"&ndash;", "-"}, {"&mdash;", "-"},
};

static size_t copy_tidily(const char *in, char **out) {
    for (size_t i = 0; i < sizeof replacements / sizeof *replacements; i++) {
        size_t length = strlen(replacements[i].found);
        if (strncmp(in, replacements[i].found, length) == 0) {
            *out = mempcpy(*out, replacements[i].meant, strlen(replacements[i].meant));
            return length;
        }
    }
    unsigned char byte = (unsigned char)in[0];
    size_t length = 1;
    while (byte >= 0xC0 && length < 4 && (in[length] & 0xC0) == 0x80)
        length++;
    memmove(*out, in, length);
    /* Outside a UTF-8 sequence, these are Windows-1252's space, dashes and quotes. */
    static const char legacy[] = "\xA0\x96\x97\x91\x92\x93\x94", plain[] = " --''\"\"";
    const char *found = strchr(legacy, in[0]);
    if (found)
        **out = plain[found - legacy];
    *out += length;
    return length;
}

void text_tidy(char *text) {
    char *out = text;
    for (const char *in = text; *in;) {
        unsigned char byte = (unsigned char)*in;
        if (byte == ESCAPE) {
            in += escape_length(in);
        } else if (byte >= 0x80 || byte == '&') {
            in += copy_tidily(in, &out);
        } else {
            *out++ = (char)((byte < ' ' && byte != '\t') || byte == 0x7F ? ' ' : byte);
            in++;
        }
    }
    *out = '\0';
}
