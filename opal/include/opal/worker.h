/** @file
 *  Workers, which send tagged messages between processes.
 *
 *  A peer is another worker. A peer is "gone" once it has exited, died or disconnected. Messages
 *  from one sender on one channel are matched in the order in which they were sent.
 *
 *  Only one thread at a time may use a worker, unless it was created with OPAL_WORKER_THREAD_SAFE.
 *  A worker starts no thread, so its messages make progress only during calls on it. In a forked
 *  child, calls on the parent's worker fail with OPAL_ERR_STATE, except for opal_worker_destroy(),
 *  which frees only the child's copy. */
#ifndef OPAL_WORKER_H
#define OPAL_WORKER_H

#include <opal/context.h>

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** One party to communication, with its links to peers and its pending requests. */
typedef struct opal_worker opal_worker;

/** Special values and limits. */
enum {
    OPAL_ANY_PEER = -1,  /**< Matches any sender, in a receive or a probe. */
    OPAL_NULL_PEER = -2, /**< No peer. The call completes immediately, with no data. */
    OPAL_ANY_TAG = -1,   /**< Matches any tag, in a receive or a probe. */
    /** The highest id that a worker can have. A peer that opal_worker_connect() links has a higher
     *  number, which can be used in place of an id. */
    OPAL_PEER_MAX = (1 << 24) - 1,
    OPAL_CHANNEL_MAX = (1 << 28) - 1, /**< The highest channel. */
    OPAL_ADDRESS_MAX = 65535,         /**< The most bytes in an address. Most have a few hundred. */
    OPAL_WORKER_NAME_MAX = 48         /**< The most bytes in a worker's name. */
};

/** A timeout that never expires. Timeouts are in nanoseconds. With zero, a call polls once and
 *  returns. A negative timeout, such as the time left until a past deadline, acts as zero. */
#define OPAL_FOREVER INT64_MAX
/** Converts `n` milliseconds to a timeout. */
#define OPAL_MILLISECONDS(n) ((int64_t)(n)*1000000)

/** The destination of a send, or the pattern that a receive or a probe matches. The struct is
 *  padded to two words so that compilers build it in registers. At 12 bytes, gcc builds it on the
 *  stack, which stalls every call. */
typedef struct opal_envelope {
    alignas(8) int peer; /**< The peer's id, OPAL_ANY_PEER or OPAL_NULL_PEER. */
    int tag;             /**< 0 to INT_MAX, or OPAL_ANY_TAG. */
    int channel;         /**< 0 to OPAL_CHANNEL_MAX. Wildcards match only within a channel. */
} opal_envelope;

/** Describes the message that a receive or a probe found. */
typedef struct opal_received {
    opal_envelope envelope; /**< The sender, tag and channel. */
    size_t length;          /**< The length that was sent, even if it did not fit. */
} opal_received;

/* ---- Creating and connecting; opal_job_join() does all of this for a job ---- */

/** Flags for opal_worker_options::flags. */
enum {
    OPAL_WORKER_THREAD_SAFE = 1 << 0, /**< Many threads may call the worker at once. */
    OPAL_WORKER_ONE_HOST = 1 << 1, /**< All peers are on this machine, so tcp uses only loopback. */
    /** Peers come and go. A wildcard receive never fails for lack of peers. A peer whose address
     *  was not added is forgotten once it has gone and none of its messages remain. */
    OPAL_WORKER_SERVER = 1 << 2
};

/** Supplies the address of a peer when the worker first needs it. The bytes need to stay valid only
 *  until the next lookup. The callback runs inside a call on the worker or inside
 *  opal_workers_wait_fd(), and must make neither kind of call. Instead of blocking it can return
 *  OPAL_PENDING, and is then called again at intervals of 50 us to 50 ms. After any other failure
 *  the peer counts as gone. */
typedef opal_status opal_lookup_fn(void *arg, int peer, const void **address, size_t *length);

/** Reports that a peer has gone, before any call fails for that reason. This lets a launcher tell
 *  the first failure from its consequences. The rules of ::opal_lookup_fn apply. */
typedef void opal_lost_fn(void *arg, int peer);

