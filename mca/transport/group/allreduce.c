/* Allreduce: recursive doubling, or for long data a reduce-scatter and an allgather. */
#include "mca/transport/group/reduction.h"
#include "mca/transport/group/tree.h"

#include <stdlib.h>

/* Bytes. A long array is reduced a segment at a time, which bounds the scratch memory. */
enum { SHORT_MOST = 16 << 10, SEGMENT_MOST = 1 << 20 };

static size_t bytes_of(const opal__call *call, size_t elements) {
    return elements * call->reduction.element_size;
}

static void reserve_scratch(opal__call *call, size_t elements) {
    opal_piece *scratch = &call->group->scratch;
    size_t length = bytes_of(call, elements);
    if (scratch->length >= length)
        return;
    free(scratch->data);
    scratch->data = malloc(length);
    scratch->length = scratch->data ? length : 0;
    if (!scratch->data)
        opal__call_refuse(call, OPAL__FAULT_MEMORY, "out of memory");
}

/* The partial result for the caller's side of a team. It is `own` until there is something to
 * combine, so `own` is never copied. */
static const char *partial_of(const opal__call *call, opal__team team) {
    return opal__team_side(team, team.seat).count == 1 ? call->own : call->result;
}

/* Returns where to receive the other side's elements, starting with the one at byte `offset`. The
 * result buffer is used while it holds nothing yet, unless the host's function needs it for the
 * lower operand. Otherwise the scratch buffer is used. */
static char *inbox_of(const opal__call *call, opal__team team, size_t offset) {
    bool in_result =
        partial_of(call, team) != call->result && (!call->reduction.function || team.seat % 2);
    return in_result ? call->result + offset : call->group->scratch.data;
}

static void combine(const opal__call *call, opal__team team, opal__range elements) {
    if (team.size == 1 || elements.count == 0)
        return;
    size_t offset = bytes_of(call, elements.first);
    const char *ours = partial_of(call, team) + offset;
    char *theirs = inbox_of(call, team, offset), *result = call->result + offset;
    if (team.seat % 2)
        opal__reduce_after(&call->reduction, result, theirs, ours, elements.count);
    else
        opal__reduce_before(&call->reduction, result, ours, theirs, elements.count);
}

/* ---- Short ---- */

static void prepare_short(opal__call *call) {
    if (call->size > 1)
        reserve_scratch(call, call->count);
    else if (call->own != call->result)
        memcpy(call->result, call->own, bytes_of(call, call->count));
}

static bool start_short(const opal__call *call, size_t round) {
    if (round == opal__tree_levels(call))
        return false;
    opal__team team = opal__team_at(call, round);
    size_t length = bytes_of(call, call->count);
    opal__team_exchange(call, team, (opal_piece){(void *)partial_of(call, team), length},
                        (opal_piece){inbox_of(call, team, 0), length});
    return true;
}

static void finish_short(const opal__call *call, size_t round) {
    combine(call, opal__team_at(call, round), (opal__range){0, call->count});
}

/* ---- Long ---- */

/* One round of a long allreduce. Each segment is halved through all the levels, and then doubled
 * back. */
typedef struct step {
    opal__range segment; /* empty after the last segment */
    opal__team team;
    bool halves;
} step;

static size_t segment_count(const opal__call *call) {
    size_t most = SEGMENT_MOST / call->reduction.element_size;
    return most > call->count ? call->count : most > 1 ? most - most % 2 : 1;
}

static step step_of(const opal__call *call, size_t round) {
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a group of one takes the short algorithm */
    size_t levels = opal__tree_levels(call), within = round % (2 * levels);
    size_t most = segment_count(call), first = round / (2 * levels) * most;
    size_t left = first < call->count ? call->count - first : 0;
    return (step){.segment = {first, left < most ? left : most},
                  .team = opal__team_at(call, within < levels ? within : 2 * levels - 1 - within),
                  .halves = within < levels};
}

static void prepare_long(opal__call *call) {
    reserve_scratch(call, (segment_count(call) + 1) / 2);
}

static bool start_long(const opal__call *call, size_t round) {
    step now = step_of(call, round);
    if (now.segment.count == 0)
        return false;
    size_t offset = bytes_of(call, now.segment.first);
    size_t kept = now.halves ? opal__team_share(now.team, now.segment.count).first : 0;
    const char *source = (now.halves ? partial_of(call, now.team) : call->result) + offset;
    char *target = now.halves ? inbox_of(call, now.team, offset + bytes_of(call, kept))
                              : call->result + offset; /* the place of element `kept` */

    opal__trade trades[2];
    for (int i = opal__team_trades(now.team, now.segment.count, trades); i-- > 0;) {
        opal__range out = now.halves ? trades[i].given : trades[i].taken;
        opal__range in = now.halves ? trades[i].taken : trades[i].given;
        if (out.count)
            opal__round_send(call, trades[i].rank, source + bytes_of(call, out.first),
                             bytes_of(call, out.count));
        if (in.count)
            opal__round_receive(call, trades[i].rank, target + bytes_of(call, in.first - kept),
                                bytes_of(call, in.count));
    }
    return true;
}

static void finish_long(const opal__call *call, size_t round) {
    step now = step_of(call, round);
    opal__range share = opal__team_share(now.team, now.segment.count);
    if (now.halves)
        combine(call, now.team, (opal__range){now.segment.first + share.first, share.count});
}

/* ---- The call ---- */

static const opal__algorithm short_allreduce = {
    .prepare = prepare_short, .start = start_short, .finish = finish_short};
static const opal__algorithm long_allreduce = {
    .follows_barrier = true, .prepare = prepare_long, .start = start_long, .finish = finish_long};

/* Returns what is wrong with the arguments, or NULL. */
static const char *plan(opal__call *call) {
    const char *fault = opal__reduction_check(&call->reduction);
    size_t length;
    if (fault)
        return fault;
    if (__builtin_mul_overflow(call->count, call->reduction.element_size, &length) ||
        length > PTRDIFF_MAX)
        return "the array is more than memory holds";
    if (length && (!call->own || !call->result))
        return "a buffer is NULL";
    uintptr_t own = (uintptr_t)call->own, result = (uintptr_t)call->result;
    if (own != result && (own - result < length || result - own < length))
        return "`own` and `result` overlap, and are not the same";

    call->signature = opal__sign(opal__sign(call->signature, call->count),
                                 opal__reduction_code(&call->reduction));
    if (length)
        call->algorithm =
            length > SHORT_MOST && call->size > 1 ? &long_allreduce : &short_allreduce;
    return NULL;
}

opal_status opal_group_allreduce(opal_group *group, const void *own, void *result, size_t count,
                                 opal_reduction reduction, opal_request *request) {
    if (!group)
        return opal__call_lacks_group(request);
    opal__call call;
    opal__call_init(&call, group, OPAL__ALLREDUCE);
    call.own = own;
    call.result = result;
    call.count = count;
    call.reduction = reduction;
    const char *fault = plan(&call);
    if (fault)
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT, fault);
    return opal__call_enter(&call, request);
}
