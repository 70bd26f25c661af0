/* The shmem framework's front end. It chooses a component for each segment, writes a label
 * (record.h) into each segment that it creates, and checks the label of each one that it
 * attaches. */
#include "mca/shmem/framework.h"
#include "mca/shmem/segment/record.h"
#include "opal/util/os.h"
#include "opal/util/text.h"

#include <stdio.h>
#include <stdlib.h>

struct opal_segment {
    const opal_shmem_ops *ops;
    opal_mapping mapping;
    opal__record label; /* a copy, which no other process can change */
    opal_segment_descriptor descriptor;
    opal__shmem_counters *counters;
};

/* ---- Components ---- */

/* Steps to the best module if `*module` is NULL, else to the next, and to NULL after the last. */
static opal_status next_module(opal_context *context, opal_module **module) {
    opal_framework *framework;
    opal_status status = opal_framework_open(context, "shmem", &framework);
    return status ? status : opal_framework_select(framework, *module, module);
}

static opal_status prepare(opal_segment *draft, const opal_module *module, opal_segment_kind kind) {
    const opal_shmem_ops *ops = module->ops;
    draft->ops = ops;
    draft->mapping = (opal_mapping){.component = module->component, .kind = kind, .fd = -1};
    draft->label = (opal__record){0};
    if (!ops->page_size || !ops->create || !ops->attach || !ops->detach)
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "shmem/%s lacks page_size, create, attach or detach; set shmem=^%s",
                         module->component->name, module->component->name);
    return OPAL_OK;
}

static opal_status unlink_mapping(opal_segment *segment) {
    return segment->ops->unlink ? segment->ops->unlink(&segment->mapping) : OPAL_OK;
}

/* ---- Handles ---- */

/* A handle is allocated first, so that nothing can fail once its segment is visible to others. */
static opal_status begin(opal_context *context, unsigned flags, opal_segment **segment) {
    if (segment)
        *segment = NULL;
    if (!context || !segment)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the context or the place for the segment is NULL");
    if (flags & ~(unsigned)OPAL_SEGMENT_READ_ONLY)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "the segment's flags are %#x; give 0 or OPAL_SEGMENT_READ_ONLY", flags);
    opal_framework *framework;
    opal_status status = opal_framework_open(context, "shmem", &framework);
    if (status)
        return status;
    if (!(*segment = malloc(sizeof **segment)))
        return OPAL_FAIL_MEMORY();
    (*segment)->counters = framework->base.counters;
    return OPAL_OK;
}

static void count_mapped(const opal_segment *segment, int change) {
    opal_count(&segment->counters->segments, change);
    opal_count(&segment->counters->mapped_bytes, change * (int64_t)segment->label.size);
}

typedef enum origin { CREATED, ATTACHED } origin;

/* Completes a handle that is now mapped, or frees it after a failure. */
static opal_status finish(origin how, opal_status status, opal_segment **segment) {
    opal_segment *made = *segment;
    opal__shmem_counters *counters = made->counters;
    if (status) {
        opal_count(how == CREATED ? &counters->create_failures : &counters->attach_failures, 1);
        free(made);
        *segment = NULL;
        return status;
    }
    opal_count(how == CREATED ? &counters->creates : &counters->attaches, 1);
    count_mapped(made, 1);
    made->mapping.name = NULL;
    opal__descriptor_write(&made->descriptor, &made->label, made->mapping.place);
    opal_context_retain(made->mapping.component->context);
    return OPAL_OK;
}

void opal_segment_detach(opal_segment *segment) {
    if (!segment)
        return;
    opal_context *context = segment->mapping.component->context;
    segment->ops->detach(&segment->mapping);
    count_mapped(segment, -1);
    free(segment);
    opal_context_destroy(context);
}

void *opal_segment_address(const opal_segment *segment) {
    return (char *)segment->mapping.address + segment->label.offset;
}

