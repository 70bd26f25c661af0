/* examples/kv_server.c under clients that come, go, stall and die. Rank 0 is the server. Rank 1
 * drives the clients, and asks rank 0 what it holds. */
#include "examples/kv.h"
#include "opal/util/text.h"
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int kv_server_main(void);

#define PATIENCE (30 * SECOND)

static char address[8192];

static bool over_ucx(void) {
    return strcmp(me.over->transport, "ucx") == 0;
}

/* ---- The server ---- */

#ifdef __GLIBC__
/* malloc() counts the blocks in each thread's cache as in use, and only a program's start can turn
 * that cache off. With the other two settings, it makes no mappings of its own. */
__attribute__((constructor)) static void tame_malloc(int argc, char **argv) {
    (void)argc;
    const char *tunables = getenv("GLIBC_TUNABLES"),
               *wanted = "glibc.malloc.tcache_count=0:"
                         "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0";
    if (has_sanitizer() || (tunables && strcmp(tunables, wanted) == 0))
        return;
    setenv("GLIBC_TUNABLES", wanted, true);
    execv("/proc/self/exe", argv);
}
#endif

typedef struct holdings {
    long heap, mappings, descriptors;
} holdings;

static holdings measure(void) {
    return (holdings){allocated_bytes(),
                      has_sanitizer() ? count_shared_mappings() : count_mappings(""),
                      count_entries("/proc/self/fd", NULL)};
}

static void *answer_driver(void *output) {
    CHECK(fgets(address, sizeof address, output));
    address[strcspn(address, "\n")] = '\0';
    rank_write(1, address, sizeof address);
    for (bool goes_on; rank_read_idle(1, &goes_on, sizeof goes_on) && goes_on;) {
        holdings now = measure();
        rank_write(1, &now, sizeof now);
    }
    kill(getpid(), SIGTERM);
    return NULL;
}

static void be_server(const char *deadline) {
    char transports[64] = "";
    opal__append(transports, sizeof transports, "self,%s", me.over->transport);
    setenv("OPAL_MCA_transport", transports, true);
    setenv("OPAL_MCA_transport_tcp_if_include", "lo", true);
    setenv("HOME", "/nonexistent", true);
    setenv("KV_DEADLINE_MS", deadline, true);
    int ends[2];
    CHECK(pipe(ends) == 0 && dup2(ends[1], STDOUT_FILENO) >= 0);
    FILE *output = fdopen(ends[0], "r");
    pthread_t thread;
    CHECK(output && pthread_create(&thread, NULL, answer_driver, output) == 0);
    CHECK_EQUAL(kv_server_main(), EXIT_SUCCESS);
    pthread_join(thread, NULL);
    rank_tell(1);
}

/* Returns true in the driver once the server is up, and false in the server once it has ended. */
static bool start_server(const char *deadline) {
    setenv("UCX_TCP_MAX_POLL", "1", true); /* as docs/reference/ucx.md asks of servers */
    if (me.id == 0)
        be_server(deadline);
    else
        CHECK(rank_read_idle(0, address, sizeof address));
    return me.id != 0;
}

static void stop_server(void) {
    rank_write(0, &(bool){false}, sizeof(bool));
    AT(rank_hear_idle(0));
}

static holdings ask_server(void) {
    holdings now;
    nap(MOMENT);
    rank_write(0, &(bool){true}, sizeof(bool));
    CHECK(rank_read_idle(0, &now, sizeof now));
    return now;
}

static holdings settled_holdings(void) {
    holdings now = ask_server();
    for (int steady = 0; steady < 3;) {
        holdings before = now;
        now = ask_server();
        steady = memcmp(&before, &now, sizeof now) == 0 ? steady + 1 : 0;
    }
    return now;
}

/* The heap varies a little: the last 64 peers that have gone keep the text of their reason, and
 * malloc() may hand out a block that is longer than was asked for. UCX keeps a record of each
 * worker that it has met, as docs/reference/ucx.md says. `pools` is what a transport may keep
 * besides. */
static void check_return_to(holdings before, long clients, holdings pools) {
    long slack = (4 << 10) + (over_ucx() ? 300 * clients : 0) + pools.heap;
    holdings now = ask_server();
    bool is_back = false;
    for (int64_t end = opal__deadline(PATIENCE / 10); !is_back && opal__now() < end;) {
        now = ask_server();
        is_back = now.heap <= before.heap + slack &&
                  now.mappings <= before.mappings + pools.mappings &&
                  now.descriptors <= before.descriptors;
    }
    printf("%s/%s, after %ld more clients: heap %ld to %ld, mappings %ld to %ld, descriptors %ld "
           "to %ld\n",
           me.over->name, me.plan->name, clients, before.heap, now.heap, before.mappings,
           now.mappings, before.descriptors, now.descriptors);
    fflush(stdout);
    CHECK_THAT(is_back, "the server holds more than before");
}

