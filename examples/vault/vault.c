/* vault, a storage server: where its settings come from, and how it starts and stops. SIGHUP
 * reloads the settings and the plugins, and SIGTERM or SIGINT ends it. See
 * docs/guide/storage-server.md. */
#define _DEFAULT_SOURCE
#include "server.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef SYSCONFDIR
#define SYSCONFDIR "/etc/vault"
#endif

/* clang-format off */
OPAL_HOST(vault,
          OPAL_HOST_ENV_PREFIX("VAULT_")
          OPAL_HOST_USER_FILE("~/.vault/vault.conf")
          OPAL_HOST_SYSTEM_FILE(SYSCONFDIR "/vault.conf")
          OPAL_HOST_OVERRIDE_FILE(SYSCONFDIR "/override.conf")
          OPAL_HOST_COMPONENT_PATH("~/.vault/plugins:SYSTEM_DEFAULT")
          OPAL_HOST_DEFAULT("transport", "self,sm,tcp") /* over ucx a client's death can be fatal */
          OPAL_HOST_DEFAULT("transport_base_close_timeout", "1s"));
/* clang-format on */

static opal_status validate(opal_component *self) {
    const server_config *settings = opal_config(self);
    if (strlen(settings->password) >= VAULT_TEXT_SIZE ||
        strlen(settings->admin_password) >= VAULT_TEXT_SIZE)
        return OPAL_FAIL(OPAL_ERR_SETTING, "a password has at most %d bytes", VAULT_TEXT_SIZE - 1);
    if (strcmp(settings->password, settings->admin_password) == 0)
        return OPAL_FAIL(OPAL_ERR_SETTING, "the administrator needs a password of their own");
    return OPAL_OK;
}

OPAL_SETTINGS(server, "The server itself" OPAL_COUNTERS(SERVER_COUNTERS), SERVER_PARAMS,
              .validate = validate);

static void log_line(void *unused, opal_log_level level, const char *message) {
    (void)unused;
    fprintf(stderr, "vault: %s%s\n", level == OPAL_LOG_WARNING ? "warning: " : "", message);
}

/* The address is a secret, and mkstemp() makes a file that only its owner can read. */
static opal_status publish(const char *address, const char *path) {
    char unfinished[PATH_MAX];
    snprintf(unfinished, sizeof unfinished, "%s.XXXXXX", path);
    int fd = mkstemp(unfinished);
    if (fd < 0)
        return OPAL_FAIL_ERRNO("cannot create %s", path);
    opal_status status = OPAL_OK;
    if (dprintf(fd, "%s\n", address) < 0 || rename(unfinished, path) != 0) {
        status = OPAL_FAIL_ERRNO("cannot write %s", path);
        unlink(unfinished);
    }
    close(fd);
    return status;
}

static opal_status start(opal_context *context, server *vault) {
    const opal_worker_options options = {.size = sizeof options,
                                         .flags = OPAL_WORKER_SERVER | OPAL_WORKER_THREAD_SAFE,
                                         .name = "vault"};
    opal_framework *own;
    opal_status status;
    /* A table starts only when first used, so opal_context_check() validates its settings now. */
    if ((status = opal_context_declare(context, OPAL_DECLARATION(server, base))) ||
        (status = tables_open(context, &vault->tables)) ||
        (status = opal_framework_open(context, "server", &own)) ||
        (status = opal_context_check(context, OPAL_CHECK_VALIDATE)) ||
        (status = opal_worker_create(context, &options, &vault->worker)))
        return status;
    vault->self = &own->base;
    const server_config *settings = opal_config(vault->self);
    return publish(opal_worker_address_text(vault->worker), settings->address_file);
}

/* This thread only waits for signals, so a reload does not run inside a signal handler. */
static opal_status run(server *vault, const sigset_t *signals) {
    const server_config *settings = opal_config(vault->self);
    pthread_t threads[64]; /* the top of the range of `threads` */
    int started = 0, error = 0;
    while (started < settings->threads &&
           (error = pthread_create(&threads[started], NULL, server_serve, vault)) == 0)
        started++;
    if (!error) {
        fprintf(stderr, "vault: serving from store/%s\n", vault->tables.store->name);
        for (int number; sigwait(signals, &number) == 0 && number == SIGHUP;)
            server_reload(vault, NULL);
    }
    unlink(settings->address_file);
    vault->stopping = true;
    opal_worker_interrupt(vault->worker);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return error ? OPAL_FAIL(OPAL_ERR_SYSTEM, "cannot start a thread: %s", strerror(error))
                 : OPAL_OK;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        fprintf(stderr, "vault takes no arguments; see opal_info --host %s\n", argv[0]);
        return EXIT_FAILURE;
    }
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL); /* before any thread starts, so all inherit it */

    const opal_context_options options = {
        .size = sizeof options, .host = OPAL_HOST_DECLARATION(vault), .log = log_line};
    opal_context *context = NULL;
    server vault = {0};
    opal_status status;
    if ((status = opal_context_create(&options, &context)) || (status = start(context, &vault)) ||
        (status = run(&vault, &signals)))
        fprintf(stderr, "vault: %s\n", opal_last_error());
    opal_worker_destroy(vault.worker);
    opal_context_destroy(context);
    return status == OPAL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
