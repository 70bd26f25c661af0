#include "mca/transport/group/tree.h"

/* Narrows a team to its lower or upper side. */
static void descend(opal__team *team, int upper) {
    opal__range side = opal__team_side(*team, upper);
    team->first = (int)side.first;
    team->size = (int)side.count;
}

static int is_upper(opal__team team, int rank) {
    return opal__range_has(opal__team_side(team, 1), rank);
}

/* The bits of a seat, from the lowest, are the sides on the way down to its rank. */
opal__team opal__team_at(const opal__call *call, size_t level) {
    opal__team team = {.size = call->size};
    for (size_t above = opal__tree_levels(call) - 1; above > level; above--)
        descend(&team, is_upper(team, call->rank));
    opal__team part = team;
    for (int bit = 0; part.size > 1; bit++) {
        int upper = is_upper(part, call->rank);
        team.seat |= upper << bit;
        descend(&part, upper);
    }
    return team;
}

static int rank_at(opal__team team, int seat) {
    for (; team.size > 1; seat /= 2)
        descend(&team, seat % 2);
    return team.first;
}

/* Seats are paired. If their number is odd, the last has no partner and receives from the seat
 * before it. */
int opal__team_source(opal__team team) {
    return rank_at(team, (team.seat ^ 1) < team.size ? team.seat ^ 1 : team.seat - 1);
}

void opal__team_exchange(const opal__call *call, opal__team team, opal_piece out, opal_piece in) {
    if (team.size == 1)
        return;
    int source = opal__team_source(team);
    if ((team.seat ^ 1) < team.size)
        opal__round_send(call, source, out.data, out.length);
    if (team.size % 2 && team.seat == team.size - 2)
        opal__round_send(call, rank_at(team, team.seat + 1), out.data, out.length);
    opal__round_receive(call, source, in.data, in.length);
}

/* count * seat / seats, rounded down, without overflow. */
static size_t boundary(size_t count, size_t seat, size_t seats) {
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a side that has a seat is not empty */
    return count / seats * seat + (size_t)((uint64_t)(count % seats) * seat / seats);
}

static opal__range share(size_t count, int seat, size_t seats) {
    size_t first = boundary(count, (size_t)seat, seats);
    return (opal__range){first, boundary(count, (size_t)seat + 1, seats) - first};
}

opal__range opal__team_share(opal__team team, size_t count) {
    return share(count, team.seat, (size_t)team.size);
}

/* The items that seat `from` holds before a round of halving and seat `to` holds after it. */
static opal__range passed(opal__team team, size_t count, int from, int to) {
    opal__range a = share(count, from / 2, opal__team_side(team, from).count);
    opal__range b = share(count, to, (size_t)team.size);
    size_t first = a.first > b.first ? a.first : b.first;
    size_t end = a.first + a.count < b.first + b.count ? a.first + a.count : b.first + b.count;
    return (opal__range){first, end > first ? end - first : 0};
}

int opal__team_trades(opal__team team, size_t count, opal__trade trades[2]) {
    int made = 0;
    for (int seat = team.seat - 1; seat <= team.seat + 1; seat += 2)
        if (seat >= 0 && seat < team.size)
            trades[made++] = (opal__trade){.rank = rank_at(team, seat),
                                           .given = passed(team, count, team.seat, seat),
                                           .taken = passed(team, count, seat, team.seat)};
    return made;
}