/* ---- A client ---- */

enum { VALUE_MOST = 4 << 20, SHARED_KEYS = 6 };

static int server;
static struct {
    char key[KV_KEY_SIZE];
    uint64_t stamp; /* the value starts with it, and the rest follows from it */
    char rest[VALUE_MOST];
} message;

/* A stamp holds the value's key, a number that is new for each put, and the length of the rest. */
static uint64_t new_stamp(int key, size_t length) {
    return (uint64_t)(uint16_t)key << 48 | (test_random(&me.seed) & 0xffffff) << 24 | length;
}

static size_t length_of(uint64_t stamp) {
    return stamp & 0xffffff;
}

static void open_client(void) {
    me.context = me.context ? me.context : rank_context(NULL);
    CHECK_OK(opal_worker_create(me.context, NULL, &me.worker));
    CHECK_OK(opal_worker_connect(me.worker, address, &server));
}

/* UCX now and then never sends the hello of a client that connects again. docs/reference/ucx.md
 * says so, and this follows its advice. */
static bool gives_up_stalled_link(opal_request *request) {
    if (!over_ucx() || opal_request_wait(request, 3 * SECOND) != OPAL_ERR_TIMEOUT)
        return false;
    opal_peer_info info = {.size = sizeof info};
    CHECK_OK(opal_worker_peer_info(me.worker, server, &info));
    if (info.state != OPAL_PEER_CONNECTING)
        return false;
    fputs("a link has stalled inside UCX, and is given up\n", stderr);
    CHECK_OK(opal_worker_forget(me.worker, server));
    return true;
}

static bool finish(opal_request *request) {
    if (gives_up_stalled_link(request))
        return false;
    opal_status status = kv_finish(me.worker, server, request, PATIENCE);
    if (status != OPAL_ERR_PEER_GONE)
        CHECK_OK(status);
    return status == OPAL_OK;
}

static void start_request(kv_operation operation, int key, uint64_t stamp, opal_request *request) {
    memset(message.key, 0, sizeof message.key);
    snprintf(message.key, sizeof message.key, "%d", key);
    message.stamp = stamp;
    pattern_fill(message.rest, length_of(stamp), stamp);
    size_t length = operation == KV_PUT ? sizeof stamp + length_of(stamp) : 0;
    opal_isend(me.worker, at(server, operation), &message, KV_KEY_SIZE + length, request);
}

enum { DISCONNECTED = -1 };

/* Returns a kv_result, or DISCONNECTED. A value that it gets is checked, and stays in `message`. */
static int call(kv_operation operation, int key, uint64_t stamp) {
    opal_request request;
    start_request(operation, key, stamp, &request);
    if (!finish(&request))
        return DISCONNECTED;
    opal_irecv(me.worker, at(server, OPAL_ANY_TAG), &message.stamp, sizeof stamp + VALUE_MOST,
               &request);
    if (!finish(&request))
        return DISCONNECTED;
    int result = request.received.envelope.tag;
    CHECK(result == KV_DONE || (result == KV_MISSING && operation != KV_PUT));
    if (operation == KV_GET && result == KV_DONE) {
        CHECK_EQUAL(message.stamp >> 48, (uint16_t)key);
        CHECK_EQUAL(request.received.length, sizeof stamp + length_of(message.stamp));
        AT(pattern_check(message.rest, length_of(message.stamp), message.stamp));
    }
    return result;
}

/* On a busy machine a sound client can miss the server's deadline too. */
static int insist(kv_operation operation, int key, uint64_t stamp) {
    int result;
    for (int tries = 0; (result = call(operation, key, stamp)) == DISCONNECTED; tries++) {
        CHECK_THAT(tries < 100, "the server serves no more: %s", opal_last_error());
        CHECK_OK(opal_worker_connect(me.worker, address, &server));
    }
    return result;
}

/* ---- Clients in turn ---- */

/* Each is a new worker. Every 200th moves a large value, which brings in the rest of a transport.
 */
static void visit(int clients) {
    for (int i = 0; i < clients; i++) {
        open_client();
        uint64_t stamp = new_stamp(0, i % 200 ? SMALL : LARGE);
        CHECK_EQUAL(insist(KV_PUT, 0, stamp), KV_DONE);
        CHECK_EQUAL(insist(KV_GET, 0, 0), KV_DONE);
        CHECK_EQUAL(message.stamp, stamp);
        CHECK_OK(opal_worker_destroy(me.worker));
        me.worker = NULL;
    }
}

/* A worker of UCX takes some milliseconds to make, so fewer come there. */
static void clients_in_turn_leave_nothing(void) {
    setenv("OPAL_MCA_transport_base_spin", "0s", true); /* each side only waits for the other */
    if (!start_server("30000"))
        return;
    int first = scaled(70, 1000), all = over_ucx() ? 10000 : scaled(2000, 100000);
    visit(first);
    holdings before = settled_holdings();
    visit(all - first);
    check_return_to(before, all - first, (holdings){0});
    stop_server();
}

