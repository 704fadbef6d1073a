/* cmocka, with the headers that it needs first. */
#ifndef CKD_TESTS_SUPPORT_UNIT_H
#define CKD_TESTS_SUPPORT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        if (!strstr(text, part))                                                                             \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                                     \
    } while (0)

#endif
