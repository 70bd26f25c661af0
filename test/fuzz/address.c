/* Fuzzes a worker's address, in bytes or as text, as the host gives it and as a lookup does. The
 * worker has no transport but self, so nothing that an input names is ever contacted. */
#include <opal.h>

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct input {
    const uint8_t *data;
    size_t size;
} input;

static void require(bool truth) {
    if (!truth)
        abort();
}

static opal_status look_up(void *arg, int peer, const void **address, size_t *length) {
    (void)peer;
    *address = ((input *)arg)->data;
    *length = ((input *)arg)->size;
    return OPAL_OK;
}

/* Explaining why a peer cannot be reached reads all of its address. */
static void use_peer(opal_worker *worker, int peer) {
    opal_peer_info info = {.size = sizeof info};
    opal_status status = opal_send(worker, (opal_envelope){.peer = peer}, "", 1);
    require(status == OPAL_ERR_UNREACHABLE || status == OPAL_ERR_PEER_GONE);
    require(*opal_last_error() && !strchr(opal_last_error(), '\n'));
    require(opal_worker_peer_info(worker, peer, &info) == OPAL_OK && info.state == OPAL_PEER_GONE);
    require(memchr(info.detail, '\0', sizeof info.detail) &&
            memchr(info.passed_over, '\0', sizeof info.passed_over));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static opal_context *context;
    if (!context)
        require(!opal_context_create(NULL, &context) &&
                !opal_param_set(context, "transport", "self"));
    input given = {data, size};
    opal_worker_options options = {
        .size = sizeof options, .peers = 2, .lookup = look_up, .lookup_arg = &given};
    opal_worker *worker;
    require(opal_worker_create(context, &options, &worker) == OPAL_OK);
    use_peer(worker, 1);

    int peer = -1, again = -1;
    if (opal_worker_add_peer(worker, data, size, &peer) == OPAL_OK) {
        require(opal_worker_add_peer(worker, data, size, &again) == OPAL_OK && again == peer);
        require(peer > 0 && peer <= OPAL_PEER_MAX);
        require(*data != 'O' || data[2] != 'W' ||
                opal_worker_add_peer(worker, data, size - 1, NULL) == OPAL_ERR_DAMAGED);
        use_peer(worker, peer);
    }
    char *text = strndup((const char *)data, size);
    if (opal_worker_connect(worker, text, &peer) == OPAL_OK)
        use_peer(worker, peer);
    free(text);
    require(opal_worker_destroy(worker) == OPAL_OK);
    return 0;
}
