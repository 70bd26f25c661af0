#include "mca/base/config_file.h"

#include "opal/util/list.h"
#include "opal/util/os.h"

#include <unistd.h>

/* Takes one line, which ends in LF, CRLF or CR. */
static opal__span take_line(opal__span *text) {
    opal__span line = {text->at, 0};
    while (line.length < text->length && line.at[line.length] != '\n' &&
           line.at[line.length] != '\r')
        line.length++;
    *text = opal__span_after(*text, line.length);
    opal__span_skip(text, "\r");
    opal__span_skip(text, "\n");
    return line;
}

static opal_status check_text(opal__span text) {
    if (memchr(text.at, '\0', text.length))
        return OPAL_FAIL(
            OPAL_ERR_DAMAGED,
            "it holds NUL bytes, so it is binary or in a wide encoding; save it as UTF-8");
    for (size_t number = 1; text.length; number++)
        if (take_line(&text).length > OPAL_CONFIG_LINE_MAX)
            return OPAL_FAIL(OPAL_ERR_DAMAGED, "line %zu is longer than the limit of %d MiB",
                             number, OPAL_CONFIG_LINE_MAX >> 20);
    return OPAL_OK;
}

opal_status opal__config_load(opal__arena *arena, const char *path, opal__span *text) {
    int fd;
    uint64_t size;
    opal_status status = opal__os_open_file(path, &fd, &size);
    if (status)
        return status;
    char *bytes = NULL;
    if (size > OPAL_CONFIG_FILE_MAX)
        status = OPAL_FAIL(OPAL_ERR_DAMAGED, "it is larger than the limit of %d MiB",
                           OPAL_CONFIG_FILE_MAX >> 20);
    else if (!(bytes = opal__arena_alloc(arena, (size_t)size + 1)))
        status = OPAL_FAIL_MEMORY();
    else if (!opal__os_read_at(fd, bytes, (size_t)size, 0))
        status = OPAL_FAIL(OPAL_ERR_SYSTEM, "it could not be read to its end");
    close(fd);
    if (status)
        return status;

    *text = (opal__span){bytes, (size_t)size};
    if (size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0) &&
        (status = opal__os_from_utf16(arena, &text->at, &text->length)))
        return status;
    return check_text(*text);
}

/* Returns the offset of the first `part` in `text`, or the length of `text` if there is none. */
static size_t find(opal__span text, const char *part) {
    size_t length = strlen(part);
    for (size_t i = 0; i + length <= text.length; i++)
        if (memcmp(text.at + i, part, length) == 0)
            return i;
    return text.length;
}

typedef enum quoting { PLAIN, QUOTED, UNCLOSED } quoting;

/* Takes a quoted text from the start of `*rest`. Word processors' curly quotes count too. */
static quoting take_quoted(opal__span *rest, opal__span *inside) {
    static const char *const pairs[][2] = {{"\"", "\""},
                                           {"'", "'"},
                                           {"\xe2\x80\x9c", "\xe2\x80\x9d"},
                                           {"\xe2\x80\x98", "\xe2\x80\x99"}};
    for (size_t i = 0; i < OPAL_COUNT(pairs); i++) {
        opal__span after = *rest;
        if (!opal__span_skip(&after, pairs[i][0]))
            continue;
        *inside = (opal__span){after.at, find(after, pairs[i][1])};
        if (inside->length == after.length)
            return UNCLOSED;
        *rest = opal__span_after(after, inside->length + strlen(pairs[i][1]));
        return QUOTED;
    }
    return PLAIN;
}

/* Strips a trailing comment, which starts at a `#` that follows whitespace outside quotes. A quote
 * opens only at the start of a word or after `=`, so the apostrophe in "it's" does not open one. */
static opal__span drop_comment(opal__span line) {
    opal__span rest = line, inside;
    bool after_blank = false, may_quote = true, quotes_pair_up = true;
    while (rest.length && !(after_blank && *rest.at == '#')) {
        quoting found = may_quote && quotes_pair_up ? take_quoted(&rest, &inside) : PLAIN;
        quotes_pair_up &= found != UNCLOSED; /* searching again would take quadratic time */
        size_t blank = found == QUOTED ? 0 : opal__span_blank(rest);
        after_blank = blank != 0;
        may_quote = found != QUOTED && (blank || *rest.at == '=');
        if (found != QUOTED)
            rest = opal__span_after(rest, blank ? blank : 1);
    }
    return opal__span_trim((opal__span){line.at, line.length - rest.length});
}

