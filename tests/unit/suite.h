/* Lets each test file add its suite to the one test program. */
#pragma once

#include <check.h>

void suite_register(const char *name, void (*add_tests)(TCase *));

/* SUITE(rate) { tcase_add_test(tests, ...); }   Run it alone with CK_RUN_SUITE=rate. */
#define SUITE(name)                                                                                \
    static void add_##name##_tests(TCase *tests);                                                  \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        suite_register(#name, add_##name##_tests);                                                 \
    }                                                                                              \
    static void add_##name##_tests(TCase *tests)
