/* The protocol between the library and its device helper. Both come from one build and run on one
 * machine.
 *
 * The request is the helper's arguments. The reply comes on a socket that is the helper's standard
 * input. The host shuts down its side of the socket when it has stopped waiting. The helper then
 * kills the driver's process if necessary, and exits. It stays alive until then, so that its pid
 * cannot be reused, however the host handles SIGCHLD. */
#ifndef OPAL_PROTOCOL_HELPER_H
#define OPAL_PROTOCOL_HELPER_H

#include <stdint.h>

/* Under libexecdir. */
#define HELPER_PROGRAM "opal/opal_device_probe"
/* Changes whenever anything in this file does. */
#define HELPER_PROTOCOL "1"

enum {
    HELPER_ARG_PROTOCOL = 1,
    HELPER_ARG_FOLDER, /* that holds the component, or "" if it is built in */
    HELPER_ARG_COMPONENT,
    HELPER_ARG_MODULE,
    HELPER_ARG_OPERATION, /* "probe" or "test" */
    HELPER_ARG_NUMBER,    /* the kinds to probe, or the index to test */
    HELPER_ARG_SETTINGS   /* name, value, name, value, ... */
};

/* The driver's process writes the strings, so they may lack their terminating NULs. */
typedef struct opal__helper_reply {
    int32_t status;
    uint32_t size; /* of the inventory that follows */
    char error[2048];
    char printed[256]; /* the start of what the driver wrote to stdout and stderr */
    char log[4096];    /* the component's lines, each after a byte that is its level plus one */
} opal__helper_reply;

#endif
