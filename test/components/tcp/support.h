/* What the tests of tcp through real workers share. All their traffic stays on loopback, or in
 * network namespaces of their own. */
#ifndef OPAL_TEST_TCP_SUPPORT_H
#define OPAL_TEST_TCP_SUPPORT_H

#include "components/transport/tcp/network.h"
#include "components/transport/tcp/tls.h"
#include "test/support/harness.h"

/* A worker on self and tcp, with the sockets that it listens on, found among the descriptors. */
typedef struct party {
    opal_worker *worker;
    opal_context *context; /* its own, which lasts as long as the worker */
    int id;
    size_t listening;
    int listeners[WIRE_ADDRS_MAX];
    tcp_addr addrs[WIRE_ADDRS_MAX];
} party;

/* `settings` is name, value, ..., NULL, and beats the choice of transports. */
party *party_create(int id, unsigned flags, const char *const *settings);
#define PARTY(id, ...) party_create(id, 0, (const char *const[]){__VA_ARGS__, NULL})
#define PLAIN_PARTY(id) party_create(id, 0, (const char *const[]){NULL})
#define ON_ONE_ADDRESS "transport_tcp_if_include", one_address
extern const char *one_address; /* 127.0.0.1, until leave_loopback() */
extern int job_size;            /* if not 0, new parties are ranks of a job of that size */

void party_destroy(party *self);
void parties_destroy(void); /* all that are left */

/* Gives each the other's address. */
void introduce(party *one, party *other);
opal_envelope envelope_of(const party *peer);
opal_peer_info info_of(party *self, const party *peer);
int64_t party_counter(const party *self, const char *name);

/* Runs one party, or all, for a while. */
void run_one(party *self, int milliseconds);
void run_all(int milliseconds);

/* Runs all parties until the request is complete, and returns its status. */
opal_status complete(opal_request *request);

/* Passes a message each way, and checks it. */
void converse(party *one, party *other);

/* A plain, connected socket. */
int connect_to(tcp_addr addr);

/* Takes the next connection away from a worker, to play another program at its address. It runs the
 * caller until there is one. */
int intercept(const party *self, party *caller);

/* Whether the other side has closed; what it sent before is thrown away. */
bool is_closed(int fd);

int count_descriptors(void);

/* Runs a shell command, and returns whether it succeeded. */
bool shell(const char *command);

/* Each of these returns false, and reports `what` as skipped, if this machine cannot do it. */

/* Moves this process to a new network namespace, with loopback up. */
bool enter_network_namespace(const char *what);

/* Only finds out whether that could be done; test_suite() may call it. */
bool can_isolate(const char *what);

/* Makes the interface near0, which is up, and its other end far0 in the namespace of a process. */
bool make_veth_pair(int process, const char *what);

/* Drops the incoming packets that fit an nftables expression, in place of those before. */
bool drop_packets(const char *which, const char *what);

void set_loopback(bool up);

/* ---- Encrypted links in one process ---- */

#define FAR_IP "10.9.0.1"
#define OTHER_FAR_IP "10.9.0.2"

/* Moves this process to a new network namespace whose interface lo has those two addresses and no
 * other. Every link is then one that leaves loopback. */
void leave_loopback(void);

/* Adds a group whose tests begin with that. If it cannot be done here, or the build has no OpenSSL,
 * this reports a skip and returns NULL. */
TCase *encrypted_group(Suite *suite, const char *name, void (*clean_up)(void));

#endif
