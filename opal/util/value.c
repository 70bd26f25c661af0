#include "opal/util/value.h"

#include "opal/util/list.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct unit {
    const char *names;
    uint64_t worth; /* 0 ends a table */
} unit;

static const unit binary_units[] = {{"b", 1},
                                    {"k,kb,kib", 1 << 10},
                                    {"m,mb,mib", 1 << 20},
                                    {"g,gb,gib", 1 << 30},
                                    {"t,tb,tib", 1ULL << 40},
                                    {NULL, 0}};
/* Largest first; a value prints with the first name of the first unit that divides it. */
static const unit time_units[] = {{"d", 86400000000000},
                                  {"h", 3600000000000},
                                  {"min", 60000000000},
                                  {"s,sec", 1000000000},
                                  {"ms", 1000000},
                                  {"us,\xc2\xb5s,\xce\xbcs", 1000},
                                  {"ns", 1},
                                  {NULL, 0}};

static const char verbosity_names[] = "none,error,component,warn,info,trace,debug,max";
static const int verbosity_levels[] = {-1, 0, 10, 20, 40, 60, 80, 100};

/* A character's value as a digit; 99 if it is none. */
static unsigned digit(char c) {
    c = opal__lower(c);
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    return c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10) : 99;
}

static size_t count_digits(const char *text, unsigned base) {
    size_t count = 0;
    while (digit(text[count]) < base)
        count++;
    return count;
}

/* Returns the multiplier of the unit that `text` names, or 0. */
static uint64_t unit_worth(const unit *units, const char *text) {
    opal__span name = opal__span_trim(opal__span_of(text));
    while (units->worth && opal__list_index(units->names, name) < 0)
        units++;
    return units->worth;
}

/* Parses unsigned digits, an optional decimal fraction and a unit. A fraction of the smallest unit
 * is rejected; a fraction of a larger unit is rounded down. Integers and sizes may be hexadecimal
 * or octal, but durations may not. */
static bool parse_amount(const char *text, const unit *units, uint64_t *amount) {
    unsigned base = 10;
    if (units == binary_units && text[0] == '0' && opal__lower(text[1]) == 'x') {
        base = 16;
        text += 2;
    } else if (units == binary_units && text[0] == '0' && digit(text[1]) < 10) {
        base = 8;
    }

    size_t whole_digits = count_digits(text, base);
    uint64_t whole = 0;
    for (; digit(*text) < base; text++)
        if (__builtin_mul_overflow(whole, base, &whole) ||
            __builtin_add_overflow(whole, digit(*text), &whole))
            return false;
    size_t places = base == 10 && *text == '.' ? count_digits(text + 1, 10) : 0;
    if (whole_digits + places == 0)
        return false;

    const char *suffix = places ? text + 1 + places : text;
    bool plain = !*suffix && (units == binary_units || (whole == 0 && places == 0));
    uint64_t worth = plain ? 1 : unit_worth(units, suffix), part = 0;
    if (worth == 0 || (worth == 1 && places))
        return false;
    for (size_t i = places; i > 0; i--)
        part = (digit(text[i]) * worth + part) / 10;
    return !__builtin_mul_overflow(whole, worth, amount) &&
           !__builtin_add_overflow(*amount, part, amount);
}

static bool parse_int64(const char *text, int64_t *value) {
    bool negative = *text == '-';
    uint64_t amount;
    return parse_amount(text + (negative || *text == '+'), binary_units, &amount) &&
           !__builtin_mul_overflow(amount, negative ? -1 : 1, value);
}

static bool parse_int(const char *text, int *value) {
    int64_t wide;
    return parse_int64(text, &wide) && !__builtin_add_overflow(wide, 0, value);
}

/* strtod() expects the locale's decimal point, so it is given a form without one: 1.5 becomes
 * 15e-1. */
static bool parse_double(const char *text, double *value) {
    size_t sign = *text == '-' || *text == '+';
    size_t whole = count_digits(text + sign, 10);
    bool point = text[sign + whole] == '.';
    const char *fraction = text + sign + whole + point;
    size_t places = count_digits(fraction, 10);
    const char *rest = fraction + places;
    long exponent = 0;
    if (opal__lower(*rest) == 'e') {
        const char *digits = rest + 1 + (rest[1] == '-' || rest[1] == '+');
        size_t count = count_digits(digits, 10);
        if (count == 0 || count > 4)
            return false;
        exponent = strtol(rest + 1, NULL, 10);
        rest = digits + count;
    }
    char plain[400];
    if (*rest || whole + places == 0 || whole + places > sizeof plain - 16)
        return false;
    snprintf(plain, sizeof plain, "%.*s%.*se%ld", (int)(sign + whole), text, (int)places, fraction,
             exponent - (long)places);
    *value = strtod(plain, NULL);
    return isfinite(*value);
}

