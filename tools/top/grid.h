/* Text for people: tables whose columns are as wide as their cells, and wrapped sentences. */
#ifndef OPAL_TOOLS_TOP_GRID_H
#define OPAL_TOOLS_TOP_GRID_H

#include "tools/common/phrases.h"

#include <stdio.h>

enum { GRID_COLUMNS_MOST = 24 };

typedef struct grid_column {
    const char *title;
    bool right; /* right-aligned */
    int spare;  /* on a narrow terminal the highest are dropped first; 0 is never dropped */
} grid_column;

typedef struct grid {
    const grid_column *columns;
    size_t column_count, row_count;
    /* Fills in a row's cells, which start empty. It is called twice for each. */
    void (*fill)(const void *arg, size_t row, phrase *cells);
    const void *arg;
} grid;

/* A `width` of 0 is no limit. */
void grid_print(const grid *table, int indent, int width, FILE *out);
void grid_print_sentence(const char *text, int indent, int width, FILE *out);

#endif
