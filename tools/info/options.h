/* opal_info's command line. */
#ifndef OPAL_TOOLS_INFO_OPTIONS_H
#define OPAL_TOOLS_INFO_OPTIONS_H

#include "opal/util/arena.h"
#include "tools/info/info.h"

typedef enum info_listing {
    INFO_SUMMARY,
    INFO_ALL,
    INFO_VERSION,
    INFO_PATH,
    INFO_ARCH,
    INFO_HOSTNAME,
    INFO_CONFIG,
    INFO_PARAM,
    INFO_SEARCH,
    INFO_CHANGED,
    INFO_WHY,
    INFO_TEMPLATE,
    INFO_MARKDOWN,
    INFO_CHECK,
    INFO_EXPLAIN,
    INFO_FAILED,
    INFO_SEGMENTS,
    INFO_DEVICES
} info_listing;

typedef struct info_request {
    info_listing listing;
    const char *words[2]; /* its arguments; NULL where they were left out */
} info_request;

typedef struct info_options {
    opal__arena arena; /* holds the lists */
    opal_context_options context;
    info_request *requests; /* in the order given; at least one */
    size_t request_count;
    const char **checked; /* the files of --check, and then NULL */
    unsigned listings;    /* bit i is set if listing i is requested */
    info_style style;
    int level; /* 0 if it was not given */
    bool clean, test, load, help;
} info_options;

/* Fills a zeroed struct. Whatever the status, the caller frees its arena. */
opal_status info_options_parse(int argc, char **argv, info_options *options);

void info_options_help(info_writer *out);

static inline bool info_options_request(const info_options *options, info_listing listing) {
    return options->listings >> listing & 1;
}

#endif
