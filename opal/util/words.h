/* Lists of words with blanks between them, as a driver gives its extensions. */
#ifndef OPAL_UTIL_WORDS_H
#define OPAL_UTIL_WORDS_H

#include "opal/util/text.h"

/* `list` may be NULL. */
static inline bool opal__has_word(const char *list, const char *word) {
    opal__span rest = opal__span_of(list ? list : ""), item, wanted = opal__span_of(word);
    while (opal__span_next(&rest, ' ', &item))
        if (item.length == wanted.length && memcmp(item.at, word, item.length) == 0)
            return true;
    return false;
}

#endif