size_t opal_segment_size(const opal_segment *segment) {
    return segment->label.size;
}

unsigned opal_segment_flags(const opal_segment *segment) {
    return segment->mapping.read_only ? OPAL_SEGMENT_READ_ONLY : 0;
}

const opal_segment_descriptor *opal_segment_describe(const opal_segment *segment) {
    return &segment->descriptor;
}

const char *opal_segment_component(const opal_segment *segment) {
    return segment->mapping.component->name;
}

opal_status opal_segment_unlink(opal_segment *segment) {
    if (!segment)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the segment to unlink is NULL");
    if (segment->mapping.kind == OPAL_SEGMENT_UNNAMED)
        return OPAL_OK;
    if (segment->mapping.read_only)
        return OPAL_FAIL(OPAL_ERR_PERMISSION,
                         "the segment is attached read-only; attach it for writing to unlink it");
    opal_status status = unlink_mapping(segment);
    if (!status)
        opal__label_mark_unlinked(segment->mapping.address);
    return status;
}

/* ---- Persistent names ---- */

static opal_status check_name(const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    if (!name)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the segment's name is NULL");
    size_t length = strspn(name, allowed);
    if (length == 0 || length > OPAL_SEGMENT_NAME_MAX || name[length])
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "\"%.100s\" cannot name a segment; use 1 to %d of the characters a-z, "
                         "A-Z, 0-9, \".\", \"_\" and \"-\"",
                         name, OPAL_SEGMENT_NAME_MAX);
    return OPAL_OK;
}

/* Maps whatever one component holds under a name. The label may be blank or damaged. */
static opal_status map_name(opal_segment *draft, const opal_module *module, const char *name,
                            unsigned flags) {
    opal_status status = prepare(draft, module, OPAL_SEGMENT_PERSISTENT);
    opal_mapping *mapping = &draft->mapping;
    mapping->name = name;
    mapping->read_only = flags & OPAL_SEGMENT_READ_ONLY;
    if (!status)
        status = draft->ops->attach(mapping);
    if (status)
        return status == OPAL_ERR_UNSUPPORTED ? OPAL_ERR_NOT_FOUND : status;

    /* A component that hashes names may have found another segment with the same hash. */
    if (opal__label_read(mapping->address, mapping->length, &draft->label) == OPAL_OK &&
        strcmp(draft->label.text, name) != 0) {
        draft->ops->detach(mapping);
        return OPAL_ERR_NOT_FOUND;
    }
    return OPAL_OK;
}

/* Tries map_name() on every component but `except`, because the segment's creator may have had
 * different priorities. */
static opal_status find_name(opal_segment *draft, opal_context *context, const char *name,
                             unsigned flags, const opal_module *except) {
    char asked[256] = "";
    opal_module *module = NULL;
    opal_status status;
    while (!(status = next_module(context, &module)) && module) {
        if (module == except)
            continue;
        status = map_name(draft, module, name, flags);
        if (status != OPAL_ERR_NOT_FOUND)
            return status;
        opal__append(asked, sizeof asked, "%s%s", *asked ? ", " : "", module->name);
    }
    if (status)
        return status;
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND,
                     "this user has no persistent segment \"%s\" in the shmem components that are "
                     "in use (%s); `opal_info --segments` lists what exists",
                     name, asked);
}

static opal_status check_name_free(opal_context *context, const char *name,
                                   const opal_module *except) {
    opal_segment other;
    opal_status status = find_name(&other, context, name, OPAL_SEGMENT_READ_ONLY, except);
    if (status)
        return status == OPAL_ERR_NOT_FOUND ? OPAL_OK : status;
    other.ops->detach(&other.mapping);
    return OPAL_FAIL(OPAL_ERR_EXISTS,
                     "the persistent segment \"%s\" exists already (shmem/%s, %s); open it, or "
                     "remove it first",
                     name, other.mapping.component->name, other.mapping.place);
}

