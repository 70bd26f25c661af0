/* What opal_run and the ranks that it starts say to each other. Both are on one machine.
 *
 * The variable OPAL_JOB holds a random name for an abstract SOCK_SEQPACKET socket, and a secret.
 * No file is left behind, and no descriptor has to survive a wrapper. A rank connects for each
 * request, so opal_run keeps no descriptor for a rank that is not joining.
 *
 * The reply to a join comes when all ranks have asked, or when one no longer can. With a good reply
 * comes a sealed memory file that all ranks share, so a join costs each the same in a job of any
 * size. The file starts with one entry for each rank. The kernel limits how many descriptors a user
 * has in flight, so the file may be missing. The rank then reads it over the same connection.
 *
 * A rank needs its join's number before it has an address, and only opal_run knows how often the
 * rank's earlier programs have joined. Waiting for that answer adds 5-11% to a launch of 128 ranks.
 * So opal_run binds a second name, the marker, before it answers any join. A rank that finds no
 * marker takes its join for the first, and does not ask. */
#ifndef OPAL_PROTOCOL_LAUNCH_H
#define OPAL_PROTOCOL_LAUNCH_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    OPAL_LAUNCH_VERSION = 3,
    OPAL_LAUNCH_NAME_LENGTH = 16, /* the characters of OPAL_JOB that are public */
    OPAL_LAUNCH_JOB_LENGTH = 48,
    OPAL_LAUNCH_BODY_MAX = 64 * 1024
};

#define OPAL_LAUNCH_WAY_OUT \
    "; a wrapper must pass on OPAL_JOB, OPAL_RANK and OPAL_SIZE as opal_run set them"

/* The name of a join's workers is this, of OPAL_JOB's public part, and then the join's number. */
#define OPAL_LAUNCH_WORKERS(job) "run.%.*s.", OPAL_LAUNCH_NAME_LENGTH, job

/* What a process hears that is not the rank. The arguments are the rank and the process that is, or
 * that the launcher started. */
#define OPAL_LAUNCH_RUN_ALONE                                                                \
    "; a program that a rank starts runs as a job of one if it gets OPAL_MCA_job=singleton " \
    "and OPAL_MCA_job_singleton_ignore_launcher=true"
#define OPAL_LAUNCH_RANK_TAKEN "rank %d is process %d, which still runs" OPAL_LAUNCH_RUN_ALONE
#define OPAL_LAUNCH_LEFT_BEHIND                                                        \
    "rank %d has joined before, and this process no longer descends from its process " \
    "%d" OPAL_LAUNCH_RUN_ALONE

typedef enum opal__launch_kind {
    OPAL_LAUNCH_JOIN,        /* the body is the rank's address */
    OPAL_LAUNCH_CANNOT_JOIN, /* the body is the reason */
    OPAL_LAUNCH_READ,        /* the reply is the file's next OPAL_LAUNCH_BODY_MAX bytes, or fewer */
    OPAL_LAUNCH_LOST,        /* the rank `value` has gone; there is no reply */
    OPAL_LAUNCH_ABORT,       /* `value` is the status, and the body the reason */
    OPAL_LAUNCH_COUNT,       /* the reply has the number of this rank's joins so far */
    OPAL_LAUNCH_KINDS
} opal__launch_kind;

/* The body follows. */
typedef struct opal__launch_request {
    uint32_t version; /* first in every version */
    uint32_t rank, size;
    uint16_t kind, unused;
    char job[OPAL_LAUNCH_JOB_LENGTH];
    uint64_t value;
    int64_t time; /* by opal__now(); connections are not served in the order of their requests */
} opal__launch_request;

/* It has this size and starts in this way in every version, so that a mismatch can be explained. */
typedef struct opal__launch_reply {
    uint32_t status; /* an opal_status */
    char error[1012];
    union {
        uint64_t file_size;
        uint64_t joins;
    };
} opal__launch_reply;

typedef struct opal__launch_entry {
    uint64_t offset, length; /* of the address, in the same file */
} opal__launch_entry;

/* Room for the descriptor that comes with a reply. */
typedef struct opal__launch_control {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
} opal__launch_control;

/* Fills in a socket address for a value of OPAL_JOB, and returns its length. */
static inline socklen_t opal__launch_name(const char *job, const char *suffix,
                                          struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "opal_run.%.*s%s",
                          OPAL_LAUNCH_NAME_LENGTH, job, suffix);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static inline socklen_t opal__launch_address(const char *job, struct sockaddr_un *address) {
    return opal__launch_name(job, "", address);
}

/* The marker is a SOCK_DGRAM socket, to which nothing is sent. */
static inline socklen_t opal__launch_marker(const char *job, struct sockaddr_un *address) {
    return opal__launch_name(job, ".joined", address);
}

#endif
