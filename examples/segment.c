/* A note in a persistent segment, which outlives the process that wrote it.
 *
 *     cc segment.c -o segment $(pkg-config --cflags --libs opal)
 *     ./segment put greeting hello      prints the segment's descriptor
 *     ./segment get greeting            finds it by name,
 *     ./segment attach DESCRIPTOR       or by that descriptor
 *     ./segment remove greeting
 */
#include <opal.h>

#include <stdio.h>
#include <string.h>

static opal_status put(opal_context *context, const char *name, const char *note) {
    opal_segment *segment;
    opal_status status = opal_segment_create(context, name, strlen(note) + 1, &segment);
    if (status)
        return status;
    memcpy(opal_segment_address(segment), note, strlen(note) + 1);

    char text[OPAL_SEGMENT_TEXT_SIZE];
    status = opal_segment_descriptor_format(opal_segment_describe(segment), text);
    if (!status)
        puts(text);
    opal_segment_detach(segment);
    return status;
}

static opal_status show(opal_segment *segment) {
    const char *note = opal_segment_address(segment);
    printf("%.*s\n", (int)opal_segment_size(segment), note);
    opal_segment_detach(segment);
    return OPAL_OK;
}

static opal_status get(opal_context *context, const char *name) {
    opal_segment *segment;
    opal_status status = opal_segment_open(context, name, OPAL_SEGMENT_READ_ONLY, &segment);
    return status ? status : show(segment);
}

static opal_status attach(opal_context *context, const char *text) {
    opal_segment_descriptor descriptor;
    opal_segment *segment = NULL;
    opal_status status = opal_segment_descriptor_parse(text, &descriptor);
    if (!status)
        status = opal_segment_attach(context, &descriptor, OPAL_SEGMENT_READ_ONLY, &segment);
    return status ? status : show(segment);
}

static opal_status run(opal_context *context, int argc, char **argv) {
    if (argc == 4 && strcmp(argv[1], "put") == 0)
        return put(context, argv[2], argv[3]);
    if (argc == 3 && strcmp(argv[1], "get") == 0)
        return get(context, argv[2]);
    if (argc == 3 && strcmp(argv[1], "attach") == 0)
        return attach(context, argv[2]);
    if (argc == 3 && strcmp(argv[1], "remove") == 0)
        return opal_segment_remove(context, argv[2]);
    return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                     "say put NAME NOTE, get NAME, attach DESCRIPTOR or remove NAME");
}

int main(int argc, char **argv) {
    opal_context *context = NULL;
    opal_status status = opal_context_create(NULL, &context);
    if (!status)
        status = run(context, argc, argv);
    if (status)
        fprintf(stderr, "segment: %s\n", opal_last_error());
    opal_context_destroy(context);
    return status ? 1 : 0;
}
