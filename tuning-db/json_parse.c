#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuning-db/json.h"

typedef struct {
    const char *start, *at;
    msgpack_zone *zone;
    failure_t *failure;
} parser_t;

static bool expected(const parser_t *parser, const char *what) {
    return FAIL(parser->failure, STATUS_INVALID, "not JSON: expected %s at column %td", what,
                parser->at - parser->start + 1);
}

static bool take(parser_t *parser, const char *token) {
    parser->at += strspn(parser->at, " \t\r\n");
    bool there = strncmp(parser->at, token, strlen(token)) == 0;
    parser->at += there ? strlen(token) : 0;
    return there;
}

static bool take_code_unit(parser_t *parser, unsigned *unit) {
    if (strncmp(parser->at, "\\u", 2) != 0 || strspn(parser->at + 2, "0123456789abcdefABCDEF") < 4)
        return false;
    char digits[5] = {0};
    memcpy(digits, parser->at + 2, 4);
    *unit = (unsigned)strtoul(digits, NULL, 16);
    parser->at += 6;
    return true;
}

static bool parse_escape(parser_t *parser, char **out) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = parser->at[1] ? strchr(letters, parser->at[1]) : NULL;
    if (letter) {
        *(*out)++ = meanings[letter - letters];
        parser->at += 2;
        return true;
    }
    unsigned code = 0, low = 0;
    if (!take_code_unit(parser, &code) || code == 0)
        return expected(parser, "an escape");
    if ((code & 0xFC00) == 0xD800 && take_code_unit(parser, &low))
        code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    int tail = code >= 0x10000 ? 3 : code >= 0x800 ? 2 : code >= 0x80 ? 1 : 0;
    *(*out)++ = (char)(tail == 0 ? code : (0xFF80U >> tail & 0xFF) | code >> 6 * tail);
    while (tail-- > 0)
        *(*out)++ = (char)(0x80 | (code >> 6 * tail & 0x3F));
    return true;
}

static bool parse_string(parser_t *parser, msgpack_object *value) {
    if (!take(parser, "\""))
        return expected(parser, "a string");
    const char *end = parser->at;
    while (*end && *end != '"')
        end += end[0] == '\\' && end[1] ? 2 : 1;
    char *text = msgpack_zone_malloc(parser->zone, end - parser->at + 1), *out = text;
    if (!text)
        return FAIL(parser->failure, STATUS_NO_MEMORY, "out of memory");
    while (parser->at < end) {
        if (*parser->at != '\\')
            *out++ = *parser->at++;
        else if (!parse_escape(parser, &out))
            return false;
    }
    *out = '\0';
    *value = (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)(out - text), text}};
    return take(parser, "\"") || expected(parser, "a closing quote");
}

static bool parse_number(parser_t *parser, msgpack_object *value) {
    if (!isdigit((unsigned char)parser->at[*parser->at == '-']))
        return expected(parser, "a value");
    char *end = NULL;
    double number = strtod(parser->at, &end);
    /* Tools that rewrite JSON often turn 3 into 3.0. */
    if (fabs(number) <= 0x1p62 && number == trunc(number))
        *value = (msgpack_object){.type = number < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                                     : MSGPACK_OBJECT_POSITIVE_INTEGER,
                                  .via.i64 = (int64_t)number};
    else
        *value = (msgpack_object){.type = MSGPACK_OBJECT_FLOAT64, .via.f64 = number};
    parser->at = end;
    return true;
}

static bool parse_value(parser_t *parser, int depth, msgpack_object *value);

/* An array's elements, or a map's keys and values by turns, which is how msgpack-c lays out a map. */
static bool parse_members(parser_t *parser, int depth, bool is_map, msgpack_object *value) {
    _Static_assert(sizeof(msgpack_object_kv) == 2 * sizeof(msgpack_object), "a pair is two objects");
    const char *closer = is_map ? "}" : "]";
    msgpack_object *items = NULL;
    uint32_t count = 0, capacity = 0;
    while (!take(parser, closer)) {
        if (count > 0 && !take(parser, ","))
            return expected(parser, "a comma or a closing bracket");
        if (count == capacity) {
            capacity = 2 * capacity + 8;
            msgpack_object *larger = msgpack_zone_malloc(parser->zone, capacity * sizeof *larger);
            if (!larger)
                return FAIL(parser->failure, STATUS_NO_MEMORY, "out of memory");
            items = count > 0 ? memcpy(larger, items, count * sizeof *items) : larger;
        }
        if (is_map &&
            !(parse_string(parser, &items[count++]) && (take(parser, ":") || expected(parser, "':'"))))
            return false;
        if (!parse_value(parser, depth + 1, &items[count++]))
            return false;
    }
    if (is_map)
        *value = (msgpack_object){.type = MSGPACK_OBJECT_MAP, .via.map = {count / 2, (void *)items}};
    else
        *value = (msgpack_object){.type = MSGPACK_OBJECT_ARRAY, .via.array = {count, items}};
    return true;
}

static bool parse_value(parser_t *parser, int depth, msgpack_object *value) {
    if (depth > JSON_MAX_DEPTH)
        return FAIL(parser->failure, STATUS_LIMIT, "JSON nested more than %d deep", JSON_MAX_DEPTH);
    if (take(parser, "{"))
        return parse_members(parser, depth, true, value);
    if (take(parser, "["))
        return parse_members(parser, depth, false, value);
    if (*parser->at == '"')
        return parse_string(parser, value);
    *value = (msgpack_object){.type = MSGPACK_OBJECT_BOOLEAN, .via.boolean = take(parser, "true")};
    if (value->via.boolean || take(parser, "false"))
        return true;
    value->type = MSGPACK_OBJECT_NIL;
    return take(parser, "null") || parse_number(parser, value);
}

bool json_parse(const char *text, msgpack_zone *zone, msgpack_object *value, failure_t *failure) {
    parser_t parser = {text, text, zone, failure};
    if (!parse_value(&parser, 1, value))
        return false;
    parser.at += strspn(parser.at, " \t\r\n");
    return *parser.at == '\0' || expected(&parser, "the end of the line");
}
