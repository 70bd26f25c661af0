/* The per-thread error message. Only libopal itself links this file, so that plugins and the host
 * share one copy. */
#include "opal/util/status.h"

#include "opal/util/list.h"
#include "opal/util/os.h"
#include "opal/util/text.h"

static _Thread_local char last_error[OPAL_LINE_MAX];
static _Thread_local const char *constant_error;  /* if set, replaces `last_error` */
static _Thread_local void (*explain_error)(void); /* if set, builds the message on demand */

const char *opal_status_text(opal_status status) {
#define TEXT(name, text) text,
    static const char *const texts[] = {OPAL_STATUS_LIST(TEXT)};
    return (size_t)status < OPAL_COUNT(texts) ? texts[status] : "unknown status";
}

const char *opal_last_error(void) {
    if (explain_error)
        explain_error();
    return constant_error ? constant_error : last_error;
}

void opal__last_error_point(const char *constant) {
    constant_error = constant;
    explain_error = NULL;
}

void opal__last_error_defer(void (*explain)(void)) {
    explain_error = explain;
}

void opal_last_error_set(const char *format, ...) {
    int error = errno;
    OPAL_FORMAT_LINE(last_error, format);
    opal__last_error_point(NULL);
    errno = error;
}

int opal_last_error_set_errno(const char *format, ...) {
    int error = errno;
    OPAL_FORMAT_LINE(last_error, format);
    opal__last_error_point(NULL);

    char buffer[128];
    opal__append(last_error, sizeof last_error, ": %s",
                 opal__os_error_text(error, buffer, sizeof buffer));
    errno = error;
    return error;
}
