/* The message pattern of collectives: recursive doubling and halving, for any group size.
 *
 * The ranks are split into a lower and an upper "side", each side is split again, and so on. If the
 * number is odd, the lower side gets one more. A "team" is a range of ranks that is split in this
 * way. A call goes through the teams that contain the caller, from the smallest to the whole group,
 * and in each team the two sides exchange messages. A side is a contiguous range of ranks, so
 * operands stay in rank order.
 *
 * A team's members are arranged in a "row" that alternates between the sides, with each side in the
 * order of its own row. A "seat" is a position in the row, and members exchange messages only with
 * adjacent seats. In a team of five, with the sides 0 2 1 and 3 4:
 *
 *     seat   0  1  2  3  4
 *     rank   0  3  2  4  1 */
#ifndef OPAL_MCA_TRANSPORT_GROUP_TREE_H
#define OPAL_MCA_TRANSPORT_GROUP_TREE_H

#include "mca/transport/group/call.h"

/* A range of ranks, bytes or elements. */
typedef struct opal__range {
    size_t first, count;
} opal__range;

static inline bool opal__range_has(opal__range range, int number) {
    return (size_t)number - range.first < range.count;
}

/* Aligned to fill two words, for the same reason as opal_envelope. */
typedef struct opal__team {
    alignas(8) int first;
    int size; /* at level 0 it may be 1 */
    int seat; /* the caller's seat, which is odd on the upper side */
} opal__team;

/* The binary logarithm of the size, rounded up. */
static inline size_t opal__tree_levels(const opal__call *call) {
    return call->size > 1 ? (size_t)(32 - __builtin_clz((unsigned)call->size - 1)) : 0;
}

/* The caller's team at a level. The last level is the whole group. */
opal__team opal__team_at(const opal__call *call, size_t level);

/* The ranks of the side to which a seat belongs. */
static inline opal__range opal__team_side(opal__team team, int seat) {
    size_t first = (size_t)team.first, lower = ((size_t)team.size + 1) / 2;
    return seat % 2 ? (opal__range){first + lower, (size_t)team.size - lower}
                    : (opal__range){first, lower};
}

/* The rank whose message the caller receives in opal__team_exchange(). */
int opal__team_source(opal__team team);

/* A round of recursive doubling. All members of a side send the same bytes, and each receives the
 * other side's. */
void opal__team_exchange(const opal__call *call, opal__team team, opal_piece out, opal_piece in);

/* Recursive halving divides `count` items evenly along a row. This returns the caller's share in
 * the team's row. That share lies within the caller's share in its side's row, whose remainder
 * belongs to the adjacent seats. So over all levels a member sends exactly the items that are not
 * in its final share. */
opal__range opal__team_share(opal__team team, size_t count);

/* The items that the caller exchanges with one adjacent seat in a round of halving. Either range
 * may be empty. A round of doubling reverses this, by passing the same ranges the other way. */
typedef struct opal__trade {
    int rank;
    opal__range given, taken;
} opal__trade;

/* Fills in the caller's trades with the adjacent seats, and returns how many there are. */
int opal__team_trades(opal__team team, size_t count, opal__trade trades[2]);

#endif
