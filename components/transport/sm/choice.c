#include "components/transport/sm/choice.h"

#include <stdbool.h>

/* The ways are tried in turn, each on several messages, since the first finds the caches as another
 * left them. Trials start after the messages that are likely to meet untouched pages. */
enum { ON_NEW_BUFFERS = 2, FIRST_TRIAL = 2, RETRIAL = 3, FIRST_RETRIAL = 64, RETRIAL_EVERY = 1024 };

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

/* The messages since the last retrial began. The gaps grow, as the costs become surer. */
static uint32_t since_retrial(uint32_t timed) {
    uint32_t gap = FIRST_RETRIAL;
    while (gap < RETRIAL_EVERY && timed >= 4 * gap)
        gap *= 4;
    return gap < RETRIAL_EVERY ? timed - gap : timed % gap;
}

/* A pull leaves the sender's whole buffer in our cache, which slows its next writes there. No
 * timing of ours sees that, so a pull must win by an eighth while a cache can keep the buffer. */
static sm_way cheapest(const float *cost, sm_way last, size_t length) {
    sm_way best = cost[SM_BY_SPLIT] < cost[SM_BY_PIPELINE] ? SM_BY_SPLIT : SM_BY_PIPELINE;
    float to_beat = length < SM_UNCACHED_LEAST ? cost[best] * 7 / 8 : cost[best];
    return last == SM_BY_PULL && cost[SM_BY_PULL] < to_beat ? SM_BY_PULL : best;
}

sm_way opal__sm_choice_way(const sm_choice *choice, sm_way last, size_t length, size_t pool_size) {
    size_t index = class_of(length);
    const struct sm_size_class *class = &choice->classes[index];
    if (class->timed < ON_NEW_BUFFERS)
        return SM_BY_SPLIT;
    bool first = class->timed < FIRST_RETRIAL;
    uint32_t each = first ? FIRST_TRIAL : RETRIAL;
    uint32_t step = first ? class->timed - ON_NEW_BUFFERS : since_retrial(class->timed);
    if (step < each * last)
        return SM_BY_SPLIT + step / each;
    /* The pipeline comes last, so that it is still warm if it wins. */
    uint32_t end = each * last + messages_in_lap(index, pool_size) + each - 1;
    return step < end ? SM_BY_PIPELINE : cheapest(class->cost, last, length);
}

/* Noise only ever adds time, so a cost falls at once and rises slowly. */
void opal__sm_choice_learn(sm_choice *choice, sm_way way, size_t length, int64_t nanoseconds) {
    struct sm_size_class *class = &choice->classes[class_of(length)];
    float seen = (float)nanoseconds / (float)length, *cost = &class->cost[way];
    class->timed++;
    if (*cost == 0 || seen < *cost)
        *cost = seen;
    else
        *cost += ((seen < 2 * *cost ? seen : 2 * *cost) - *cost) / 16;
}
