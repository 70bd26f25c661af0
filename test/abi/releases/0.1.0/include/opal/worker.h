/* Workers: tagged messages between processes.
 *
 * A worker belongs to one thread at a time, unless it was created with OPAL_WORKER_THREAD_SAFE.
 * It starts no thread, so messages move only while some call on it runs. Messages from one sender
 * on one channel are matched in the order in which they were sent. In a forked child, the only
 * call allowed on a parent's worker is opal_worker_destroy(), which leaves the parent's alone. */
#ifndef OPAL_WORKER_H
#define OPAL_WORKER_H

#include <opal/context.h>

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

typedef struct opal_worker opal_worker;

enum {
    OPAL_ANY_PEER = -1,  /**< in a receive or a probe */
    OPAL_NULL_PEER = -2, /**< nobody: the call completes at once, with no data */
    OPAL_ANY_TAG = -1,   /**< in a receive or a probe */
    OPAL_PEER_MAX = (1 << 24) - 1,
    OPAL_CHANNEL_MAX = (1 << 28) - 1,
    OPAL_ADDRESS_MAX = 65535 /**< bytes; most addresses have a few hundred */
};

/** Time-outs are in nanoseconds. Zero looks once and returns, and so does less: the time left until
 *  a deadline that has passed. */
#define OPAL_FOREVER INT64_MAX
#define OPAL_MILLISECONDS(n) ((int64_t)(n)*1000000)

/** It fills two words so that a compiler builds it in registers. At 12 bytes gcc goes through the
 *  stack, which stalls every call. */
typedef struct opal_envelope {
    alignas(8) int peer;
    int tag;     /**< 0 to INT_MAX */
    int channel; /**< 0 to OPAL_CHANNEL_MAX; no wildcard crosses channels */
} opal_envelope;

/** What a receive or a probe found. */
typedef struct opal_received {
    opal_envelope envelope;
    size_t length; /**< as it was sent, also when it did not fit */
} opal_received;

/* ---- Creating and connecting; opal_job_join() does all of this for a job ---- */

enum {
    OPAL_WORKER_THREAD_SAFE = 1 << 0, /**< many threads may call at once */
    OPAL_WORKER_ONE_HOST = 1 << 1     /**< all peers are on this machine: tcp keeps to loopback */
};

/** Gives the address of a peer that is needed for the first time. The bytes need stay valid only
 *  until the next lookup. It runs inside a call on the worker, and must not make one. */
typedef opal_status opal_lookup_fn(void *arg, int peer, const void **address, size_t *length);

typedef struct opal_worker_options {
    size_t size; /**< sizeof(opal_worker_options) */
    unsigned flags;
    int id;    /**< the number by which all peers know this worker: 0 to OPAL_PEER_MAX */
    int peers; /**< with `lookup`: the ids 0 to peers - 1 exist, this worker's among them */
    opal_lookup_fn *lookup;
    void *lookup_arg;
} opal_worker_options;

/** Creates a worker on every transport that works; `options` may be NULL. It needs no address to
 *  send to itself, and accepts messages from any worker that holds its address. */
OPAL_API opal_status opal_worker_create(opal_context *context, const opal_worker_options *options,
                                        opal_worker **worker);

/** Flushes for at most transport_base_close_timeout, cancels the requests that are still pending
 *  without running their callbacks, and frees the worker whatever the result, which is that of the
 *  flush. No other thread may be in a call on it. Its requests' public fields may still be read,
 *  but no call may be made on them. Accepts NULL. */
OPAL_API opal_status opal_worker_destroy(opal_worker *worker);

/** Gives the bytes that another worker needs to reach this one; they live as long as the worker.
 *  They hold a secret, so pass them only to peers. */
OPAL_API const void *opal_worker_address(const opal_worker *worker, size_t *length);

/** Adds a peer from its address, and gives its id unless `peer` is NULL. No link is made until the
 *  first use. Adding a peer twice does no harm; two workers with one id are OPAL_ERR_EXISTS. */
