/* Which way of moving a large message is faster here. That depends on the processor and on the
 * size, so a worker times its own receives, and now and then tries the loser again. */
#ifndef OPAL_SM_CHOICE_H
#define OPAL_SM_CHOICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SM_SPLIT_LEAST = 32 * 1024, SM_SIZE_CLASSES = 12 };

typedef struct sm_choice {
    struct sm_size_class {
        uint32_t timed;
        float cost[2]; /* nanoseconds a byte, of the pipeline and of the split; 0 until known */
    } classes[SM_SIZE_CLASSES];
} sm_choice;

/* Whether to split a message of at least SM_SPLIT_LEAST bytes. */
bool opal__sm_choice_splits(sm_choice *choice, size_t length, size_t pool_size);

void opal__sm_choice_learn(sm_choice *choice, size_t length, bool split, int64_t nanoseconds);

#endif