static bool parse_bool(const char *text, bool *value) {
    int number = 0;
    if (opal__list_index("true,t,yes,y,on,enabled", opal__span_of(text)) >= 0)
        number = 1;
    else if (opal__list_index("false,f,no,n,off,disabled", opal__span_of(text)) < 0 &&
             !parse_int(text, &number))
        return false;
    *value = number != 0;
    return true;
}

static bool parse_verbosity(const char *text, int *value) {
    int named = opal__list_index(verbosity_names, opal__span_of(text));
    if (named >= 0)
        *value = verbosity_levels[named];
    else if (!parse_int(text, value))
        return false;
    *value = *value < -1 ? -1 : *value > 100 ? 100 : *value;
    return true;
}

static bool parse_flags(const char *choices, const char *text, unsigned *value) {
    opal__span rest = opal__span_of(text), name;
    for (*value = 0; opal__span_next(&rest, ',', &name);) {
        int index = opal__list_index(choices, name);
        if (index < 0 || index >= 32)
            return false;
        *value |= 1U << index;
    }
    return true;
}

bool opal__selection_drops(const char *list) {
    opal__span rest = opal__span_of(list), first;
    return opal__span_next(&rest, ',', &first) && *first.at == '^';
}

bool opal__selection_next(opal__span *list, opal__span *name) {
    if (!opal__span_next(list, ',', name))
        return false;
    opal__span_skip(name, "^");
    *name = opal__span_trim(*name);
    return true;
}

bool opal__selection_names(const char *list, const char *component) {
    opal__span rest = opal__span_of(list), name;
    while (opal__selection_next(&rest, &name))
        if (opal__span_is(name, opal__span_of(component)))
            return true;
    return false;
}

bool opal__selection_excludes(const char *list, const char *component) {
    opal__span rest = opal__span_of(list), first;
    return opal__selection_next(&rest, &first) &&
           opal__selection_names(list, component) == opal__selection_drops(list);
}

static bool parse_selection(const char *text) {
    if (!opal__selection_drops(text))
        return !strchr(text, '^');
    opal__span rest = opal__span_of(text), name;
    while (opal__selection_next(&rest, &name))
        if (name.length == 0 || memchr(name.at, '^', name.length))
            return false;
    return true;
}

static bool parse_filter(const char *text, const char **value) {
    int word = opal__list_index("none,all", opal__span_of(text));
    bool all = word == 1;
    if (word < 0 && !parse_bool(text, &all)) {
        *value = text;
        return *text && parse_selection(text);
    }
    *value = all ? "true" : "false";
    return true;
}

bool opal__filter_passes(const char *filter, const char *framework, const char *component) {
    char full[128];
    snprintf(full, sizeof full, "%s/%s", framework, component);
    bool named = opal__selection_names(filter, framework) || opal__selection_names(filter, full);
    return strcmp(filter, "true") == 0 || named != opal__selection_drops(filter);
}

static bool parse_unbounded(const opal__domain *domain, const char *text, opal__value *value) {
    uint64_t amount = 0;
    *value = (opal__value){.duration = 0};
    switch (domain->type) {
    case OPAL__INT:
        return parse_int(text, &value->integer);
    case OPAL__INT64:
        return parse_int64(text, &value->duration);
    case OPAL__SIZE:
        return parse_amount(text + (*text == '+'), binary_units, &amount) &&
               !__builtin_add_overflow(amount, 0, &value->size);
    case OPAL__DURATION:
        return parse_amount(text + (*text == '+'), time_units, &amount) &&
               !__builtin_add_overflow(amount, 0, &value->duration);
    case OPAL__DOUBLE:
        return parse_double(text, &value->real);
    case OPAL__BOOL:
        return parse_bool(text, &value->boolean);
    case OPAL__VERBOSITY:
        return parse_verbosity(text, &value->integer);
    case OPAL__ENUM:
        value->integer = opal__list_index(domain->choices, opal__span_of(text));
        return value->integer >= 0;
    case OPAL__FLAGS:
        return parse_flags(domain->choices, text, &value->flags);
    case OPAL__FILTER:
        return parse_filter(text, &value->text);
    default:
        value->text = text;
        return domain->type != OPAL__SELECTION || parse_selection(text);
    }
}

static bool below(opal__type type, opal__value a, opal__value b) {
    switch (type) {
    case OPAL__INT:
        return a.integer < b.integer;
    case OPAL__SIZE:
        return a.size < b.size;
    case OPAL__INT64:
    case OPAL__DURATION:
        return a.duration < b.duration;
    default:
        return type == OPAL__DOUBLE && a.real < b.real;
    }
}

/* OPAL_AUTO, as a numeric type holds it. */
static opal__value automatic(opal__type type) {
    return type == OPAL__DOUBLE ? (opal__value){.real = -1} : (opal__value){.duration = -1};
}

bool opal__value_parse(const opal__domain *domain, const char *text, opal__value *value) {
    if (domain->automatic && opal__span_is(opal__span_of(text), opal__span_of("auto"))) {
        *value = automatic(domain->type);
        return true;
    }
    opal__value bound;
    return parse_unbounded(domain, text, value) &&
           (!*domain->least || (parse_unbounded(domain, domain->least, &bound) &&
                                !below(domain->type, *value, bound))) &&
           (!*domain->most ||
            (parse_unbounded(domain, domain->most, &bound) && !below(domain->type, bound, *value)));
}

