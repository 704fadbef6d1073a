/* Records by id. Ids only grow, so a stale one never names a newer record. */
#ifndef CKD_CLIENT_TABLE_H
#define CKD_CLIENT_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t id;
    void *record;
} table_row_t;

typedef struct {
    table_row_t *rows;
    size_t count, capacity;
    uint32_t last_id;
} table_t;

/* Adds a zeroed record under a new id. NULL, with this thread's failure set, if it cannot. */
void *table_add(table_t *table, size_t record_size, uint32_t *id);
void *table_find(const table_t *table, uint32_t id);
/* Does not free the record. */
void table_remove(table_t *table, uint32_t id);

#endif
