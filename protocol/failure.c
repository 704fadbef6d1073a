#include "protocol/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *status_name(status_t status) {
#define STATUS_NAME(id, name) name,
    static const char *const names[] = {STATUS_LIST(STATUS_NAME)};
#undef STATUS_NAME
    return (unsigned)status < STATUS_COUNT ? names[status] : "unknown";
}

void failure_set(failure_t *failure, status_t status, const char *format, ...) {
    if (!failure)
        return;
    char message[sizeof failure->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    failure->status = status;
    memcpy(failure->message, message, strlen(message) + 1);
}
