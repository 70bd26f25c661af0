#include "components/transport/sm/choice.h"

/* A way is tried several times in a row, since the first finds the caches as the other left them.
 */
enum { TRIAL = 3, FIRST_RETRIAL = 64, RETRIAL_EVERY = 1024 };

/* The pipeline reaches its speed only once it has gone round the pool. Short messages would take
 * too many trials for that. */
enum { LAP_MESSAGES_MOST = 8 };

static size_t class_of(size_t length) {
    size_t index = 0;
    for (length /= SM_SPLIT_LEAST; length > 1 && index < SM_SIZE_CLASSES - 1; length /= 2)
        index++;
    return index;
}

static uint32_t messages_in_lap(size_t index, size_t pool_size) {
    size_t messages = pool_size / SM_SPLIT_LEAST >> index;
    return messages > LAP_MESSAGES_MOST ? LAP_MESSAGES_MOST : messages > 0 ? (uint32_t)messages : 1;
}

bool opal__sm_choice_splits(sm_choice *choice, size_t length, size_t pool_size) {
    size_t index = class_of(length);
    const struct sm_size_class *class = &choice->classes[index];
    uint32_t lap = messages_in_lap(index, pool_size);
    /* Two splits, a lap of the pipeline and one more, and two splits that meet no new buffers. */
    if (class->timed < lap + 5)
        return class->timed < 2 || class->timed > lap + 2;
    bool splits = class->cost[true] < class->cost[false];
    uint32_t trial = splits ? lap + TRIAL - 1 : TRIAL;
    uint32_t gap = FIRST_RETRIAL; /* it grows, as the costs become surer */
    while (gap < RETRIAL_EVERY && class->timed >= 4 * gap)
        gap *= 4;
    bool retrial = class->timed >= gap &&
                   (gap < RETRIAL_EVERY ? class->timed - gap : class->timed % gap) < trial;
    return splits != retrial;
}

/* Noise only ever adds time, so a cost falls at once and rises slowly. */
void opal__sm_choice_learn(sm_choice *choice, size_t length, bool split, int64_t nanoseconds) {
    struct sm_size_class *class = &choice->classes[class_of(length)];
    float seen = (float)nanoseconds / (float)length, *cost = &class->cost[split];
    class->timed++;
    if (*cost == 0 || seen < *cost)
        *cost = seen;
    else
        *cost += ((seen < 2 * *cost ? seen : 2 * *cost) - *cost) / 16;
}