static opal_status open_name(opal_segment *draft, opal_context *context, const char *name,
                             unsigned flags) {
    opal_status status = check_name(name);
    if (!status)
        status = find_name(draft, context, name, flags, NULL);
    if (status)
        return status;

    opal_mapping *mapping = &draft->mapping;
    status = opal__label_read(mapping->address, mapping->length, &draft->label);
    if (!status)
        return OPAL_OK;
    draft->ops->detach(mapping);
    return OPAL_FAIL(status, "cannot open \"%s\" (shmem/%s, %s): %s; %s opal_segment_remove()",
                     name, mapping->component->name, mapping->place, opal_last_error(),
                     status == OPAL_AGAIN ? "try again, or if the creator has died, call"
                                          : "to be rid of it, call");
}

opal_status opal_segment_open(opal_context *context, const char *name, unsigned flags,
                              opal_segment **segment) {
    opal_status status = begin(context, flags, segment);
    return status ? status : finish(ATTACHED, open_name(*segment, context, name, flags), segment);
}

opal_status opal_segment_remove(opal_context *context, const char *name) {
    if (!context)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the context is NULL");
    opal_segment found;
    opal_status status = check_name(name);
    if (!status)
        status = find_name(&found, context, name, 0, NULL);
    if (status)
        return status;

    status = unlink_mapping(&found);
    if (!status && !opal__label_read(found.mapping.address, found.mapping.length, &found.label))
        opal__label_mark_unlinked(found.mapping.address);
    found.ops->detach(&found.mapping);
    return status;
}

/* ---- Creating ---- */

/* `wanted` is complete except for `offset` and `component`. */
static opal_status create_with(opal_segment *draft, const opal_module *module,
                               const opal__record *wanted) {
    opal_status status = prepare(draft, module, wanted->kind);
    if (status)
        return status;
    opal__record *label = &draft->label;
    *label = *wanted;
    label->offset = draft->ops->page_size();
    if (strlen(module->component->name) >= sizeof label->component)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "a descriptor holds %zu characters of its name",
                         sizeof label->component - 1);
    memcpy(label->component, module->component->name, strlen(module->component->name));

    opal_mapping *mapping = &draft->mapping;
    mapping->name = wanted->kind == OPAL_SEGMENT_PERSISTENT ? label->text : NULL;
    mapping->length = label->offset + label->size;
    if ((status = draft->ops->create(mapping)))
        return status;

    /* Check the name again. If two processes create it at once through different components, at
     * least one sees the other here. */
    if (mapping->name &&
        (status = check_name_free(module->component->context, mapping->name, module))) {
        unlink_mapping(draft);
        draft->ops->detach(mapping);
        return status;
    }
    opal__label_write(mapping->address, label);
    return OPAL_OK;
}

/* Tries each component, best first, until one has room. */
static opal_status create_anywhere(opal_segment *draft, opal_context *context,
                                   const opal__record *wanted) {
    char reasons[OPAL_LINE_MAX];
    *reasons = '\0';
    opal_status status, refusal = OPAL_ERR_UNSUPPORTED;
    opal_module *module = NULL;
    while (!(status = next_module(context, &module)) && module) {
        status = create_with(draft, module, wanted);
        if (!status)
            return OPAL_OK;
        opal__append(reasons, sizeof reasons, " shmem/%s: %s.", module->name, opal_last_error());
        if (status != OPAL_ERR_UNSUPPORTED)
            refusal = status;
        if (refusal != OPAL_ERR_NO_SPACE && refusal != OPAL_ERR_UNSUPPORTED)
            break;
        opal_log(module->component, OPAL_LOG_INFO, "cannot hold a segment of %zu bytes: %s",
                 wanted->size, opal_last_error());
    }
    if (status && !*reasons)
        return status;
    return OPAL_FAIL(refusal, "cannot create a shared-memory segment of %zu bytes.%s", wanted->size,
                     reasons);
}

