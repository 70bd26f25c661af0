#include "components/job/pmi/wire.h"

#include <limits.h>
#include <stdint.h>

static const char digits[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
                                '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};

bool opal__pmi_field(opal__span line, const char *name, opal__span *value) {
    while (opal__span_next(&line, ' ', value))
        if (opal__span_skip(value, name) && opal__span_skip(value, "="))
            return true;
    return false;
}

/* Takes a number from 0 to INT_MAX off the text. */
static bool take_number(opal__span *text, int *number) {
    int64_t value = 0;
    size_t length = 0;
    for (; length < text->length && text->at[length] >= '0' && text->at[length] <= '9'; length++)
        if ((value = 10 * value + (text->at[length] - '0')) > INT_MAX)
            return false;
    *text = opal__span_after(*text, length);
    *number = (int)value;
    return length > 0;
}

bool opal__pmi_number(opal__span line, const char *name, int *number) {
    opal__span value;
    if (!opal__pmi_field(line, name, &value))
        return false;
    bool negative = opal__span_skip(&value, "-");
    if (!take_number(&value, number))
        return false;
    *number = negative ? -*number : *number;
    return value.length == 0;
}

/* ---- The mapping ---- */

typedef struct block {
    int first, nodes, each;
} block;

static bool take_block(opal__span *text, block *taken) {
    opal__span rest = *text;
    if (!opal__span_skip(&rest, ",(") || !take_number(&rest, &taken->first) ||
        !opal__span_skip(&rest, ",") || !take_number(&rest, &taken->nodes) ||
        !opal__span_skip(&rest, ",") || !take_number(&rest, &taken->each) ||
        !opal__span_skip(&rest, ")"))
        return false;
    *text = rest;
    return true;
}

/* How many of the first `count` ranks in one pass through the blocks are assigned to `node`. */
static int64_t dealt_to(opal__span blocks, int64_t node, int64_t count) {
    int64_t dealt = 0;
    for (block next; count > 0 && take_block(&blocks, &next);
         count -= (int64_t)next.nodes * next.each) {
        if (node < next.first || node - next.first >= next.nodes)
            continue;
        int64_t left = count - (node - next.first) * next.each;
        dealt += left < 0 ? 0 : left < next.each ? left : next.each;
    }
    return dealt;
}

static int64_t node_of(opal__span blocks, int64_t rank) {
    for (block next; take_block(&blocks, &next); rank -= (int64_t)next.nodes * next.each)
        if (rank < (int64_t)next.nodes * next.each)
            return next.first + rank / next.each;
    return -1;
}

bool opal__pmi_place(opal__span mapping, int rank, int size, int *local_rank, int *local_size) {
    if (!opal__span_skip(&mapping, "(vector"))
        return false;
    opal__span blocks = mapping;
    int64_t pass = 0; /* the ranks assigned in one pass */
    for (block next; take_block(&mapping, &next);)
        if ((pass += (int64_t)next.nodes * next.each) > size)
            pass = size;
    if (pass == 0 || !opal__span_is(mapping, opal__span_of(")")))
        return false;
    int64_t node = node_of(blocks, rank % pass), whole = dealt_to(blocks, node, pass);
    *local_rank = (int)(rank / pass * whole + dealt_to(blocks, node, rank % pass));
    *local_size = (int)(size / pass * whole + dealt_to(blocks, node, size % pass));
    return true;
}

/* ---- Pieces ---- */

void opal__pmi_encode(opal__span *rest, size_t most, char value[OPAL_PMI_VALUE_SIZE]) {
    size_t length = rest->length < most ? rest->length : most;
    for (size_t i = 0; i < length; i++) {
        *value++ = digits[(unsigned char)rest->at[i] >> 4];
        *value++ = digits[rest->at[i] & 15];
    }
    *rest = opal__span_after(*rest, length);
    *value++ = rest->length ? '+' : '.';
    *value = '\0';
}

bool opal__pmi_decode(opal__span value, opal__pmi_piece *piece) {
    piece->length = value.length / 2;
    if (value.length % 2 == 0 || piece->length > OPAL_PMI_PIECE_MOST)
        return false;
    for (size_t i = 0; i < piece->length; i++) {
        const char *high = memchr(digits, value.at[2 * i], sizeof digits);
        const char *low = memchr(digits, value.at[2 * i + 1], sizeof digits);
        if (!high || !low)
            return false;
        piece->bytes[i] = (char)((high - digits) << 4 | (low - digits));
    }
    char end = value.at[value.length - 1];
    piece->more = end == '+';
    return piece->more ? piece->length > 0 : end == '.';
}