/* Takes the next word from a line of options, without its quotes. Returns false if a quote is not
 * closed. */
static bool take_word(opal__span *rest, opal__span *word) {
    opal__span inside;
    const char *start = rest->at;
    quoting found = take_quoted(rest, word);
    if (found != QUOTED || (rest->length && !opal__span_blank(*rest))) {
        while (found != UNCLOSED && rest->length && !opal__span_blank(*rest)) {
            bool equals = *rest->at == '=';
            *rest = opal__span_after(*rest, 1);
            found = equals ? take_quoted(rest, &inside) : PLAIN;
        }
        *word = (opal__span){start, (size_t)(rest->at - start)};
    }
    *rest = opal__span_trim(*rest);
    return found != UNCLOSED;
}

static const char open_quote[] = "a quote is not closed";

/* Parses `--mca NAME VALUE` and `-x VAR` options, and passes them to `reader` unless it is NULL.
 * Returns the syntax error, or NULL. */
static const char *parse_options(const opal__config_reader *reader, size_t line, opal__span rest) {
    while (rest.length) {
        opal__span option, operands[2];
        if (!take_word(&rest, &option))
            return open_quote;
        int kind = opal__list_index("-x,-mca,--mca", option);
        if (kind < 0)
            return "only --mca NAME VALUE and -x VARIABLE may stand on a line of options";
        for (int i = 0; i < (kind ? 2 : 1); i++) {
            bool absent = rest.length == 0;
            if (!take_word(&rest, &operands[i]))
                return open_quote;
            if (absent || opal__list_index("-x,-mca,--mca", operands[i]) >= 0)
                return kind ? "--mca needs a name and a value" : "-x needs a variable";
        }
        if (reader && kind)
            reader->setting(reader->arg, line, operands[0], operands[1]);
        else if (reader)
            reader->variable(reader->arg, line, operands[0]);
    }
    return NULL;
}

static const char *parse_assignment(const opal__config_reader *reader, size_t line,
                                    opal__span rest) {
    opal__span exported = rest;
    if (opal__span_skip(&exported, "export") && opal__span_blank(exported))
        rest = opal__span_trim(exported);
    size_t equals = find(rest, "=");
    if (equals == rest.length)
        return "it has no '='; write NAME = VALUE";
    opal__span name = opal__span_trim((opal__span){rest.at, equals});
    if (name.length == 0)
        return "it has no name before the '='";
    for (size_t i = 0; i < name.length; i++)
        if (opal__span_blank(opal__span_after(name, i)))
            return "the name before the '=' has a blank in it";

    opal__span value = rest = opal__span_trim(opal__span_after(rest, equals + 1));
    quoting found = take_quoted(&rest, &value);
    if (found == UNCLOSED)
        return open_quote;
    if (found == QUOTED && rest.length)
        return "there is text after the closing quote";
    reader->setting(reader->arg, line, name, value);
    return NULL;
}

static void parse_line(const opal__config_reader *reader, size_t number, opal__span line) {
    opal__span start = line;
    if (!line.length || *line.at == '#' || *line.at == ';' || opal__span_skip(&start, "//"))
        return;
    line = drop_comment(line);
    /* A line of options is parsed twice, first only to check it, so that a bad line sets
     * nothing. */
    const char *why = *line.at == '-' ? parse_options(NULL, number, line)
                                      : parse_assignment(reader, number, line);
    if (why)
        reader->unreadable(reader->arg, number, why);
    else if (*line.at == '-')
        parse_options(reader, number, line);
}

void opal__config_parse(const opal__config_reader *reader, opal__span text) {
    size_t comment = 0; /* the line on which an open block comment began */
    for (size_t number = 1; text.length; number++) {
        opal__span line = take_line(&text);
        opal__span_skip(&line, "\xef\xbb\xbf"); /* a BOM, on any line of concatenated files */
        for (;;) {
            line = opal__span_trim(line);
            if (!comment && !opal__span_skip(&line, "/*"))
                break;
            comment = comment ? comment : number;
            line = opal__span_after(line, find(line, "*/"));
            if (!opal__span_skip(&line, "*/"))
                break;
            comment = 0;
        }
        parse_line(reader, number, line);
    }
    if (comment)
        reader->unreadable(reader->arg, comment,
                           "this /* is never closed, so the rest of the file is a comment");
}