/** Options for opal_worker_create(). Set `size`, and leave the unneeded members zero. */
typedef struct opal_worker_options {
    size_t size;    /**< Set to `sizeof(opal_worker_options)`. */
    unsigned flags; /**< Any of the `OPAL_WORKER_` flags. */
    int id;         /**< The id that peers get from opal_worker_add_peer(): 0 to OPAL_PEER_MAX. */
    int peers;      /**< With `lookup`, the ids 0 to `peers` - 1 exist, including this worker's. */
    opal_lookup_fn *lookup; /**< Supplies peers' addresses on demand (optional). */
    void *lookup_arg;       /**< Passed to `lookup` and `lost`. */
    /** For a rank of a parallel job, the number of the job's ranks on this machine; otherwise 0. A
     *  rank spins longer than other workers before it sleeps. */
    int local_ranks;
    opal_lost_fn *lost; /**< Called when a peer has gone (optional). */
    /** The worker's name in opal_top, or NULL. It is copied, must have no space or control
     *  character, and is visible to every user of the machine. A job's ranks share a name that no
     *  other job has. */
    const char *name;
} opal_worker_options;

/** Creates a worker that uses every transport that works. `options` may be NULL. The worker can
 *  send to itself without an address, and accepts messages from any worker that has its address.
 *  The caller frees it with opal_worker_destroy(); until then it keeps the context alive. */
OPAL_API opal_status opal_worker_create(opal_context *context, const opal_worker_options *options,
                                        opal_worker **worker);

/** Flushes and frees a worker, and returns the result of the flush. The flush takes at most
 *  `transport_base_close_timeout` and ignores interrupts. Whatever its result, pending requests are
 *  then cancelled without running their callbacks. Their public members may still be read, but they
 *  must not be passed to any function. No other thread may be in a call on the worker. Accepts
 *  NULL. */
OPAL_API opal_status opal_worker_destroy(opal_worker *worker);

/** Returns the bytes that another worker needs to reach this one, and their number in `*length`.
 *  They live as long as the worker. They contain a secret, so pass them only to peers. */
OPAL_API const void *opal_worker_address(const opal_worker *worker, size_t *length);

/** Returns opal_worker_address() as a string, for a file or an environment variable. The string is
 *  one word of letters, digits and a colon. It lives as long as the worker, and contains the same
 *  secret. */
OPAL_API const char *opal_worker_address_text(const opal_worker *worker);

/** Adds a peer from its binary or text address, and stores its id unless `peer` is NULL. The link
 *  is made on first use. Adding a peer twice is harmless.
 *
 *  A new worker takes over the id of a worker that has gone, unless the id is a rank's. The call
 *  waits up to 250 ms to learn whether the earlier worker has gone, and fails with OPAL_ERR_EXISTS
 *  if it is still alive. */
OPAL_API opal_status opal_worker_add_peer(opal_worker *worker, const void *address, size_t length,
                                          int *peer);

/** Starts a new link to the worker with the given text address, without waiting. The ids of the two
 *  workers do not matter. Each side knows the other by a new number above OPAL_PEER_MAX, which this
 *  side stores in `*peer`, and forgets the other once it has gone and none of its messages remain.
 *  If the link cannot be made, the requests that name the peer fail. */
OPAL_API opal_status opal_worker_connect(opal_worker *worker, const char *address, int *peer);

/* ---- Blocking calls ---- */

/** Sends a message, and returns when `data` may be reused. If the message is longer than the
 *  transport's eager limit, the call waits for the matching receive. */
OPAL_API opal_status opal_send(opal_worker *worker, opal_envelope to, const void *data,
                               size_t length);

/** Sends a message synchronously, returning only when a receive has taken it. */
OPAL_API opal_status opal_ssend(opal_worker *worker, opal_envelope to, const void *data,
                                size_t length);

/** Sends a message without ever blocking, by copying it to the worker's buffer if it cannot leave
 *  now. If the buffer is full, the call sends nothing and returns OPAL_AGAIN. A message that could
 *  never fit fails with OPAL_ERR_NO_SPACE. opal_worker_flush() reports whether all buffered
 *  messages were delivered. */
OPAL_API opal_status opal_bsend(opal_worker *worker, opal_envelope to, const void *data,
                                size_t length);

/** Receives the oldest message that matches `from`, waiting for one if necessary. `received` may be
 *  NULL. If the message is longer than `capacity`, the call stores the first bytes and returns
 *  OPAL_ERR_TRUNCATED. */
OPAL_API opal_status opal_recv(opal_worker *worker, opal_envelope from, void *buffer,
                               size_t capacity, opal_received *received);

/** A message that opal_probe() has claimed. */
typedef struct opal_message opal_message;

