/* The protocol between opal_run and the ranks that it starts, all on one machine.
 *
 * The variable OPAL_JOB holds a random name for an abstract SOCK_SEQPACKET socket, and a secret. So
 * no file is left behind, and no file descriptor has to survive a wrapper script. A rank connects
 * for each request, so opal_run keeps no descriptor for a rank that is not joining.
 *
 * opal_run replies to a join when all ranks have asked, or when one of them never can. A successful
 * reply carries a sealed memfd with all the addresses. The ranks share it, so a join costs each
 * rank the same in a job of any size. The file starts with one opal__launch_entry for each rank.
 * The kernel limits how many descriptors a user has in flight, so the memfd may be missing. The
 * rank then reads the contents over the same connection.
 *
 * A rank needs its join's sequence number before it creates its worker, and only opal_run knows how
 * often the rank's earlier programs have joined. Waiting for that answer adds 5-11% to a launch of
 * 128 ranks. So opal_run binds a second socket name, the marker, before it answers any join. A rank
 * that finds no marker knows that its join is the first, and does not ask. */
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

/* The format and arguments for the start of a worker's name. The join's number follows. */
#define OPAL_LAUNCH_WORKERS(job) "run.%.*s.", OPAL_LAUNCH_NAME_LENGTH, job

/* Errors for a process that tries to join as a rank that is not its own. The arguments are the rank
 * and a pid: the process that holds the rank, or the one that the launcher started. */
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

/* The size and the first two fields are the same in every version, so that a version mismatch can
 * be reported. */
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