static opal_status create(opal_segment *draft, opal_context *context, opal_segment_kind kind,
                          const char *name, size_t size) {
    if (size == 0 || size > PTRDIFF_MAX / 2)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a segment cannot have %zu bytes; ask for 1 to %zu",
                         size, (size_t)PTRDIFF_MAX / 2);
    opal__record wanted = {.kind = kind, .size = size, .creator = (uint32_t)opal__os_process_id()};
    opal_status status = opal__os_random(wanted.id, sizeof wanted.id);
    if (!status && name) {
        status = check_name(name);
        if (!status)
            status = check_name_free(context, name, NULL);
        snprintf(wanted.text, sizeof wanted.text, "%s", name);
    }
    return status ? status : create_anywhere(draft, context, &wanted);
}

opal_status opal_segment_create(opal_context *context, const char *name, size_t size,
                                opal_segment **segment) {
    opal_segment_kind kind = name ? OPAL_SEGMENT_PERSISTENT : OPAL_SEGMENT_TRANSIENT;
    opal_status status = begin(context, 0, segment);
    return status ? status : finish(CREATED, create(*segment, context, kind, name, size), segment);
}

opal_status opal_segment_create_unnamed(opal_context *context, size_t size, opal_segment **segment,
                                        int *fd) {
    if (!fd)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the place for the segment's file descriptor is NULL");
    opal_status status = begin(context, 0, segment);
    if (!status)
        status =
            finish(CREATED, create(*segment, context, OPAL_SEGMENT_UNNAMED, NULL, size), segment);
    *fd = status ? -1 : (*segment)->mapping.fd;
    return status;
}

/* ---- Attaching ---- */

/* Checks that the mapping is the wanted segment, and is not truncated. */
static opal_status verify(opal_segment *draft, const opal__record *wanted) {
    const opal_mapping *mapping = &draft->mapping;
    opal_status status = opal__label_read(mapping->address, mapping->length, &draft->label);
    /* A descriptor is written after its label, so a blank label is another segment's. */
    if (status == OPAL_AGAIN || (!status && !opal__record_same(&draft->label, wanted)))
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "another segment is in its place");
    if (!status && opal__label_is_unlinked(mapping->address))
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "it was unlinked");
    return status;
}

static opal_status map_record(opal_segment *draft, const opal_module *module,
                              const opal__record *wanted, int fd, unsigned flags) {
    opal_status status = prepare(draft, module, wanted->kind);
    if (status)
        return status;
    opal_mapping *mapping = &draft->mapping;
    mapping->read_only = flags & OPAL_SEGMENT_READ_ONLY;
    mapping->fd = fd;
    memcpy(mapping->place, wanted->text, sizeof mapping->place);
    status = draft->ops->attach(mapping);
    if (!status && (status = verify(draft, wanted)))
        draft->ops->detach(mapping);
    if (status == OPAL_ERR_NOT_FOUND)
        return OPAL_FAIL(status,
                         "%s; the descriptor is stale, or is from another machine or container",
                         opal_last_error());
    return status;
}

/* `fd` is NULL unless the caller expects an unnamed segment. */
static opal_status attach(opal_segment *draft, opal_context *context,
                          const opal_segment_descriptor *descriptor, const int *fd,
                          unsigned flags) {
    opal__record wanted;
    opal_status status = opal__descriptor_read(descriptor, &wanted);
    if (status)
        return status;
    if ((wanted.kind == OPAL_SEGMENT_UNNAMED) != (fd != NULL))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the descriptor is of a segment that needs %s()",
                         fd ? "opal_segment_attach" : "opal_segment_attach_unnamed");

    opal_framework *framework;
    opal_module *module;
    if ((status = opal_framework_open(context, "shmem", &framework)))
        return status;
    status = opal_framework_require(framework, wanted.component, &module);
    if (!status)
        status = map_record(draft, module, &wanted, fd ? *fd : -1, flags);
    if (status)
        return OPAL_FAIL(status, "cannot attach the segment (shmem/%s, %s): %s", wanted.component,
                         *wanted.text ? wanted.text : "unnamed", opal_last_error());
    return OPAL_OK;
}

