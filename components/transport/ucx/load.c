/* Loading UCX, and giving the host its signal handlers back.
 *
 * A constructor in libucs installs signal handlers and an alternate signal stack, and only UCX's
 * own variables can prevent that. If the component were linked against UCX, the constructor would
 * run before any code of ours could record what the host had. So UCX is loaded here. */
#include "components/transport/ucx/ucx.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libucp.so.0"

/* Searches in the dynamic linker's order, so that a profiler can still wrap UCX's functions. */
static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(RTLD_DEFAULT, name);
    if (!address)
        address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

/*
 * Whether the user has asked UCX for this handler. UCX's crash handler has SA_SIGINFO, and the
 * handler for its debug signal does not.
 */
static bool user_wants(const struct sigaction *installed) {
    if (installed->sa_flags & SA_SIGINFO)
        return getenv("UCX_HANDLE_ERRORS") || getenv("UCX_ERROR_SIGNALS");
    return getenv("UCX_DEBUG_SIGNO");
}

/*
 * Has UCX itself restore each handler. Otherwise UCX would restore it at exit, over any handler
 * that the host has installed since. If the host had loaded UCX already, no handler has changed.
 */
static void restore_signals(void *library, const struct sigaction *before, const stack_t *stack) {
    __typeof__(ucs_debug_disable_signal) *restore;
    if (!find(library, "ucs_debug_disable_signal", (void *)&restore))
        return;
    bool needs_stack = false;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) != 0 || now.sa_handler == before[number].sa_handler)
            continue;
        if (user_wants(&now))
            needs_stack |= (now.sa_flags & SA_ONSTACK) != 0;
        else
            restore(number);
    }
    if (!needs_stack)
        sigaltstack(stack, NULL);
}

/* UCX is never unloaded, since its memory hooks stay in place. SIGHUP, UCX's debug signal, is
 * blocked meanwhile, so that one which arrives waits for the host's handler. */
static void *open_library(void) {
    struct sigaction before[NSIG] = {0};
    stack_t stack;
    sigset_t hangup, mask;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &hangup, &mask);
    sigaltstack(NULL, &stack);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library)
        restore_signals(library, before, &stack);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return library;
}

opal_status opal__ucx_load(ucx_api *api) {
    /* Handlers belong to the process, so two contexts must not compare them at the same time. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    void *library = open_library();
    pthread_mutex_unlock(&lock);
    if (!library)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "UCX cannot be loaded (%s); install UCX 1.13 or later",
                         dlerror());
    const char *missing = NULL;
#define BIND(name) missing = find(library, #name, (void *)&api->name) ? missing : #name;
    UCX_FUNCTIONS(BIND)
    if (missing)
        return OPAL_FAIL(OPAL_ERR_VERSION, LIBRARY " lacks %s; install UCX 1.13 or later", missing);
    return OPAL_OK;
}

opal_status opal__ucx_cannot(const ucx_api *api, ucs_status_t status, const char *what) {
    return OPAL_FAIL(status == UCS_ERR_NO_MEMORY ? OPAL_ERR_NO_MEMORY : OPAL_ERR_SYSTEM,
                     "UCX cannot %s: %s; UCX_LOG_LEVEL=diag tells more", what,
                     api->ucs_status_string(status));
}
