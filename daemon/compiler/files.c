#include "daemon/compiler/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base.h"

char *file_read(const char *path, size_t *size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    struct stat file;
    char *bytes = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) ? malloc((size_t)file.st_size + 1) : NULL;
    if (bytes) {
        ssize_t got;
        for (*size = 0; (got = read(fd, bytes + *size, (size_t)file.st_size - *size)) > 0;)
            *size += (size_t)got;
        bytes[*size] = '\0';
    }
    close(fd);
    return bytes;
}

bool file_write(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    bool written = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && written;
}

bool folder_create(const char *path) {
    char *partial = new_text(path);
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(partial, 0755);
        *slash = '/';
    }
    free(partial);
    return mkdir(path, 0755) == 0 || errno == EEXIST;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *position) {
    (void)file, (void)kind, (void)position;
    remove(path);
    return 0;
}

void folder_remove(const char *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