OPAL_API opal_status opal_worker_add_peer(opal_worker *worker, const void *address, size_t length,
                                          int *peer);

/* ---- Blocking calls ---- */

/** Sends, and returns when `data` may be used again. A message above the transport's eager limit
 *  waits for its receive. */
OPAL_API opal_status opal_send(opal_worker *worker, opal_envelope to, const void *data,
                               size_t length);

/** Sends, and returns only when a receive has taken the message. */
OPAL_API opal_status opal_ssend(opal_worker *worker, opal_envelope to, const void *data,
                                size_t length);

/** Sends without ever waiting: what cannot leave now is copied into the worker's buffer. While that
 *  is full the status is OPAL_AGAIN and nothing was sent; a message that could never fit is
 *  OPAL_ERR_NO_SPACE. opal_worker_flush() tells whether all were delivered. */
OPAL_API opal_status opal_bsend(opal_worker *worker, opal_envelope to, const void *data,
                                size_t length);

/** Receives the oldest message that fits `from`; `received` may be NULL. Of a message longer than
 *  `capacity` the first bytes are stored, and the status is OPAL_ERR_TRUNCATED. */
OPAL_API opal_status opal_recv(opal_worker *worker, opal_envelope from, void *buffer,
                               size_t capacity, opal_received *received);

/** A message that a probe has claimed. */
typedef struct opal_message opal_message;

/** Waits for a message that fits `from` and describes it, or returns OPAL_ERR_TIMEOUT. If `claimed`
 *  is not NULL, no other receive or probe sees the message any more, and the caller must pass it
 *  to opal_irecv_claimed(). */
OPAL_API opal_status opal_probe(opal_worker *worker, opal_envelope from, int64_t timeout,
                                opal_received *received, opal_message **claimed);

/** Returns when every worker with an id from 0 to the highest known has called it. If one of them
 *  has gone, it fails on all that are left; each of those must still call it or end. One thread of
 * a worker calls it at a time, and no callback meanwhile. */
OPAL_API opal_status opal_barrier(opal_worker *worker);

/* ---- Requests ---- */

/** A send or receive under way. The caller owns it and need not initialise it. It and its buffer
 *  must stay in place until a test, a wait or its callback has shown it complete; then both public
 *  fields may be read, and it may be used again. */
typedef struct opal_request {
    opal_status status;     /**< OPAL_PENDING until it is complete */
    opal_received received; /**< for a send: where it went, and its length */
    uint64_t internal[28];
} opal_request;

/** Start an opal_send(), opal_ssend() or opal_recv(). When one of these fails, its request is
 *  complete with the same status, and a wait reports it like any other. */
OPAL_API opal_status opal_isend(opal_worker *worker, opal_envelope to, const void *data,
                                size_t length, opal_request *request);
OPAL_API opal_status opal_issend(opal_worker *worker, opal_envelope to, const void *data,
                                 size_t length, opal_request *request);
OPAL_API opal_status opal_irecv(opal_worker *worker, opal_envelope from, void *buffer,
                                size_t capacity, opal_request *request);

/** Starts to receive a claimed message, and uses the handle up unless an argument is bad. */
OPAL_API opal_status opal_irecv_claimed(opal_worker *worker, opal_message *message, void *buffer,
                                        size_t capacity, opal_request *request);

/** Moves messages without waiting. Returns the request's status: OPAL_PENDING if it is not done. */
OPAL_API opal_status opal_request_test(opal_request *request);

/** Returns the request's status once it is complete, or OPAL_ERR_TIMEOUT and leaves it pending. */
OPAL_API opal_status opal_request_wait(opal_request *request, int64_t timeout);

/** Waits for a whole array of one worker's requests. Returns the first status among them that is
 *  not OPAL_OK, or OPAL_ERR_TIMEOUT while some are still pending. */
OPAL_API opal_status opal_request_wait_all(opal_request *requests, size_t count, int64_t timeout);

/** Waits for one request of an array, and returns its index and its status. A request is reported
 *  only once, and one filled with zeros never; with none left the status is OPAL_ERR_NOT_FOUND.
 *  After that or a time-out, `*index` is `count`. */