opal_status opal_segment_attach(opal_context *context, const opal_segment_descriptor *descriptor,
                                unsigned flags, opal_segment **segment) {
    opal_status status = begin(context, flags, segment);
    if (status)
        return status;
    return finish(ATTACHED, attach(*segment, context, descriptor, NULL, flags), segment);
}

opal_status opal_segment_attach_unnamed(opal_context *context,
                                        const opal_segment_descriptor *descriptor, int fd,
                                        unsigned flags, opal_segment **segment) {
    opal_status status = begin(context, flags, segment);
    if (status)
        return status;
    return finish(ATTACHED, attach(*segment, context, descriptor, &fd, flags), segment);
}

/* ---- Listing and reclaiming ---- */

typedef struct listing {
    const opal_module *module;
    opal_segment_visit_fn *visit;
    void *arg;
} listing;

static void report(void *arg, const opal_shmem_entry *entry) {
    const listing *list = arg;
    size_t page = ((const opal_shmem_ops *)list->module->ops)->page_size();
    opal_segment_info info = {.component = list->module->component->name,
                              .place = entry->place,
                              .name = entry->name,
                              .size = entry->length > page ? entry->length - page : 0,
                              .user = entry->user,
                              .kind = entry->kind,
                              .orphan = entry->orphan};
    opal__record label;
    opal_segment_descriptor descriptor;
    char problem[256]; /* a copy, since the visitor may call libopal */
    if (entry->problem || opal__label_read(entry->label, entry->length, &label)) {
        snprintf(problem, sizeof problem, "%s",
                 entry->problem ? entry->problem : opal_last_error());
        info.problem = problem;
    } else {
        opal__descriptor_write(&descriptor, &label, entry->place);
        info.descriptor = &descriptor;
        bool unlinked = opal__label_is_unlinked(entry->label);
        info.name = unlinked ? "" : label.text;
        info.size = label.size;
        info.creator = (long)label.creator;
        info.kind = unlinked ? OPAL_SEGMENT_UNNAMED : label.kind;
    }
    list->visit(list->arg, &info);
}

opal_status opal_segment_list(opal_context *context, opal_segment_visit_fn *visit, void *arg) {
    if (!context || !visit)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the context or the function to call is NULL");
    opal_module *module = NULL;
    opal_status status;
    while (!(status = next_module(context, &module)) && module) {
        const opal_shmem_ops *ops = module->ops;
        listing list = {module, visit, arg};
        if (ops->list && ops->page_size && (status = ops->list(module->component, report, &list)))
            break;
    }
    return status;
}

opal_status opal_segment_reclaim(opal_context *context, size_t *removed) {
    size_t count = 0;
    if (!removed)
        removed = &count;
    *removed = 0;
    if (!context)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the context is NULL");
    opal_framework *framework;
    opal_status status = opal_framework_open(context, "shmem", &framework);
    if (status)
        return status;

    /* If one component fails, still try the others. */
    char cause[OPAL_LINE_MAX];
    opal_module *module = NULL;
    opal_status failure = OPAL_OK;
    while (!(status = opal_framework_select(framework, module, &module)) && module) {
        const opal_shmem_ops *ops = module->ops;
        if (ops->reclaim && (status = ops->reclaim(module->component, removed))) {
            failure = status;
            snprintf(cause, sizeof cause, "%s", opal_last_error());
        }
    }
    opal__shmem_counters *counters = framework->base.counters;
    opal_count(&counters->orphans_reclaimed, (int64_t)*removed);
    return failure ? OPAL_FAIL(failure, "%s", cause) : status;
}