/* The server sleeps as soon as it can, and no later client wakes it. */
static void sleeping_server_closes_each_clients_sockets(void) {
    setenv("OPAL_MCA_transport_base_spin", "0s", true);
    if (!start_server("30000"))
        return;
    visit(3);
    nap(SECOND);
    holdings before = settled_holdings();
    for (int i = 0; i < 1000; i++) {
        visit(1);
        int64_t end = opal__deadline(PATIENCE / 10);
        while (ask_server().descriptors > before.descriptors)
            CHECK_THAT(opal__now() < end, "the server keeps a socket of client %d", i);
    }
    stop_server();
}

/* ---- Clients that stall ---- */

enum { STALLERS = 4 /* as many as the server has threads */ };

/* Leaves a new worker with a large reply waiting in a rendezvous, which it never receives. */
static opal_worker *stall(int *its_server) {
    opal_request request;
    open_client();
    start_request(KV_GET, 0, 0, &request);
    CHECK(finish(&request));
    CHECK_OK(opal_probe(me.worker, at(server, KV_DONE), PATIENCE, NULL, NULL));
    *its_server = server;
    return me.worker;
}

static void stall_every_thread(bool until_shutdown) {
    if (!start_server(until_shutdown ? "3600000" : "100"))
        return;
    opal_worker *stallers[STALLERS];
    int servers[STALLERS];
    open_client();
    CHECK_EQUAL(insist(KV_PUT, 0, new_stamp(0, LARGE)), KV_DONE);
    CHECK_OK(opal_worker_destroy(me.worker));
    for (int i = 0; i < STALLERS; i++)
        stallers[i] = stall(&servers[i]);
    open_client();
    if (until_shutdown)
        stop_server();
    else
        CHECK_EQUAL(insist(KV_GET, 0, 0), KV_DONE);
    for (int i = 0; i < STALLERS; i++) {
        CHECK_STATUS(opal_probe(stallers[i], at(servers[i], KV_REFUSED), PATIENCE, NULL, NULL),
                     OPAL_ERR_PEER_GONE);
        CHECK_OK(opal_worker_destroy(stallers[i]));
    }
    if (!until_shutdown)
        stop_server();
}

static void stalled_clients_are_disconnected(void) {
    stall_every_thread(false);
}

static void stalled_clients_delay_no_shutdown(void) {
    stall_every_thread(true);
}

/* ---- Clients that are killed and stopped ---- */

enum { CLIENTS = 3 };

static struct tally {
    atomic_long calls, disconnections;
    atomic_bool is_linked[CLIENTS];
} * tally;

static int own_key(int serial) {
    return SHARED_KEYS + serial;
}

/* Its own key must hold just what it has put last. After a disconnection that is unknown, since a
 * request may still take effect. A shared key must hold a whole value that was put for it. */
static void work_until_killed(int place, int serial, int dead_key) {
    uint64_t own = 0;
    bool knows_own = true;
    open_client();
    for (int i = 0; i < 2; i++) /* this keeps the table small */
        insist(KV_DELETE, dead_key, 0);
    tally->is_linked[place] = true;
    for (;; tally->calls++) {
        uint64_t dice = test_random(&me.seed);
        bool is_own = dice % 3 == 0;
        int key = is_own ? own_key(serial) : (int)(dice / 3 % SHARED_KEYS);
        kv_operation operation = (dice >> 8) % 9 ? (dice >> 16) % 2 : KV_DELETE;
        size_t length = (dice >> 32) % VALUE_MOST >> (dice >> 20) % 2 * (dice >> 24 & 15);
        uint64_t stamp = operation == KV_PUT ? new_stamp(key, length) : 0;
        int result = call(operation, key, stamp);
        if (result == DISCONNECTED) {
            tally->disconnections++;
            tally->is_linked[place] = false;
            knows_own = false;
            for (int i = 0; i < 2; i++)
                insist(KV_DELETE, 0, 0);
            tally->is_linked[place] = true;
        } else if (is_own && knows_own) {
            CHECK_EQUAL(result, own || stamp ? KV_DONE : KV_MISSING);
            CHECK(operation != KV_GET || !own || message.stamp == own);
            own = operation == KV_GET ? own : stamp;
        }
    }
}

/* The driver forks, so it must start no transport itself. */
static pid_t fork_client(void) {
    uint64_t seed = test_random(&me.seed);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        me.seed = seed;
    }
    return child;
}

static void check_end(pid_t client, int expected) {
    int status;
    CHECK(waitpid(client, &status, 0) == client);
    CHECK_EQUAL(status, expected);
}

static int serials;