OPAL_API opal_status opal_request_wait_any(opal_request *requests, size_t count, int64_t timeout,
                                           size_t *index);

/** Asks for a request to end early. It must still be waited for: it completes as OPAL_ERR_CANCELLED
 *  with nothing transferred, or as it would have if it was matched already. A send that the peer
 *  has been told of needs the peer's answer. */
OPAL_API void opal_request_cancel(opal_request *request);

/** Runs inside a later call that tests or waits on the worker, and never while another callback of
 *  that worker runs. It may make any call on the worker but opal_worker_destroy(), and may free or
 *  reuse the request. After a failure, opal_last_error() is set for it. */
typedef void opal_done_fn(opal_request *request, void *arg);

/** Has `done` called once when a started request is complete, also if it is already. That takes the
 *  place of testing or waiting for the request. */
OPAL_API void opal_request_on_done(opal_request *request, opal_done_fn *done, void *arg);

/* ---- The buffer of opal_bsend() ---- */

/** A message in the buffer takes at most this much beyond its length. */
enum { OPAL_BSEND_OVERHEAD = 384 };

/** Has buffered sends use the caller's memory, until the worker is destroyed or this is called
 *  again; NULL goes back to the worker's own, of transport_base_bsend_buffer bytes. Fails with
 *  OPAL_ERR_STATE while messages are in the buffer. */
OPAL_API opal_status opal_worker_attach_buffer(opal_worker *worker, void *buffer, size_t size);

/** Waits until all buffered sends are delivered. OPAL_ERR_TIMEOUT: some still wait.
 *  OPAL_ERR_PEER_GONE: some were lost since the last flush. The error says how many, and whose. */
OPAL_API opal_status opal_worker_flush(opal_worker *worker, int64_t timeout);

/* ---- Event loops ---- */

/** Moves messages and runs callbacks. Returns OPAL_OK once anything has happened or
 *  opal_worker_wake() was called, and OPAL_ERR_TIMEOUT if the time passes first. */
OPAL_API opal_status opal_worker_progress(opal_worker *worker, int64_t timeout);

/** The one descriptor for a host's poll or epoll loop to watch for reading. The worker owns it.
 *  On Windows it is -1. */
OPAL_API int opal_worker_fd(const opal_worker *worker);

/** Call this last before sleeping on the descriptor. OPAL_OK promises that it turns readable when
 *  there is work. OPAL_AGAIN means that there is work now: progress, and arm again. */
OPAL_API opal_status opal_worker_arm(opal_worker *worker);

/** Ends the current or next opal_worker_progress(), and makes the descriptor readable. Any thread
 *  or signal handler may call it, on any worker. */
OPAL_API void opal_worker_wake(opal_worker *worker);

/* ---- Peers ---- */

/** Runs as a completion callback does, after the peer's last messages have arrived. */
typedef void opal_gone_fn(void *arg, int peer, const char *reason);

/** Has `gone` called once for each peer that has ended or ends later, in whatever way. This links
 *  the worker to every peer. NULL stops the calls. */
OPAL_API opal_status opal_worker_on_peer_gone(opal_worker *worker, opal_gone_fn *gone, void *arg);

typedef enum opal_peer_state {
    OPAL_PEER_UNUSED,
    OPAL_PEER_CONNECTING,
    OPAL_PEER_LINKED,
    OPAL_PEER_GONE
} opal_peer_state;

typedef struct opal_peer_info {
    size_t size; /**< the caller sets it to sizeof(opal_peer_info) */
    opal_peer_state state;
    char transport[36];     /**< the component that links, or linked, the two; else "" */
    char detail[512];       /**< what that transport says of the link; or why the peer is gone */
    char passed_over[1024]; /**< each better transport, with the reason; else "" */
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
} opal_peer_info;

/** Tells how a peer is linked, and what has passed. It makes no link. */
OPAL_API opal_status opal_worker_peer_info(opal_worker *worker, int peer, opal_peer_info *info);

OPAL_END_DECLS

#endif
