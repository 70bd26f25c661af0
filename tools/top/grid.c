#include "tools/top/grid.h"

#include <assert.h>
#include <string.h>

/* No column is dropped to give the last one more than LAST_WIDTH. */
enum { GAP = 2, LAST_WIDTH = 36 };

static void fill_row(const grid *table, size_t row, phrase *cells) {
    for (size_t i = 0; i < table->column_count; i++)
        *cells[i].text = '\0';
    table->fill(table->arg, row, cells);
}

/* A column's width becomes 0 if it is dropped. */
static void drop_columns(const grid *table, int *widths, int room) {
    for (size_t last = table->column_count - 1;;) {
        int needed = widths[last] < LAST_WIDTH ? widths[last] : LAST_WIDTH, most = 0;
        size_t sparest = 0;
        for (size_t i = 0; i < last; i++) {
            needed += widths[i] ? widths[i] + GAP : 0;
            if (widths[i] && table->columns[i].spare > most)
                most = table->columns[sparest = i].spare;
        }
        if (needed <= room || most == 0)
            return;
        widths[sparest] = 0;
    }
}

static void print_row(const grid *table, const int *widths, const phrase *cells, int indent,
                      FILE *out) {
    int blanks = indent; /* printed only if text follows */
    for (size_t i = 0; i < table->column_count; i++) {
        int length = (int)strlen(cells[i].text), padding = widths[i] - length;
        if (widths[i] == 0)
            continue;
        blanks += table->columns[i].right ? padding : 0;
        if (length > 0) {
            fprintf(out, "%*s%s", blanks, "", cells[i].text);
            blanks = 0;
        }
        blanks += (table->columns[i].right ? 0 : padding) + GAP;
    }
    fputc('\n', out);
}

void grid_print(const grid *table, int indent, int width, FILE *out) {
    assert(table->column_count <= GRID_COLUMNS_MOST);
    if (table->row_count == 0)
        return;
    phrase titles[GRID_COLUMNS_MOST], cells[GRID_COLUMNS_MOST];
    int widths[GRID_COLUMNS_MOST] = {0};
    for (size_t i = 0; i < table->column_count; i++) {
        titles[i] = phrase_of("%s", table->columns[i].title);
        widths[i] = (int)strlen(titles[i].text);
    }
    for (size_t row = 0; row < table->row_count; row++) {
        fill_row(table, row, cells);
        for (size_t i = 0; i < table->column_count; i++)
            if ((int)strlen(cells[i].text) > widths[i])
                widths[i] = (int)strlen(cells[i].text);
    }
    if (width > 0)
        drop_columns(table, widths, width - indent);
    print_row(table, widths, titles, indent, out);
    for (size_t row = 0; row < table->row_count; row++) {
        fill_row(table, row, cells);
        print_row(table, widths, cells, indent, out);
    }
}

void grid_print_sentence(const char *text, int indent, int width, FILE *out) {
    for (int margin = indent; *text; margin = indent + 2 * GAP) {
        int length = (int)strlen(text), cut = width - margin;
        if (cut > 0 && length > cut) {
            while (cut > 0 && text[cut] != ' ')
                cut--;
            length = cut > 0 ? cut : width - margin;
        }
        fprintf(out, "%*s%.*s\n", margin, "", length, text);
        text += length + (text[length] == ' ');
    }
}
