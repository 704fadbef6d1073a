#include "tuning-db/folders.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

bool folders_make(const char *path, failure_t *failure) {
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        char partial[PATH_MAX];
        snprintf(partial, sizeof partial, "%.*s", (int)end, path);
        int error = mkdir(partial, 0777) == 0 ? 0 : errno;
        struct stat about;
        if (error && (stat(partial, &about) != 0 || !S_ISDIR(about.st_mode)))
            return FAIL(failure, STATUS_SYSTEM, "cannot make the folder %s: %s", partial,
                        strerror(error == EEXIST ? ENOTDIR : error));
    }
    return true;
}
