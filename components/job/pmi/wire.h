/* The text of the PMI-1 protocol, which Flux's RFC 13 specifies. Nothing here does I/O.
 *
 * A message is one line of NAME=VALUE fields with blanks between them, of which the first is `cmd`.
 */
#ifndef OPAL_COMPONENTS_JOB_PMI_WIRE_H
#define OPAL_COMPONENTS_JOB_PMI_WIRE_H

#include "opal/util/text.h"

/* The value of a line's first field of that name. */
bool opal__pmi_field(opal__span line, const char *name, opal__span *value);

/* The same as a decimal number. */
bool opal__pmi_number(opal__span line, const char *name, int *number);

/* Where a rank runs, by the value of the key PMI_process_mapping. That is "(vector,BLOCK,...)", and
 * a block "(FIRST,NODES,EACH)" deals EACH ranks to each of NODES nodes from FIRST on. The blocks
 * repeat until all ranks are dealt. False if the value is anything else. */
bool opal__pmi_place(opal__span mapping, int rank, int size, int *local_rank, int *local_size);

/* A value may hold neither blanks nor `=`, and a server may take no line of 1,024 bytes. So bytes
 * travel as pieces, under a key each: hex digits, and then `+` if more follow or `.` if not. */
enum { OPAL_PMI_PIECE_MOST = 448, OPAL_PMI_VALUE_SIZE = 2 * OPAL_PMI_PIECE_MOST + 2 };

/* Takes the next piece, of at most `most` bytes, off `*rest`. */
void opal__pmi_encode(opal__span *rest, size_t most, char value[OPAL_PMI_VALUE_SIZE]);

typedef struct opal__pmi_piece {
    char bytes[OPAL_PMI_PIECE_MOST];
    size_t length; /* not 0 if more follow */
    bool more;
} opal__pmi_piece;

bool opal__pmi_decode(opal__span value, opal__pmi_piece *piece);

#endif