/** Waits for a message that matches `from`, and describes it without receiving it. Returns
 *  OPAL_ERR_TIMEOUT if none arrives in time. If `claimed` is not NULL, the message is hidden from
 *  other receives and probes, and the caller must pass `*claimed` to opal_irecv_claimed(). */
OPAL_API opal_status opal_probe(opal_worker *worker, opal_envelope from, int64_t timeout,
                                opal_received *received, opal_message **claimed);

/** Waits until every member of the job's group has called this function (see <opal/group.h>). In a
 *  job, or on a worker with a `lookup`, the members are the ranks. Otherwise they are the known ids
 *  from 0 up to the first gap, and every id that was added must be below that gap. If a member has
 *  gone, this barrier and all later ones fail on all remaining members. */
OPAL_API opal_status opal_barrier(opal_worker *worker);

/* ---- Requests ---- */

/* See the comment on opal_request. */
#if defined __cplusplus && defined OPAL_IMMOVABLE_REQUESTS
struct opal_immovable_word {
    opal_immovable_word() = default;
    opal_immovable_word(const opal_immovable_word &) = delete;
    opal_immovable_word &operator=(const opal_immovable_word &) = delete;
    uint64_t bits;
};
#define OPAL_REQUEST_WORD_ opal_immovable_word
#else
#define OPAL_REQUEST_WORD_ uint64_t
#endif

/** A non-blocking operation in progress. The caller owns the request and need not initialise it.
 *  The request and its buffer must stay in place until a test, a wait or its callback has shown it
 *  complete. Then `status` and `received` may be read, and the request may be reused. Unless the
 *  worker is thread-safe, reading `status` counts as a test, but makes no progress.
 *
 *  If a C++ program defines `OPAL_IMMOVABLE_REQUESTS` in all its files, copying or moving a request
 *  is a compile error. The layout stays the same. */
typedef struct opal_request {
    opal_status status;     /**< The result; OPAL_PENDING until the request is complete. */
    opal_received received; /**< The message received, or a send's destination and length. */
    OPAL_REQUEST_WORD_ internal[28]; /**< Private to libopal. */
} opal_request;

/** Starts a non-blocking opal_send(). If the call fails, the request is complete with the same
 *  status, and a wait reports it like any other request. */
OPAL_API opal_status opal_isend(opal_worker *worker, opal_envelope to, const void *data,
                                size_t length, opal_request *request);

/** Starts a non-blocking opal_ssend(). A failure completes the request, as in opal_isend(). */
OPAL_API opal_status opal_issend(opal_worker *worker, opal_envelope to, const void *data,
                                 size_t length, opal_request *request);

/** Starts a non-blocking opal_recv(). A failure completes the request, as in opal_isend(). */
OPAL_API opal_status opal_irecv(opal_worker *worker, opal_envelope from, void *buffer,
                                size_t capacity, opal_request *request);

/** A contiguous range of bytes, with the layout of `struct iovec`. */
typedef struct opal_piece {
    void *data;    /**< The first byte. A send only reads the bytes. */
    size_t length; /**< The number of bytes. */
} opal_piece;

/** Works like opal_isend(), but gathers the message from `count` pieces. Pieces may be empty. The
 *  receiver may divide the message differently, or not at all. Both the array and the bytes must
 *  stay in place until the request is complete. */
OPAL_API opal_status opal_isendv(opal_worker *worker, opal_envelope to, const opal_piece *pieces,
                                 size_t count, opal_request *request);

/** Works like opal_irecv(), but scatters the message into `count` pieces. The rules of
 *  opal_isendv() apply to the pieces. */
OPAL_API opal_status opal_irecvv(opal_worker *worker, opal_envelope from, const opal_piece *pieces,
                                 size_t count, opal_request *request);

/** Starts to receive a message that opal_probe() has claimed. The call consumes `message`, unless
 *  an argument is invalid. */
OPAL_API opal_status opal_irecv_claimed(opal_worker *worker, opal_message *message, void *buffer,
                                        size_t capacity, opal_request *request);

/** Makes progress without waiting, and returns the request's status. That is OPAL_PENDING if the
 *  request is not complete. */
OPAL_API opal_status opal_request_test(opal_request *request);

/** Waits until a request is complete, and returns its status. After OPAL_ERR_TIMEOUT the request is
 *  still pending. */
OPAL_API opal_status opal_request_wait(opal_request *request, int64_t timeout);