static pid_t start_client(int place) {
    static int last_keys[CLIENTS]; /* of the client that had each place, or else a shared one */
    tally->is_linked[place] = false;
    int serial = serials++;
    pid_t child = fork_client();
    if (child == 0)
        work_until_killed(place, serial, last_keys[place]);
    last_keys[place] = own_key(serial);
    return child;
}

/* UCX can abort over a peer that ends while it connects, so there a client gets past that first. */
static bool may_be_hit(int place) {
    return !over_ucx() || tally->is_linked[place];
}

static void kill_client(pid_t client) {
    kill(client, SIGKILL);
    check_end(client, SIGKILL);
}

/* A stop lasts from no time to several of the server's deadlines, and may end in a kill. */
static void torment(int64_t time) {
    pid_t clients[CLIENTS];
    int64_t stopped_until[CLIENTS] = {0};
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = start_client(i);
    for (int64_t end = opal__deadline(time); opal__now() < end;) {
        nap((int64_t)(test_random(&me.seed) % MOMENT));
        uint64_t dice = test_random(&me.seed);
        int i = dice % CLIENTS;
        if (opal__now() < stopped_until[i] || (!stopped_until[i] && !may_be_hit(i)))
            continue;
        if (dice >> 8 & 1 && may_be_hit(i)) {
            kill_client(clients[i]);
            clients[i] = start_client(i);
            stopped_until[i] = 0;
        } else {
            kill(clients[i], stopped_until[i] ? SIGCONT : SIGSTOP);
            stopped_until[i] = stopped_until[i] ? 0 : opal__deadline((dice >> 16) % (8 * MOMENT));
        }
    }
    for (int i = 0; i < CLIENTS; i++) {
        kill(clients[i], SIGCONT);
        while (!may_be_hit(i))
            nap(MOMENT / 10);
        kill_client(clients[i]);
    }
}

/* The visits fill the worker's list of the last peers that have gone. */
static void empty_table(int visits) {
    settled_holdings(); /* the requests of the dead have been served */
    pid_t child = fork_client();
    if (child == 0) {
        visit(visits);
        open_client();
        for (int key = 0; key < own_key(serials); key++)
            insist(KV_DELETE, key, 0);
        rank_close();
        _exit(EXIT_SUCCESS);
    }
    check_end(child, 0);
}

/* These grow to a bound when clients are busy at once, which the first ones need not have been: tcp
 * keeps a second spare buffer, and UCX has pools. */
static holdings pools_of_transport(void) {
    if (strcmp(me.over->transport, "sm") == 0)
        return (holdings){0};
    return (holdings){.heap = 300 << 10, .mappings = over_ucx() ? 2 : 0};
}

static void killed_and_stopped_clients_do_no_harm(void) {
    if (!start_server("50"))
        return;
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(tally != MAP_FAILED);
    torment((int64_t)scaled(2, 50) * SECOND / 10);
    empty_table(70);
    holdings before = settled_holdings();
    int first = serials;
    do
        torment((int64_t)scaled(5, 900) * SECOND / 10);
    while (tally->calls == 0);
    empty_table(0);
    printf("%s: %ld calls, %ld disconnections\n", me.over->name, tally->calls,
           tally->disconnections);
    CHECK_THAT(tally->disconnections || !test_is_long(), "no client was stopped in a transfer");
    check_return_to(before, serials - first, pools_of_transport());
    stop_server();
}

/* Many connections in a short time would use up the ports of the machine's own loopback. */
static const char *own_network(void) {
    const char *obstacle = confine_network();
    return test_is_long() ? obstacle : NULL;
}

enum { SERVER = MANUAL | OWN_THREADS | KILLS };

#define IN_TURN(transport, more)                                                               \
    SCENARIO(clients_in_turn_leave_nothing, 2, SERVER | (more), {"transport_base_spin", "0s"}, \
             .only = transport, .prepare = own_network)
#define SOAK(transport, more) \
    SCENARIO(killed_and_stopped_clients_do_no_harm, 2, SERVER | (more), .only = transport)

static const scenario kv_scenarios[] = {SCENARIO(stalled_clients_are_disconnected, 2, SERVER),
                                        SCENARIO(stalled_clients_delay_no_shutdown, 2, SERVER),
                                        IN_TURN("sm", 0),
                                        IN_TURN("tcp", 0),
                                        IN_TURN("ucx", LONG_ONLY),
                                        SCENARIO(sleeping_server_closes_each_clients_sockets, 2,
                                                 SERVER | LONG_ONLY, {"transport_base_spin", "0s"},
                                                 .only = "ucx", .prepare = own_network),
                                        SOAK("sm", 0),
                                        SOAK("tcp", 0),
                                        SOAK("ucx", LONG_ONLY),
                                        {0}};

const scenario *const scenario_lists[] = {kv_scenarios, NULL};
