#include "test/support/cross/check.h"

#include "test/support/windows_process.h"

#include <stdio.h>

#define VARIABLE "OPAL_TEST_NUMBER"

bool check_isolate(int number, unsigned seconds) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return test_process_wait(test_process_start(VARIABLE, text), seconds) == EXIT_SUCCESS;
}

void check_resume(void) {
    const char *number = getenv(VARIABLE);
    if (number)
        check_run((int)strtol(number, NULL, 10));
}