/** Waits for all requests in an array, which must belong to one worker. Returns OPAL_ERR_TIMEOUT if
 *  some are still pending, and otherwise the first status among them that is not OPAL_OK, if
 *  any. */
OPAL_API opal_status opal_request_wait_all(opal_request *requests, size_t count, int64_t timeout);

/** Waits for any one request in an array, stores its index and returns its status. Each request is
 *  reported only once, and a zero-filled request never. With none left to report, the call fails
 *  with OPAL_ERR_NOT_FOUND. After that failure or a timeout, `*index` is `count`. Repeated calls on
 *  a long array rarely scan all of it again. */
OPAL_API opal_status opal_request_wait_any(opal_request *requests, size_t count, int64_t timeout,
                                           size_t *index);

/** Asks for a request to be cancelled. The caller must still wait for the request. It completes
 *  with OPAL_ERR_CANCELLED and nothing transferred or, if it was already matched, with its normal
 *  result. Cancelling a send that has been announced to the peer needs the peer's answer. */
OPAL_API void opal_request_cancel(opal_request *request);

/** A completion callback. It runs inside a later call that tests or waits on the worker, and never
 *  while another callback of that worker runs. It may make any call on the worker except
 *  opal_worker_destroy(), and may free or reuse the request. If the request failed,
 *  opal_last_error() explains why.
 *
 *  A C++ exception thrown by the callback propagates out of the call that ran it. That call ends as
 *  if interrupted, and the remaining callbacks still run later. */
typedef void opal_done_fn(opal_request *request, void *arg);

/** Arranges for `done` to be called once when a started request is complete. The request may be
 *  complete already. The callback replaces testing or waiting. Both are still allowed if `done`
 *  neither frees nor reuses the request, and they may report the status before `done` has run. */
OPAL_API void opal_request_on_done(opal_request *request, opal_done_fn *done, void *arg);

/* ---- The buffer of opal_bsend() ---- */

/** For sizing the buffer of opal_worker_attach_buffer(). */
enum {
    /** The most bytes that a buffered message takes beyond its length. */
    OPAL_BSEND_OVERHEAD = 384
};

/** Makes opal_bsend() use the caller's memory as its buffer. The memory is in use until the worker
 *  is destroyed or this function is called again. NULL restores the worker's own buffer, of
 *  `transport_base_bsend_buffer` bytes. Fails with OPAL_ERR_STATE while messages are in the
 *  buffer. */
OPAL_API opal_status opal_worker_attach_buffer(opal_worker *worker, void *buffer, size_t size);

/** Waits until all buffered sends have been delivered. Fails with OPAL_ERR_TIMEOUT if some are
 *  still waiting, and with OPAL_ERR_PEER_GONE if some were lost since the last flush. The error
 *  message says how many, and for which peers.
 *
 *  The flush also covers active messages that callbacks have sent, and accesses with
 *  OPAL_RMA_UNTIL_FLUSH. If such an access failed, the call returns its status. Over a network it
 *  also waits until the peers' machines have acknowledged all completed sends. */
OPAL_API opal_status opal_worker_flush(opal_worker *worker, int64_t timeout);

/* ---- Event loops ---- */

/** Makes progress on the worker's messages, and runs callbacks. Returns OPAL_OK as soon as anything
 *  has happened or opal_worker_wake() was called, and OPAL_ERR_TIMEOUT if the timeout expires
 *  first. */
OPAL_API opal_status opal_worker_progress(opal_worker *worker, int64_t timeout);

/** Returns whether an opal_worker_wait() is over. The callback runs after every poll, inside the
 *  worker's lock, so it must be quick and must make no call on the worker. It may read the `status`
 *  of the worker's requests. On a thread-safe worker it may run in any thread that is in a call on
 *  the worker. */
typedef bool opal_ready_fn(void *arg);

/** Makes progress and runs callbacks until `ready` returns true, or fails with OPAL_ERR_TIMEOUT.
 *  The wait may sleep, so only requests and callbacks should change the answer of `ready`. A
 *  callback that runs in another thread is never missed. Consecutive waits that time out share one
 *  period of spinning, and a successful wait starts a new period. */
OPAL_API opal_status opal_worker_wait(opal_worker *worker, opal_ready_fn *ready, void *arg,
                                      int64_t timeout);

/** Returns the file descriptor that a host's poll or epoll loop watches for reading. The worker
 *  owns the descriptor. See opal_worker_arm(). On Windows the result is -1. */
