#include "components/transport/sm/choice.h"

/* A way is tried several times in a row, since the first finds the caches as the other left them.
 */
enum { TRIAL = 3, FIRST_RETRIAL = 64, RETRIAL_EVERY = 1024 };

static struct sm_size_class *class_of(sm_choice *choice, size_t length) {
    size_t index = 0;
    for (length /= SM_SPLIT_LEAST; length > 1 && index < SM_SIZE_CLASSES - 1; length /= 2)
        index++;
    return &choice->classes[index];
}

bool opal__sm_choice_splits(sm_choice *choice, size_t length) {
    const struct sm_size_class *class = class_of(choice, length);
    if (class->timed < 6) /* two each, and the split's again, since its first met new buffers */
        return class->timed / 2 != 1;
    uint32_t gap = FIRST_RETRIAL; /* it grows, as the costs become surer */
    while (gap < RETRIAL_EVERY && class->timed >= 4 * gap)
        gap *= 4;
    bool retrial = class->timed >= gap &&
                   (gap < RETRIAL_EVERY ? class->timed - gap : class->timed % gap) < TRIAL;
    return (class->cost[true] < class->cost[false]) != retrial;
}

/* Noise only ever adds time, so a cost falls at once and rises slowly. */
void opal__sm_choice_learn(sm_choice *choice, size_t length, bool split, int64_t nanoseconds) {
    struct sm_size_class *class = class_of(choice, length);
    float seen = (float)nanoseconds / (float)length, *cost = &class->cost[split];
    class->timed++;
    if (*cost == 0 || seen < *cost)
        *cost = seen;
    else
        *cost += ((seen < 2 * *cost ? seen : 2 * *cost) - *cost) / 16;
}
