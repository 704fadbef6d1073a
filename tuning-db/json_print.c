#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuning-db/json.h"

/* The length of the well-formed UTF-8 sequence of two or more bytes here, or 0. */
static size_t sequence_length(const unsigned char *bytes, size_t available) {
    size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || length > available)
        return 0;
    unsigned code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3F);
    }
    unsigned least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80;
    return code < least || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF) ? 0 : length;
}

static void print_string(FILE *out, const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    putc('"', out);
    for (size_t i = 0, length = 1; i < size; i += length) {
        length = bytes[i] < 0x80 ? 1 : sequence_length(bytes + i, size - i);
        if (length == 0) {
            fputs("\\ufffd", out);
            length = 1;
        } else if (bytes[i] == '"' || bytes[i] == '\\') {
            fprintf(out, "\\%c", bytes[i]);
        } else if (bytes[i] < 0x20 || bytes[i] == 0x7F) {
            fprintf(out, "\\u%04x", bytes[i]);
        } else {
            fwrite(bytes + i, 1, length, out);
        }
    }
    putc('"', out);
}

void json_print_text(FILE *out, const char *text) {
    print_string(out, text, strlen(text));
}

void json_print_number(FILE *out, double number) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", number);
    if (strtod(text, NULL) != number)
        snprintf(text, sizeof text, "%.17g", number);
    fputs(isfinite(number) ? text : "null", out);
}

void json_print(FILE *out, const msgpack_object *value) {
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        fputs(value->via.boolean ? "true" : "false", out);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        fprintf(out, "%" PRIu64, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        fprintf(out, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        json_print_number(out, value->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
        print_string(out, value->via.str.ptr, value->via.str.size);
        break;
    case MSGPACK_OBJECT_ARRAY:
        putc('[', out);
        for (uint32_t i = 0; i < value->via.array.size; i++) {
            fputs(i > 0 ? ", " : "", out);
            json_print(out, &value->via.array.ptr[i]);
        }
        putc(']', out);
        break;
    case MSGPACK_OBJECT_MAP:
        putc('{', out);
        for (uint32_t i = 0; i < value->via.map.size; i++) {
            fputs(i > 0 ? ", " : "", out);
            json_print(out, &value->via.map.ptr[i].key);
            fputs(": ", out);
            json_print(out, &value->via.map.ptr[i].val);
        }
        putc('}', out);
        break;
    default:
        fputs("null", out);
    }
}

const msgpack_object *json_member(const msgpack_object *map, const char *name) {
    size_t length = strlen(name);
    for (uint32_t i = 0; map && map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++) {
        const msgpack_object *key = &map->via.map.ptr[i].key;
        if (key->type == MSGPACK_OBJECT_STR && key->via.str.size == length &&
            memcmp(key->via.str.ptr, name, length) == 0)
            return &map->via.map.ptr[i].val;
    }
    return NULL;
}

double json_number(const msgpack_object *map, const char *name, double fallback) {
    const msgpack_object *member = json_member(map, name);
    switch (member ? member->type : MSGPACK_OBJECT_NIL) {
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return (double)member->via.u64;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return (double)member->via.i64;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return member->via.f64;
    default:
        return fallback;
    }
}

bool json_flag(const msgpack_object *map, const char *name) {
    const msgpack_object *member = json_member(map, name);
    return member && member->type == MSGPACK_OBJECT_BOOLEAN && member->via.boolean;
}

bool json_text(const msgpack_object *map, const char *name, char *text, size_t size) {
    const msgpack_object *member = json_member(map, name);
    text[0] = '\0';
    if (!member || member->type != MSGPACK_OBJECT_STR || member->via.str.size >= size)
        return false;
    snprintf(text, size, "%.*s", (int)member->via.str.size, member->via.str.ptr);
    return true;
}