OPAL_API int opal_worker_fd(const opal_worker *worker);

/** Prepares opal_worker_fd() for a sleep. Call this last before sleeping. After OPAL_OK the
 *  descriptor becomes readable when there is work. OPAL_AGAIN means that there is work now: call
 *  opal_worker_progress(), and arm again. */
OPAL_API opal_status opal_worker_arm(opal_worker *worker);

/** Ends the current or next opal_worker_progress(), and makes opal_worker_fd() readable. Any thread
 *  or signal handler may call this, on any worker. */
OPAL_API void opal_worker_wake(opal_worker *worker);

/** Makes every wait on the worker fail with OPAL_ERR_INTERRUPTED, until opal_worker_resume(). Any
 *  thread or signal handler may call this, on any worker. Requests stay pending. A call that does
 *  not need to wait is unaffected, except for opal_worker_progress().
 *
 *  An interrupted blocking call cancels its own request. If the peer does not release that request
 *  within a second, the peer is disconnected. An interrupted collective call fails its group on all
 *  members. */
OPAL_API void opal_worker_interrupt(opal_worker *worker);

/** Ends the effect of opal_worker_interrupt(). Any thread or signal handler may call this, on any
 *  worker. */
OPAL_API void opal_worker_resume(opal_worker *worker);

/** Waits until the host's file descriptor `fd` is readable, or fails with OPAL_ERR_TIMEOUT.
 *  Meanwhile the call makes progress on the process's thread-safe workers, and on the workers that
 *  this thread was the last to create or call. It runs no callbacks. It is not available on
 *  Windows. */
OPAL_API opal_status opal_workers_wait_fd(int fd, int64_t timeout);

/* ---- Peers ---- */

/** Reports that a peer has gone, after the peer's last messages have arrived. The callback runs
 *  under the rules of ::opal_done_fn. */
typedef void opal_gone_fn(void *arg, int peer, const char *reason);

/** Arranges for `gone` to be called once for each peer that has gone or goes later, for any reason.
 *  To detect that, the worker links to every peer. A NULL `gone` stops the calls. */
OPAL_API opal_status opal_worker_on_peer_gone(opal_worker *worker, opal_gone_fn *gone, void *arg);

/** Closes the link to a peer, without waiting for the peer. On return, every request that names the
 *  peer is complete and its buffer may be reused. Each side then sees the other as gone. Messages
 *  that have already arrived can still be received. Disconnecting a peer that has gone is not an
 *  error. */
OPAL_API opal_status opal_worker_disconnect(opal_worker *worker, int peer);

/** Disconnects a peer, drops its unreceived messages, and frees its memory and its id. No
 *  ::opal_gone_fn starts for the peer afterwards. A job's rank cannot be forgotten. */
OPAL_API opal_status opal_worker_forget(opal_worker *worker, int peer);

/** The state of the link to a peer. */
typedef enum opal_peer_state {
    OPAL_PEER_UNUSED,     /**< No link has been started. */
    OPAL_PEER_CONNECTING, /**< The link is being made. */
    OPAL_PEER_LINKED,     /**< The link is up. */
    OPAL_PEER_GONE        /**< The peer has gone. */
} opal_peer_state;

/** A peer's link and traffic, from opal_worker_peer_info(). A large message counts in full as soon
 *  as it is announced, before its data moves. */
typedef struct opal_peer_info {
    size_t size;           /**< The caller sets this to `sizeof(opal_peer_info)`. */
    opal_peer_state state; /**< The state of the link. */
    char transport[36];    /**< The component that carries or carried the link, or "". */
    char detail[512]; /**< The transport's description of the link, or why the peer has gone. */
    char passed_over[1024]; /**< Each better transport and why it is not used, or "". */
    uint64_t messages_sent, /**< Messages sent to the peer. */
        bytes_sent,         /**< Bytes sent to the peer. */
        messages_received,  /**< Messages received from the peer. */
        bytes_received;     /**< Bytes received from the peer. */
    /** Nanoseconds that calls have waited for the peer, without waits of a few microseconds. A wait
     *  that names no request counts for the peer of the newest receive, or else of a large send. */
    int64_t waited;
} opal_peer_info;

/** Fills `info` with a peer's link state and traffic. Set `info->size` first. The call makes no
 *  link. */
OPAL_API opal_status opal_worker_peer_info(opal_worker *worker, int peer, opal_peer_info *info);

OPAL_END_DECLS

#endif
