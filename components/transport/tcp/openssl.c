/* Loading OpenSSL, and preserving the host's entries in OpenSSL's error queue. */
#include "components/transport/tcp/openssl.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libssl.so.3"

/*
 * Searches only libssl and its libcrypto, since the host may have loaded another library with the
 * same symbols.
 */
static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

opal_status opal__tcp_openssl_load(openssl_api *api) {
    /* Never unload OpenSSL: each thread that has used it runs its destructors on exit. */
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "OpenSSL cannot be loaded (%s); install libssl3",
                         dlerror());
    const char *missing = NULL;
#define BIND(name) missing = find(library, #name, (void *)&api->name) ? missing : #name;
    OPENSSL_FUNCTIONS(BIND)
    if (missing)
        return OPAL_FAIL(OPAL_ERR_VERSION, LIBRARY " lacks %s; install OpenSSL 3", missing);
    /*
     * Disable OpenSSL's exit handler, which would shut OpenSSL down while the host's later exit
     * handlers, or other threads, still use a link. Only the first initialisation in a process can
     * choose this.
     */
    if (!api->OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "OpenSSL has been shut down in this process; make the "
                                          "link before it exits");
    return OPAL_OK;
}

/* ---- The error queue ---- */

struct openssl_errors {
    openssl_errors *next;
    unsigned long code;
    int line;
    const char *function, *data; /* stored after `file` */
    char file[];
};

static openssl_errors *copy_error(unsigned long code, const char *file, int line,
                                  const char *function, const char *data) {
    openssl_errors *error =
        malloc(sizeof *error + strlen(file) + strlen(function) + strlen(data) + 3);
    if (!error)
        return NULL;
    char *function_copy = stpcpy(error->file, file) + 1;
    char *data_copy = stpcpy(function_copy, function) + 1;
    stpcpy(data_copy, data);
    error->next = NULL;
    error->code = code;
    error->line = line;
    error->function = function_copy;
    error->data = data_copy;
    return error;
}

openssl_errors *opal__tcp_openssl_take_errors(const openssl_api *api) {
    openssl_errors *first = NULL, **end = &first;
    const char *file, *function, *data;
    int line, flags;
    unsigned long code;
    while ((code = api->ERR_get_error_all(&file, &line, &function, &data, &flags)))
        if ((*end = copy_error(code, file, line, function, flags & ERR_TXT_STRING ? data : "")))
            end = &(*end)->next;
    return first;
}

void opal__tcp_openssl_restore_errors(const openssl_api *api, openssl_errors *errors) {
    while (errors) {
        openssl_errors *error = errors;
        errors = error->next;
        api->ERR_new();
        api->ERR_set_debug(error->file, error->line, error->function);
        api->ERR_set_error(ERR_GET_LIB(error->code), ERR_GET_REASON(error->code),
                           *error->data ? "%s" : NULL, error->data);
        free(error);
    }
}

const char *opal__tcp_openssl_reason(const openssl_api *api) {
    const char *reason = api->ERR_reason_error_string(api->ERR_peek_error());
    api->ERR_clear_error();
    return reason ? reason : "OpenSSL gives no reason";
}
