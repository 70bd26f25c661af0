/* How the pipeline's copies differ between processors. */
#include "components/transport/sm/pool.h"

#include "opal/util/fast.h"

/* `rep movsb` would not have fetched them, and is only delayed by this. */
void opal__sm_copy_prepare(const void *to, size_t length) {
    if (opal__copy_best_way() == OPAL__COPY_MOVSB)
        return;
    for (size_t at = 0; at < length; at += OPAL_CACHE_LINE)
        opal__prefetch_to_write((const char *)to + at);
}

/* `rep movsb` loses a sixth when its target lies just a little further into its page than the
 * source, as a large block from malloc() does to the start of a page. */
size_t opal__sm_copy_stagger(void) {
    return opal__copy_best_way() == OPAL__COPY_MOVSB ? 14 * (size_t)OPAL_CACHE_LINE : 0;
}

/* Stores past the cache save a fifth on AMD's, and cost a quarter on Intel's Cascade Lake. */
void opal__sm_copy_huge(void *to, const void *from, size_t length) {
    opal__copy_way way = opal__copy_best_way();
#ifdef __x86_64__
    way = __builtin_cpu_is("amd") ? OPAL__COPY_PAST_CACHE : way;
#endif
    opal__copy_by(way, to, from, length);
}
