/* The server's own settings, and what its threads share. */
#ifndef VAULT_SERVER_H
#define VAULT_SERVER_H

#include "protocol.h"
#include "tables.h"

#include <stdatomic.h>
#include <stdio.h>

#define SERVER_PARAMS(P)                                                                          \
    P(string, password, "", 1, "What clients must give" OPAL_REQUIRED OPAL_SECRET OPAL_LIVE)      \
    P(string, admin_password, "", 1,                                                              \
      "What the administrator must give; while it is empty, there is none" OPAL_SECRET OPAL_LIVE) \
    P(path, address_file, VAULT_ADDRESS_FILE, 2, "Where clients find the server's address")       \
    P(int, threads, "4", 2, "Requests that are served at once" OPAL_RANGE("1", "64"))             \
    P(size, max_value, "64m", 2, "The longest value" OPAL_RANGE("0", "1g") OPAL_LIVE)             \
    P(duration, timeout, "10s", 3,                                                                \
      "How long a request or a reply may be under way" OPAL_RANGE("1ms", "1d") OPAL_LIVE)
typedef OPAL_CONFIG(SERVER_PARAMS) server_config;

#define SERVER_COUNTERS(C)                   \
    C(events, requests, "Requests received") \
    C(events, wrong_passwords, "Requests refused for their password")
typedef OPAL_COUNTER_SET(SERVER_COUNTERS) server_counters;

typedef struct server {
    opal_component *self; /* holds the context, the server_config and the server_counters */
    tables tables;
    opal_worker *worker;
    atomic_bool stopping;
} server;

/* A thread of the server `arg`. It ends when `stopping` is set and the worker is interrupted. */
void *server_serve(void *arg);

/* Reloads the settings. Logs each change and the outcome, and copies the changes to `client`
 * unless that is NULL. */
opal_status server_reload(server *vault, FILE *client);

#endif
