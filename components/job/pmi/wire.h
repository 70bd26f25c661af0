/* The text of the PMI-1 protocol, which Flux's RFC 13 specifies. Nothing here does I/O.
 *
 * A message is one line of NAME=VALUE fields with blanks between them, of which the first is `cmd`.
 */
#ifndef OPAL_COMPONENTS_JOB_PMI_WIRE_H
#define OPAL_COMPONENTS_JOB_PMI_WIRE_H

#include "opal/util/text.h"

/* The value of a line's first field of that name. */
bool opal__pmi_field(opal__span line, const char *name, opal__span *value);

/* Like opal__pmi_field(), but parses the value as a decimal number. */
bool opal__pmi_number(opal__span line, const char *name, int *number);

/* Computes a rank's local rank and size from PMI_process_mapping, whose form is
 * "(vector,BLOCK,...)". A block "(FIRST,NODES,EACH)" assigns EACH ranks to each of NODES nodes,
 * starting at node FIRST. The blocks repeat until all ranks are assigned. Returns false if the
 * value has any other form. */
bool opal__pmi_place(opal__span mapping, int rank, int size, int *local_rank, int *local_size);

/* A value may not contain spaces or `=`, and a server may reject a line of 1,024 bytes. So data is
 * split into pieces, each under its own key: hex digits, followed by `+` if more pieces follow or
 * `.` if not. */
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
