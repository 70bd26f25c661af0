/* The counters of each context. All its workers report the same set, and the latest is shown. */
#include "tools/top/top.h"

#include "opal/util/list.h"
#include "opal/util/text.h"
#include "tools/top/grid.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Gathering ---- */

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int by_key(const void *left, const void *right) {
    const top_context *a = left, *b = right;
    return a->process != b->process ? COMPARE(a->process, b->process) : COMPARE(a->id, b->id);
}

static top_context key_of(const surveyed *worker) {
    return (top_context){.process = worker->process, .id = worker->reply->context};
}

static int by_context(const void *left, const void *right) {
    const surveyed *a = *(const surveyed *const *)left, *b = *(const surveyed *const *)right;
    top_context keys[] = {key_of(a), key_of(b)};
    int order = by_key(&keys[0], &keys[1]);
    return order ? order : COMPARE(a->id, b->id);
}

/* A counter's index changes only when a component starts, so the search begins at `index`. */
static double rate_of(const top_context *now, size_t index, const top_context *before) {
    const top_counter *counter = &now->counters[index];
    if (!before || now->time <= before->time || strcmp(counter->kind, "level") == 0)
        return TOP_NO_RATE;
    for (size_t i = 0; i < before->count; i++) {
        const top_counter *earlier = &before->counters[(index + i) % before->count];
        if (strcmp(earlier->name, counter->name) == 0)
            return ((double)counter->value - (double)earlier->value) * 1e9 /
                   (double)(now->time - before->time);
    }
    return TOP_NO_RATE;
}

static opal_status take_counters(top_context *context, const top_contexts *earlier) {
    const surveyed *latest = context->workers[0];
    for (size_t i = 1; i < context->worker_count; i++)
        if (context->workers[i]->traffic.time > latest->traffic.time)
            latest = context->workers[i];
    if (!(context->counters = calloc(latest->reply->counters + 1, sizeof *context->counters)))
        return OPAL_FAIL_MEMORY();
    context->time = latest->traffic.time;
    context->count = latest->reply->counters;
    context->whole_count = latest->reply->counter_count;
    const top_context *before =
        earlier->count ? bsearch(context, earlier->list, earlier->count, sizeof *context, by_key)
                       : NULL;
    for (size_t i = 0; i < context->count; i++) {
        const opal__top_counter *given = &survey_counters(latest)[i];
        top_counter *counter = &context->counters[i];
        survey_escape(counter->name, given->name, sizeof given->name);
        survey_escape(counter->kind, given->kind, sizeof given->kind);
        counter->value = given->value;
        counter->rate = rate_of(context, i, before);
    }
    return OPAL_OK;
}

static void group_workers(top_contexts *contexts, const survey *all) {
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++)
        if (all->workers[i].reply)
            contexts->workers[count++] = &all->workers[i];
    qsort(contexts->workers, count, sizeof(const surveyed *), by_context);
    for (size_t i = 0; i < count; i++) {
        top_context key = key_of(contexts->workers[i]);
        key.workers = &contexts->workers[i];
        if (i == 0 || by_key(&key, &contexts->list[contexts->count - 1]) != 0)
            contexts->list[contexts->count++] = key;
        contexts->list[contexts->count - 1].worker_count++;
    }
}

opal_status top_contexts_renew(top_contexts *contexts, const survey *all) {
    top_contexts earlier = *contexts;
    *contexts = (top_contexts){.list = calloc(all->count + 1, sizeof *contexts->list),
                               .workers = calloc(all->count + 1, sizeof(const surveyed *))};
    opal_status status = OPAL_OK;
    if (contexts->list && contexts->workers)
        group_workers(contexts, all);
    else
        status = OPAL_FAIL_MEMORY();
    for (size_t i = 0; status == OPAL_OK && i < contexts->count; i++)
        status = take_counters(&contexts->list[i], &earlier);
    top_contexts_release(&earlier);
    return status;
}

void top_contexts_release(top_contexts *contexts) {
    for (size_t i = 0; i < contexts->count; i++)
        free(contexts->list[i].counters);
    free(contexts->list);
    free(contexts->workers);
}

/* ---- For people ---- */

static phrase amount_of(const char *kind, int64_t amount) {
    if (strcmp(kind, "bytes") == 0 && amount >= 0)
        return phrase_of("%s", info_size((uint64_t)amount).text);
    if (strcmp(kind, "time") != 0)
        return phrase_of("%" PRId64, amount);
    return amount < 1000000000 ? phrase_of("%.3fms", (double)amount / 1e6)
                               : phrase_of("%.3fs", (double)amount / 1e9);
}

static void fill_counter(const void *arg, size_t row, phrase *cells) {
    const top_counter *counter = &((const top_context *)arg)->counters[row];
    cells[0] = phrase_of("%s", counter->name);
    cells[1] = amount_of(counter->kind, counter->value);
    if (counter->rate >= 0 && counter->rate < 1e18)
        cells[2] = phrase_of("%s/s", amount_of(counter->kind, (int64_t)(counter->rate + 0.5)).text);
}

void top_print_counters(const top_context *context, top_layout layout, FILE *out) {
    static const grid_column columns[] = {
        {"COUNTER", false, 0}, {"VALUE", true, 0}, {"RATE", true, 0}};
    if (context->process)
        fprintf(out, "Counters of process %d (%s)", context->process, context->workers[0]->command);
    else
        fprintf(out, "Counters of a process in another PID namespace");
    fprintf(out, ", with worker%s", context->worker_count == 1 ? "" : "s");
    for (size_t i = 0; i < context->worker_count; i++)
        fprintf(out, "%s %d", i ? "," : "", context->workers[i]->id);
    fputc('\n', out);
    size_t shown = OPAL_COUNT(columns) - !layout.live;
    grid_print(&(grid){columns, shown, context->count, fill_counter, context}, 2, layout.width,
               out);
    if (context->whole_count > context->count)
        fprintf(out, "  and %zu more\n", context->whole_count - context->count);
}