/* Appends the names of a comma list whose places are in `mask`, or the one at `index`. */
static void append_names(char *text, size_t size, const char *names, unsigned mask, int index) {
    opal__span rest = opal__span_of(names), name;
    for (int i = 0; opal__span_next(&rest, ',', &name); i++)
        if (i == index || (i < 32 && mask >> i & 1))
            opal__append(text, size, "%s%.*s", *text ? "," : "", OPAL_SPAN(name));
}

static void format_duration(int64_t duration, char *text, size_t size) {
    const unit *largest = duration ? time_units : &time_units[3];
    while (largest->worth > 1 && (uint64_t)duration % largest->worth)
        largest++;
    opal__append(text, size, "%" PRIu64 "%.*s", (uint64_t)duration / largest->worth,
                 (int)strcspn(largest->names, ","), largest->names);
}

/* Prints the fewest digits, from 15 to 17, that parse back to the same value. The decimal point is
 * always `.`. */
static void format_double(double real, char *text, size_t size) {
    double back = NAN;
    for (int digits = 15; digits <= 17 && back != real; digits++) {
        char local[48];
        snprintf(local, sizeof local, "%.*g", digits, real);
        size_t whole = strspn(local, "-0123456789");
        size_t point = strcspn(local + whole, "0123456789e");
        snprintf(text, size, "%.*s%s%s", (int)whole, local, point ? "." : "",
                 local + whole + point);
        parse_double(text, &back);
    }
}

const char *opal__value_format(const opal__domain *domain, opal__value value, char *buffer,
                               size_t size) {
    opal__value word = automatic(domain->type);
    if (domain->automatic && !below(domain->type, value, word) && !below(domain->type, word, value))
        return "auto";
    *buffer = '\0';
    switch (domain->type) {
    case OPAL__VERBOSITY:
        for (int i = 0; i < (int)OPAL_COUNT(verbosity_levels); i++)
            if (verbosity_levels[i] == value.integer)
                append_names(buffer, size, verbosity_names, 0, i);
        if (*buffer)
            break;
        __attribute__((fallthrough));
    case OPAL__INT:
        opal__append(buffer, size, "%d", value.integer);
        break;
    case OPAL__INT64:
        opal__append(buffer, size, "%" PRId64, value.duration);
        break;
    case OPAL__SIZE:
        opal__append(buffer, size, "%zu", value.size);
        break;
    case OPAL__DURATION:
        format_duration(value.duration, buffer, size);
        break;
    case OPAL__DOUBLE:
        format_double(value.real, buffer, size);
        break;
    case OPAL__BOOL:
        return value.boolean ? "true" : "false";
    case OPAL__ENUM:
        append_names(buffer, size, domain->choices, 0, value.integer);
        break;
    case OPAL__FLAGS:
        append_names(buffer, size, domain->choices, value.flags, -1);
        break;
    default:
        return value.text;
    }
    return buffer;
}

void opal__domain_describe(const opal__domain *domain, char *text, size_t size) {
    static const char *const words[] = {
        [OPAL__INT] = "a 32-bit integer (such as 40, 2k, 0x28 or octal 050)",
        [OPAL__INT64] = "a 64-bit integer (such as 40, 2k or 8t)",
        [OPAL__SIZE] = "a size in bytes (such as 4096, 64k or 1.5 MiB)",
        [OPAL__DURATION] = "a time with its unit (such as 20us, 5ms, 2s or 10min)",
        [OPAL__DOUBLE] = "a number (such as 0.5 or 1e-3)",
        [OPAL__BOOL] = "true, yes, on or enabled, their opposites, or an integer",
        [OPAL__VERBOSITY] = "none, error, component, warn, info, trace, debug, max, or a number",
        [OPAL__ENUM] = "one of ",
        [OPAL__FLAGS] = "a comma list of any of ",
        [OPAL__STRING] = "any text",
        [OPAL__STRINGS] = "a comma list of texts",
        [OPAL__FILTER] = "true, false, all, none, or a list such as shmem,transport/ucx or ^device",
        [OPAL__PATH] = "a path",
        [OPAL__FILES] = "a comma list of files",
        [OPAL__DIRS] = "a list of directories, as in PATH",
        [OPAL__SELECTION] = "components to keep (a,b) or, after a leading ^, to drop (^a,b)",
    };
    snprintf(text, size, "%s%s", words[domain->type], domain->choices);
    if (*domain->least && *domain->most)
        opal__append(text, size, " from %s to %s", domain->least, domain->most);
    else if (*domain->least || *domain->most)
        opal__append(text, size, " of at %s %s%s", *domain->least ? "least" : "most", domain->least,
                     domain->most);
    if (domain->automatic)
        opal__append(text, size, ", or auto");
}
