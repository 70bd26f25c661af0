/* The cycles among the deadlocked workers. */
#include "tools/common/reporter.h"

/*
 * Ranks the workers that a hub could step to, so that the reported cycle is the most informative.
 * The best waits for a specific peer outside a collective call, since those inside one have done
 * their part.
 */
static int interest_of(const wait_node *node) {
    if (is_wildcard(node->edges))
        return 0;
    return phrase_is_collective(node->job, node->edges->request) ? 1 : 2;
}

static const wait_edge *choose_step(const wait_node *node) {
    const wait_edge *step = NULL;
    for (const wait_edge *edge = node->edges; edge < node->edges + node->edge_count; edge++) {
        if (edge->to->deadlock < node->deadlock)
            continue;
        if (node->activity != ACTIVITY_HUB)
            return edge;
        if (!step || interest_of(edge->to) > interest_of(step->to))
            step = edge;
    }
    return step;
}

static void enlist(reporter *self, const wait_node *node, const wait_node *end) {
    const wait_node **first = &self->deadlocked[end->job - self->graph->jobs];
    note_of(self, node)->end = end;
    note_of(self, node)->next = *first;
    *first = node;
}

/*
 * Follows one edge, its "step", from each deadlocked node. Every such walk ends in a new cycle or
 * joins an earlier walk. Each job's list receives its cycles, each in reverse order, and the nodes
 * that lead to them.
 */
void reporter_find_cycles(reporter *self) {
    for (size_t i = 0; i < self->graph->count; i++) {
        const wait_node *start = self->graph->nodes[i], *at = start;
        if (!start->deadlock)
            continue;
        for (note *here; !(here = note_of(self, at))->walk; at = here->step->to) {
            here->walk = i + 1;
            here->step = choose_step(at);
        }
        const wait_node *end = note_of(self, at)->end ? note_of(self, at)->end : at;
        for (; !note_of(self, at)->end; at = note_of(self, at)->step->to) {
            note_of(self, at)->on_cycle = true;
            enlist(self, at, end);
        }
        for (at = start; !note_of(self, at)->end; at = note_of(self, at)->step->to)
            enlist(self, at, end);
    }
}

static void reverse_items(reporter *self, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        item swapped = self->items[i];
        self->items[i] = self->items[count - 1 - i];
        self->items[count - 1 - i] = swapped;
    }
}

void reporter_deadlock(reporter *self, deadlock level) {
    size_t count = 0, behind = 0, cycles = 0;
    const wait_node *first = self->deadlocked[self->job - self->graph->jobs];
    bool named = false; /* some cycle has a wait for a specific peer */
    for (const wait_node *node = first; node; node = note_of(self, node)->next) {
        const note *noted = note_of(self, node);
        named |= noted->end->deadlock == level && noted->step->request && !is_wildcard(noted->step);
    }
    for (const wait_node *node = first; node; node = note_of(self, node)->next) {
        const note *noted = note_of(self, node);
        cycles += noted->end == node && node->deadlock == level;
        if (noted->end->deadlock != level || !node->worker)
            continue;
        if (noted->on_cycle || !named)
            self->items[count++] = (item){node, noted->step, NULL};
        else
            self->others[behind++] = node;
    }
    if (count == 0)
        return;
    reverse_items(self, count);
    phrase how = cycles > 1 ? phrase_of("for each other in %zu cycles", cycles)
                            : phrase_of("for each other%s", named ? " in a cycle" : "");
    if (count == 1)
        how =
            phrase_of(is_wildcard(self->items->edge) ? "for ranks that cannot send" : "for itself");
    bool certain = level == DEADLOCK_CERTAIN;
    const char *text =
        reporter_sentence(self, "%s: %s %s %s", certain ? "Deadlock" : "Probable deadlock",
                          reporter_list_items(self, count).text, waits(count), how.text);
    finding *found =
        reporter_add(self, certain ? "deadlock" : "probable-deadlock", self->some, count, text);
    reporter_detail(self, found, count, count <= SPELT_OUT_MOST && named);
    if (behind > 0)
        found->details[found->detail_count++] =
            reporter_sentence(self, "%s %s for %s, directly or through others",
                              reporter_list(self, self->others, behind).text, waits(behind),
                              count > 1 ? "them" : "it");
}
