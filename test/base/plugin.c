/* A plugin of the demo framework. When it is loaded or unloaded it adds a line to the file that
 * $OPAL_TEST_MARKS names. plugins.sh builds faulty ones from it with -D. */
#include "test/base/demo.h"

#include <stdio.h>
#include <stdlib.h>

#ifndef NAME
#define NAME plug
#endif
#ifndef ABI
#define ABI OPAL_ABI(2, 0)
#endif
#ifndef PRIORITY
#define PRIORITY 50
#endif
#ifdef BASE_ABI
#undef OPAL_BASE_ABI
#define OPAL_BASE_ABI BASE_ABI
#endif
#ifndef DEFAULT
#define DEFAULT "1"
#endif

#define PARAMS(P)                                          \
    P(bool, works, "true", 1, "Whether its init succeeds") \
    P(int, size, DEFAULT, 5, "Once had a name of no framework" OPAL_DEPRECATED("legacy_size"))
typedef OPAL_CONFIG(PARAMS) config;

#define QUOTE(name) #name
#define TEXT(name) QUOTE(name)

static void mark(const char *event) {
    const char *path = getenv("OPAL_TEST_MARKS");
    FILE *marks = path ? fopen(path, "ab") : NULL;
    if (marks) {
        fprintf(marks, "%s %s\n", event, TEXT(NAME));
        fclose(marks);
    }
}

__attribute__((constructor)) static void loaded(void) {
    mark("load");
}

__attribute__((destructor)) static void unloaded(void) {
    mark("unload");
}

#ifdef CALLS
int CALLS(void);
#endif

static int answer(void) {
#ifdef CALLS
    CALLS();
#endif
    static const volatile char text[] = "Answers 7"; /* loading.c patches it */
    return text[sizeof text - 2] - '0';
}

static opal_status init(opal_component *self) {
    const demo_ops ops = {answer, answer};
    if (!((const config *)self->config)->works)
        return OPAL_FAIL(OPAL_DECLINED, "it was told not to work");
    /* As a plugin for ABI 2.0 would, it knows only the first operation. */
    return opal_module_add(self, NULL, &ops, offsetof(demo_ops, since_2_1), NULL);
}

/* One more step, so that NAME is expanded. */
#define DECLARE(name) \
    OPAL_COMPONENT(demo, name, ABI, "0.9", PRIORITY, 0, "Leaves marks", PARAMS, .init = init)
DECLARE(NAME);
