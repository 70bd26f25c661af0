#include "tools/common/reporter.h"

#include "opal/util/text.h"

const char *reporter_sentence(reporter *self, const char *format, ...) {
    char text[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(text, format);
    if (*text >= 'a' && *text <= 'z')
        *text = (char)(*text - 'a' + 'A');
    return opal__arena_printf(&self->graph->arena, "%s.", text);
}

finding *reporter_add(reporter *self, const char *kind, const wait_node **workers, size_t count,
                      const char *text) {
    finding *found = opal__arena_alloc(&self->graph->arena, sizeof *found);
    const wait_node **copy = opal__arena_alloc(&self->graph->arena, count * sizeof *copy);
    if (!found || !copy)
        return memset(&self->spare, 0, sizeof self->spare);
    *found = (finding){.kind = kind, .text = text, .workers = copy, .worker_count = count};
    memcpy(copy, workers, count * sizeof *copy);
    *self->tail = found;
    self->tail = &found->next;
    return found;
}

phrase reporter_list(const reporter *self, const wait_node **nodes, size_t count) {
    return phrase_workers(self->job, nodes, count);
}

/* ---- Grouping many waits into one sentence ---- */

/* How the peers of a group of items are related. */
typedef enum pattern { SAME_PEER, SAME_OFFSET, ANY_PEERS } pattern;

static int peer_of(const item *it) {
    return it->edge ? it->edge->to->id : it->message->envelope.peer;
}

static int offset_of(const item *it) {
    int offset = peer_of(it) - it->node->id, ranks = it->node->job->ranks;
    return offset < 0 && ranks > 0 ? offset + ranks : offset;
}

bool reporter_same_subject(const wait_job *job, const opal_pending *a, const opal_pending *b) {
    return a == b || ((a->operation == b->operation ||
                       (job->mpi && phrase_is_collective(job, a) && phrase_is_tagged(b))) &&
                      a->envelope.tag == b->envelope.tag &&
                      a->envelope.channel == b->envelope.channel && a->members == b->members);
}

static bool goes_with(const item *a, const item *b, pattern how) {
    const wait_job *job = a->node->job;
    if (job != b->node->job || !reporter_same_subject(job, a->message, b->message) ||
        (a->edge && !reporter_same_subject(job, a->edge->request, b->edge->request)))
        return false;
    if (how == SAME_PEER)
        return a->edge ? a->edge->to == b->edge->to : peer_of(a) == peer_of(b);
    if (peer_of(a) == OPAL_ANY_PEER || peer_of(b) == OPAL_ANY_PEER)
        return false;
    return how == ANY_PEERS || (job->numbered && offset_of(a) == offset_of(b));
}

static phrase name_peers(const reporter *self, const item *first, pattern how) {
    phrase peer = first->edge ? phrase_worker(self->job, first->edge->to)
                              : phrase_peer(self->job, peer_of(first));
    int offset = offset_of(first);
    if (how == SAME_PEER)
        return peer;
    if (how == SAME_OFFSET && offset == 0)
        return phrase_of("itself");
    if (how == SAME_OFFSET && self->job->ranks > 0 &&
        (offset == 1 || offset == self->job->ranks - 1))
        return phrase_of("the %s rank", offset == 1 ? "next" : "previous");
    return phrase_of("a peer (%s, in the case of %s)", peer.text,
                     phrase_worker(self->job, first->node).text);
}

fold reporter_fold(reporter *self, size_t *count, bool alone) {
    fold taken = {.first = self->items[0]};
    size_t sizes[ANY_PEERS + 1] = {0}, kept = 0;
    pattern best = SAME_PEER;
    for (pattern how = SAME_PEER; how <= ANY_PEERS && !alone; how++) {
        for (size_t i = 0; i < *count; i++)
            sizes[how] += goes_with(&taken.first, &self->items[i], how);
        /* ANY_PEERS is the least informative, so it must cover more than twice as many items. */
        if (sizes[how] > (how == ANY_PEERS ? 2 : 1) * sizes[best])
            best = how;
    }
    for (size_t i = 0; i < *count; i++) {
        if (i == 0 || (!alone && goes_with(&taken.first, &self->items[i], best)))
            self->some[taken.count++] = self->items[i].node;
        else
            self->items[kept++] = self->items[i];
    }
    *count = kept;
    taken.workers = reporter_list(self, self->some, taken.count);
    taken.peer = name_peers(self, &taken.first, best);
    return taken;
}

phrase reporter_list_items(reporter *self, size_t count) {
    for (size_t i = 0; i < count; i++)
        self->some[i] = self->items[i].node;
    return reporter_list(self, self->some, count);
}

void reporter_detail(reporter *self, finding *found, size_t count, bool spell_out) {
    while (count > 0 && found->detail_count < SPELT_OUT_MOST) {
        fold some = reporter_fold(self, &count, spell_out);
        found->details[found->detail_count++] = reporter_sentence(
            self, "%s %s %s", some.workers.text, each_waits(some.count),
            phrase_request(some.first.node->job, some.first.edge->request, some.peer.text).text);
    }
    if (count > 0)
        found->details[found->detail_count++] =
            reporter_sentence(self, "And so on for %s", reporter_list_items(self, count).text);
}
