/* Which way of moving a large message is faster here. That depends on the processor and on the
 * size, so a worker times its own receives, and now and then tries the losers again. */
#ifndef OPAL_SM_CHOICE_H
#define OPAL_SM_CHOICE_H

#include <stddef.h>
#include <stdint.h>

enum {
    SM_SPLIT_LEAST = 32 * 1024,
    SM_UNCACHED_LEAST = 8 << 20, /* sent both ways at once, the four buffers fill a large cache */
    SM_SIZE_CLASSES = 12
};

/* fetch.c describes them. */
typedef enum sm_way { SM_BY_PIPELINE, SM_BY_SPLIT, SM_BY_PULL } sm_way;

typedef struct sm_choice {
    struct sm_size_class {
        uint32_t timed;
        float cost[SM_BY_PULL + 1]; /* nanoseconds a byte; 0 until known */
    } classes[SM_SIZE_CLASSES];
} sm_choice;

/* Of the ways up to `last`, the one for the next message of at least SM_SPLIT_LEAST bytes. */
sm_way opal__sm_choice_way(const sm_choice *choice, sm_way last, size_t length, size_t pool_size);

void opal__sm_choice_learn(sm_choice *choice, sm_way way, size_t length, int64_t nanoseconds);

#endif
