#include "test/tools/made_up.h"

#include <stdio.h>
#include <stdlib.h>

made_up *made_up_job(const char *name, int size) {
    static made_up *workers;
    free(workers);
    workers = calloc(size, sizeof *workers);
    ck_assert_ptr_nonnull(workers);
    for (int i = 0; i < size; i++)
        workers[i] = (made_up){.name = name,
                               .contact = CONTACT_ANSWERED,
                               .snapshot = {.id = i,
                                            .ranks = size,
                                            .flags = OPAL_WORKER_ONE_HOST,
                                            .instance = i + 1,
                                            .idle = LONG_AGO}};
    return workers;
}

static opal_pending *add(opal_pending *list, size_t *count, opal_operation operation, int peer,
                         int tag) {
    if (*count == MADE_UP_MOST)
        abort();
    list[*count] = (opal_pending){.envelope = {peer, tag}, .operation = operation, .age = LONG_AGO};
    return &list[(*count)++];
}

opal_pending *made_up_post(made_up *worker, opal_operation operation, int peer, int tag) {
    return add(worker->requests, &worker->snapshot.request_count, operation, peer, tag);
}

opal_pending *made_up_wait(made_up *worker, opal_operation operation, int peer, int tag) {
    opal_pending *request = made_up_post(worker, operation, peer, tag);
    request->awaited = true;
    worker->snapshot.waiting = 1;
    return request;
}

opal_pending *made_up_message(made_up *worker, opal_operation operation, int peer, int tag) {
    return add(worker->unmatched, &worker->snapshot.unmatched_count, operation, peer, tag);
}

void made_up_link(made_up *worker, int peer, uint64_t instance, const char *transport) {
    opal_peer_summary *added = &worker->peers[worker->snapshot.peer_count++];
    *added = (opal_peer_summary){.peer = peer, .state = OPAL_PEER_LINKED, .instance = instance};
    snprintf(added->transport, sizeof added->transport, "%s", transport);
}

char *made_up_reply(const made_up *worker, size_t *length) {
    static char bytes[sizeof(opal__top_reply) + sizeof(made_up)];
    const opal_snapshot *snapshot = &worker->snapshot;
    opal__top_reply head = {.version = OPAL_TOP_VERSION,
                            .requests = snapshot->request_count,
                            .unmatched = snapshot->unmatched_count,
                            .peers = snapshot->peer_count,
                            .snapshot = *snapshot};
    head.snapshot.request_count += worker->unlisted;
    char *end = mempcpy(bytes, &head, sizeof head);
    end = mempcpy(end, worker->requests, head.requests * sizeof(opal_pending));
    end = mempcpy(end, worker->unmatched, head.unmatched * sizeof(opal_pending));
    end = mempcpy(end, worker->peers, head.peers * sizeof(opal_peer_summary));
    *length = end - bytes;
    return bytes;
}

const diagnosis *made_up_diagnosis(const made_up *workers, int count) {
    static survey all;
    static diagnosis made;
    diagnosis_release(&made);
    survey_release(&all);
    all = (survey){.workers = calloc(count, sizeof(surveyed)), .count = count};
    ck_assert_ptr_nonnull(all.workers);
    for (int i = 0; i < count; i++) {
        surveyed *worker = &all.workers[i];
        *worker = (surveyed){.process = workers[i].same_process ? worker[-1].process : 100 + i,
                             .id = workers[i].snapshot.id,
                             .instance = workers[i].snapshot.instance,
                             .contact = workers[i].contact,
                             .fd = -1};
        snprintf(worker->name, sizeof worker->name, "%s", workers[i].name);
        size_t length;
        const char *reply = made_up_reply(&workers[i], &length);
        if (worker->contact == CONTACT_ANSWERED &&
            (survey_take_reply(worker, reply, length) || worker->contact != CONTACT_ANSWERED))
            ck_abort_msg("the reply of worker %d is refused", i);
        worker->traffic.time = OPAL_MILLISECONDS(100); /* after the survey's start */
    }
    ASSERT_OK(diagnosis_make(&all, &made));
    return &made;
}
