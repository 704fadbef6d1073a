#include "client/table.h"

#include <stdlib.h>
#include <string.h>

#include "client/connection.h"

static bool make_room(table_t *table) {
    if (table->last_id == UINT32_MAX)
        return REFUSE(STATUS_LIMIT, "this connection has used all of its 2^32 - 1 ids");
    if (table->count < table->capacity)
        return true;
    size_t capacity = 2 * table->capacity + 16;
    table_row_t *rows = realloc(table->rows, capacity * sizeof *rows);
    if (!rows)
        return out_of_memory();
    table->rows = rows;
    table->capacity = capacity;
    return true;
}

void *table_add(table_t *table, size_t record_size, uint32_t *id) {
    if (!make_room(table))
        return NULL;
    void *record = calloc(1, record_size);
    if (!record) {
        out_of_memory();
        return NULL;
    }
    *id = ++table->last_id;
    table->rows[table->count++] = (table_row_t){*id, record};
    return record;
}

static int compare(const void *id, const void *row) {
    uint32_t a = *(const uint32_t *)id, b = ((const table_row_t *)row)->id;
    return (a > b) - (a < b);
}

static table_row_t *find_row(const table_t *table, uint32_t id) {
    return table->count ? bsearch(&id, table->rows, table->count, sizeof *table->rows, compare) : NULL;
}

void *table_find(const table_t *table, uint32_t id) {
    table_row_t *row = find_row(table, id);
    return row ? row->record : NULL;
}

void table_remove(table_t *table, uint32_t id) {
    table_row_t *row = find_row(table, id);
    if (row)
        memmove(row, row + 1, (table->rows + --table->count - row) * sizeof *row);
}
