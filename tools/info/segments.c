/* opal_info --segments [--clean] */
#include "tools/info/info.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct listing {
    const info_run *run;
    size_t segments, orphans;
} listing;

static const char *kind_name(const opal_segment_info *info) {
    static const char *const names[] = {[OPAL_SEGMENT_TRANSIENT] = "transient",
                                        [OPAL_SEGMENT_PERSISTENT] = "persistent",
                                        [OPAL_SEGMENT_UNNAMED] = "unnamed"};
    return names[info->kind];
}

static void show_usage(info_writer *out, const opal_heap_usage *usage) {
    info_open(out, "heap");
    info_number(out, "capacity", (int64_t)usage->capacity);
    info_number(out, "used", (int64_t)usage->used);
    info_number(out, "peak", (int64_t)usage->peak);
    info_number(out, "largest_free", (int64_t)usage->largest_free);
    info_number(out, "blocks", (int64_t)usage->blocks);
    info_number(out, "roots", (int64_t)usage->roots);
    info_close(out);
    info_row(out, 4, "Heap", "%s of %s used, at most %s; blocks: %" PRIu64 ", roots: %" PRIu64,
             info_size(usage->used).text, info_size(usage->capacity).text,
             info_size(usage->peak).text, usage->blocks, usage->roots);
}

static void show_problem(info_writer *out, const char *problem) {
    info_text(out, "problem", problem);
    info_row(out, 4, "Problem", "%s", problem);
}

/* It attaches read-only, and so can neither harm a heap nor wait for it. */
static void show_heap(const info_run *run, const opal_segment_descriptor *descriptor) {
    opal_segment *segment;
    opal_heap *heap = NULL;
    opal_heap_usage usage = {.size = sizeof usage};
    opal_status status =
        opal_segment_attach(run->context, descriptor, OPAL_SEGMENT_READ_ONLY, &segment);
    if (!status)
        status = opal_heap_attach(run->context, segment, OPAL_HEAP_QUICK, &heap);
    if (!status)
        status = opal_heap_stats(heap, &usage);
    if (!status)
        show_usage(run->out, &usage);
    else if (status != OPAL_ERR_NOT_FOUND) /* it holds no heap, or has just gone */
        show_problem(run->out, opal_last_error());
    opal_heap_detach(heap);
    opal_segment_detach(segment);
}

static void show_segment(void *arg, const opal_segment_info *info) {
    listing *list = arg;
    info_writer *out = list->run->out;
    list->segments++;
    list->orphans += info->orphan;

    info_open(out, NULL);
    info_text(out, "component", info->component);
    info_value(out, "place", info->place);
    info_text(out, "kind", kind_name(info));
    info_text(out, "name", *info->name ? info->name : NULL);
    info_number(out, "size", (int64_t)info->size);
    info_number(out, "user", (int64_t)info->user);
    info_bool(out, "orphan", info->orphan);

    info_line(out, 2, "%s %s", info->component, info->place);
    if (*info->name)
        info_row(out, 4, "Kind", "%s, named %s", kind_name(info), info->name);
    else
        info_row(out, 4, "Kind", "%s%s", kind_name(info), info->orphan ? ", an orphan" : "");
    info_row(out, 4, "Size", "%s", info_size(info->size).text);
    if (info->problem) {
        info_row(out, 4, "Owner", "user %lu", info->user);
        show_problem(out, info->problem);
    } else {
        info_number(out, "creator", info->creator);
        info_row(out, 4, "Owner", "user %lu; created by process %ld", info->user, info->creator);
        if (!info->orphan && info->kind != OPAL_SEGMENT_UNNAMED)
            show_heap(list->run, info->descriptor);
    }
    info_close(out);
}

opal_status info_segments(const info_run *run) {
    info_heading(run->out, "Shared-memory segments");
    if (run->clean) {
        size_t removed;
        opal_status status = opal_segment_reclaim(run->context, &removed);
        if (status)
            return status;
        info_number(run->out, "orphans_removed", (int64_t)removed);
        info_line(run->out, 2, "Removed %zu orphan%s.", removed, removed == 1 ? "" : "s");
    }

    listing list = {.run = run};
    info_open_list(run->out, "segment");
    opal_status status = opal_segment_list(run->context, show_segment, &list);
    info_close(run->out);
    if (!status && list.segments == 0)
        info_line(run->out, 2, "There are none.");
    if (list.orphans > 0)
        info_line(run->out, 2, "An orphan's owner removes it with `opal_info --segments --clean`.");
    return status;
}
