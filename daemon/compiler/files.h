/* Whole files and folders. On failure, errno says why. */
#ifndef CKD_DAEMON_COMPILER_FILES_H
#define CKD_DAEMON_COMPILER_FILES_H

#include <stdbool.h>
#include <stddef.h>

/* A regular file's bytes and a NUL after them, for the caller to free; or NULL. */
char *file_read(const char *path, size_t *size);
bool file_write(const char *path, const void *bytes, size_t size);

/* With its parents, unless it exists. */
bool folder_create(const char *path);
void folder_remove(const char *path);

#endif
