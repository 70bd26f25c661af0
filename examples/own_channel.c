/* Two workers with no launcher and no job: the host swaps their addresses over a channel of its
 * own. Here that is a socket pair between a parent and its child; a database or an RPC system does
 * as well. An address holds a secret, so the channel must be private.
 *
 *     cc own_channel.c -o own_channel $(pkg-config --cflags --libs opal)
 *     ./own_channel */
#define _POSIX_C_SOURCE 200809L
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "own_channel: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Returns the other side's id. */
static int swap_addresses(opal_worker *worker, int channel) {
    size_t length;
    const void *mine = opal_worker_address(worker, &length);
    if (send(channel, mine, length, MSG_NOSIGNAL) < 0)
        check(OPAL_FAIL_ERRNO("cannot send the address"));

    char theirs[OPAL_ADDRESS_MAX];
    ssize_t got = recv(channel, theirs, sizeof theirs, 0);
    if (got <= 0)
        check(OPAL_FAIL(OPAL_ERR_PEER_GONE, "the other side sent no address"));
    int peer;
    check(opal_worker_add_peer(worker, theirs, (size_t)got, &peer));
    return peer;
}

static void talk(int id, const char *name, int channel) {
    /* The host numbers its workers. Across machines, leave out OPAL_WORKER_ONE_HOST. */
    opal_worker_options options = {.size = sizeof options, .flags = OPAL_WORKER_ONE_HOST, .id = id};
    opal_context *context;
    opal_worker *worker;
    check(opal_context_create(NULL, &context));
    check(opal_worker_create(context, &options, &worker));
    opal_envelope other = {.peer = swap_addresses(worker, channel)};

    char text[32];
    int length = snprintf(text, sizeof text, "hello from the %s", name);
    opal_peer_info link = {.size = sizeof link};
    check(opal_bsend(worker, other, text, (size_t)length + 1));
    check(opal_recv(worker, other, text, sizeof text, NULL));
    check(opal_worker_peer_info(worker, other.peer, &link));
    printf("the %s got \"%s\" over %s\n", name, text, link.transport);

    check(opal_worker_destroy(worker));
    opal_context_destroy(context);
}

int main(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        check(OPAL_FAIL_ERRNO("cannot make the channel"));
    pid_t child = fork();
    if (child < 0)
        check(OPAL_FAIL_ERRNO("cannot fork"));

    int id = child == 0;
    close(ends[1 - id]);
    talk(id, id ? "child" : "parent", ends[id]);

    int outcome = 0;
    if (child > 0 && waitpid(child, &outcome, 0) < 0)
        check(OPAL_FAIL_ERRNO("cannot wait for the child"));
    return outcome == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
