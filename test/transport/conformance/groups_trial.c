#include "test/transport/conformance/groups.h"

#include <string.h>

opal_group *job_group(void) {
    opal_group *group;
    REQUIRE_OK(opal_worker_group(me.worker, &group));
    return group;
}

/* An element is the map x -> scale * x + shift, and a sum. Scales are made odd, so that no operand
 * is ever forgotten. */
enum { SCALE, SHIFT, SUM, ELEMENT };

static void compose(void *arg, void *left, const void *right, size_t count) {
    REQUIRE(arg == &me && count > 0, "the reduction got a wrong argument, or no elements");
    unsigned char *a = left;
    const unsigned char *b = right;
    for (; count > 0; count--, a += ELEMENT, b += ELEMENT) {
        a[SHIFT] = (unsigned char)(a[SHIFT] * (b[SCALE] | 1) + b[SHIFT]);
        a[SCALE] = (unsigned char)((a[SCALE] | 1) * (b[SCALE] | 1));
        a[SUM] += b[SUM];
    }
}

static int root_of(const trial *self) {
    return (int)(self->key % (uint64_t)self->size);
}

static trial *create(opal_group *group, collective kind, size_t length, uint64_t key) {
    trial *self = malloc(sizeof *self);
    REQUIRE(self, "out of memory");
    *self = (trial){.kind = kind,
                    .rank = opal_group_rank(group),
                    .size = opal_group_size(group),
                    .length = kind == ALLREDUCE ? length - length % ELEMENT : length,
                    .key = key};
    self->own = parcel_create(self->length);
    self->result = parcel_create(self->length * (kind == ALLGATHER ? self->size : 1));
    pattern_fill(self->own->data, self->length, key + self->rank);
    return self;
}

static opal_status call(trial *self, opal_group *group, opal_request *request) {
    unsigned char *own = self->own->data, *result = self->result->data;
    size_t length = self->length;
    if (self->kind == BROADCAST ? self->rank == root_of(self) : (self->key + self->rank) % 3 == 0)
        own = memcpy(result + (self->kind == ALLGATHER ? self->rank * length : 0), own, length);
    opal_reduction reduction = {.function = compose, .element_size = ELEMENT, .arg = &me};
    switch (self->kind) {
    case BROADCAST:
        return opal_group_broadcast(group, root_of(self), result, length, request);
    case ALLGATHER:
        return opal_group_allgather(group, own, result, length, request);
    case ALLREDUCE:
        return opal_group_allreduce(group, own, result, length / ELEMENT, reduction, request);
    default:
        return opal_group_barrier(group, request);
    }
}

static void check_reduced(const trial *self) {
    unsigned char *expected = self->own->data, *operand = malloc(self->length);
    REQUIRE(operand, "out of memory");
    pattern_fill(expected, self->length, self->key);
    for (int other = 1; other < self->size; other++) {
        pattern_fill(operand, self->length, self->key + other);
        compose(&me, expected, operand, self->length / ELEMENT);
    }
    REQUIRE(memcmp(self->result->data, expected, self->length) == 0,
            "an allreduce of %zu bytes among %d is wrong", self->length, self->size);
    free(operand);
}

static void check_result(const trial *self) {
    const unsigned char *result = self->result->data;
    if (self->kind == BROADCAST)
        pattern_check(result, self->length, self->key + root_of(self));
    for (int other = 0; self->kind == ALLGATHER && other < self->size; other++)
        pattern_check(result + other * self->length, self->length, self->key + other);
    if (self->kind == ALLREDUCE && self->length)
        check_reduced(self);
}

/* The parcels' own requests are unused, and ending them checks their guards. */
static opal_status conclude(trial *self, opal_status status) {
    pattern_check(self->own->data, self->length, self->key + self->rank);
    if (status == OPAL_OK)
        check_result(self);
    self->own->request = self->result->request = (opal_request){0};
    parcel_end(self->own, OPAL_OK);
    parcel_end(self->result, OPAL_OK);
    free(self);
    return status;
}

trial *trial_start(opal_group *group, collective kind, size_t length, uint64_t key) {
    trial *self = create(group, kind, length, key);
    REQUIRE_OK(call(self, group, &self->request));
    return self;
}

opal_status trial_end(trial *started) {
    return conclude(started, opal_request_wait(&started->request, OPAL_FOREVER));
}

opal_status trial_run(opal_group *group, collective kind, size_t length, uint64_t key) {
    trial *self = create(group, kind, length, key);
    return conclude(self, call(self, group, NULL));
}

void check_group_works(opal_group *group, uint64_t key) {
    for (collective kind = 0; kind < COLLECTIVES; kind++) {
        REQUIRE_OK(trial_run(group, kind, SMALL, key + kind));
        REQUIRE_OK(trial_run(group, kind, kind == ALLGATHER ? 9001 : 40001, key + kind + 1));
    }
}
