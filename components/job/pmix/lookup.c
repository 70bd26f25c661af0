/* Fetches a rank's address without blocking.
 *
 * Under Slurm and Open MPI 4, the fence has already brought the address to this machine. Open MPI 5
 * asks the rank's machine, ignores PMIX_TIMEOUT, and never answers once all ranks there have
 * exited. */
#include "components/job/pmix/membership.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"

#include <stdatomic.h>

/* The most that one gap between lookups counts towards the timeout, because the whole job may have
 * been suspended. */
#define GAP_MOST OPAL_MILLISECONDS(1000)

/* Reference-counted by the map and the callback, because the launcher may answer after the lookup
 * is abandoned. */
typedef struct fetch {
    opal__map_node node;
    atomic_int holders;
    int64_t asked_at, waited;
    pmix_proc_t peer; /* libpmix reads these two until it answers */
    pmix_key_t key;

    /* libpmix's thread writes the result and then sets `answered` with release order, which pairs
     * with the acquire in opal__pmix_look_up(). */
    atomic_bool answered;
    pmix_status_t code;
    void *bytes;
    size_t length;
} fetch;

pmix_status_t opal__pmix_get(const pmix_proc_t *owner, const char *key, const char *how,
                             pmix_data_type_t type, pmix_value_t **value) {
    pmix_info_t flag = opal__pmix_flag(how);
    *value = NULL;
    pmix_status_t code = PMIx_Get(owner, key, &flag, 1, value);
    return code == PMIX_SUCCESS && (*value)->type != type ? PMIX_ERR_TYPE_MISMATCH : code;
}

void opal__pmix_release(pmix_value_t *value) {
    if (value)
        PMIX_VALUE_RELEASE(value);
}

static void drop(opal__map_node *node) {
    fetch *asked = OPAL_CONTAINER(node, fetch, node);
    if (atomic_fetch_sub(&asked->holders, 1) == 1) {
        free(asked->bytes);
        free(asked);
    }
}

/* Copies the answer. libpmix keeps ownership of `value`. */
static void note_answer(fetch *asked, pmix_status_t code, const pmix_value_t *value) {
    if (code == PMIX_SUCCESS && (!value || value->type != PMIX_BYTE_OBJECT))
        code = PMIX_ERR_TYPE_MISMATCH;
    if (code == PMIX_SUCCESS && !(asked->bytes = malloc(value->data.bo.size)))
        code = PMIX_ERR_NOMEM;
    if (code == PMIX_SUCCESS)
        memcpy(asked->bytes, value->data.bo.bytes, asked->length = value->data.bo.size);
    asked->code = code;
    atomic_store_explicit(&asked->answered, true, memory_order_release);
}

static void take_answer(pmix_status_t code, pmix_value_t *value, void *arg) {
    fetch *asked = arg;
    note_answer(asked, code, value);
    drop(&asked->node);
}

static fetch *begin_fetch(membership *joined, int rank) {
    fetch *asked = malloc(sizeof *asked);
    if (!asked)
        return NULL;
    *asked = (fetch){.holders = 2, .asked_at = opal__now(), .peer = joined->self};
    asked->peer.rank = (pmix_rank_t)rank;
    memcpy(asked->key, joined->key, sizeof asked->key);
    opal__map_add(&joined->fetches, &asked->node, (uint64_t)rank);

    /* With PMIX_OPTIONAL, libpmix does not ask the launcher. */
    pmix_value_t *value;
    pmix_status_t code =
        opal__pmix_get(&asked->peer, asked->key, PMIX_OPTIONAL, PMIX_BYTE_OBJECT, &value);
    if (code == PMIX_SUCCESS || (code = PMIx_Get_nb(&asked->peer, asked->key, NULL, 0, take_answer,
                                                    asked)) != PMIX_SUCCESS) {
        asked->holders = 1; /* the callback will not run */
        note_answer(asked, code, value);
    }
    opal__pmix_release(value);
    return asked;
}

static bool is_overdue(fetch *asked, int64_t timeout) {
    int64_t now = opal__now(), gap = now - asked->asked_at;
    asked->asked_at = now;
    asked->waited += gap < GAP_MOST ? gap : GAP_MOST;
    return asked->waited >= timeout;
}

opal_status opal__pmix_look_up(membership *joined, int rank, int64_t timeout, const void **address,
                               size_t *length) {
    opal__map_node *node = opal__map_find(&joined->fetches, (uint64_t)rank);
    fetch *asked = node ? OPAL_CONTAINER(node, fetch, node) : begin_fetch(joined, rank);
    if (!asked)
        return OPAL_FAIL_MEMORY();
    bool answered = atomic_load_explicit(&asked->answered, memory_order_acquire);
    if (!answered && !is_overdue(asked, timeout))
        return OPAL_PENDING;

    opal_status status = OPAL_OK;
    if (!answered) {
        status = OPAL_FAIL(OPAL_ERR_PEER_GONE,
                           "the launcher has not given it within %g s, as happens once all ranks "
                           "of a machine have exited; see job_pmix_lookup_timeout",
                           (double)timeout / 1e9);
    } else if (asked->code != PMIX_SUCCESS) {
        status = FAIL_PMIX(OPAL_ERR_PEER_GONE, asked->code,
                           "the launcher has no address for rank %d", rank);
    } else {
        free(joined->address);
        *address = joined->address = asked->bytes;
        *length = asked->length;
        asked->bytes = NULL;
    }
    opal__map_remove(&joined->fetches, &asked->node);
    drop(&asked->node);
    return status;
}

void opal__pmix_forget_lookups(membership *joined) {
    opal__map_clear(&joined->fetches, drop);
    free(joined->address);
}
