/* The heap's lock and the host's mutexes on Linux.
 *
 * A robust pthread mutex is not enough. When a thread dies, the kernel marks the mutex that it held
 * or was waiting for as abandoned if the mutex holds that thread's id. Ids repeat between PID
 * namespaces, so killing a waiter in one container would free the lock under its holder in another.
 * A robust mutex also keeps pointers in the shared memory, which the C library follows unchecked.
 *
 * So this lock uses the kernel's robust futexes directly (robust-futex-ABI in the kernel's
 * documentation), and gives each PID namespace its own futex word, called a slot. To lock, a thread
 * first occupies its namespace's slot, which the kernel vacates if the thread dies. It then makes
 * that slot the lock's owner, unless the current owner is another slot that is occupied. To unlock,
 * it vacates the slot.
 *
 * Waiters spin briefly and then poll with short sleeps. Nobody has to wake them, so a death cannot
 * lose a wake-up. */
#include "mca/shmem/heap/lock.h"

#include "opal/util/clock.h"
#include "opal/util/os.h"

#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLOTS = 64, SPINS = 100, FIRST_SLEEP = 16 * 1000, LONGEST_SLEEP = 64 * FIRST_SLEEP };

typedef struct shared {
    _Atomic uint64_t owner;   /* SLOTS * generation + slot; the generation prevents ABA */
    _Atomic uint64_t starved; /* a waiter has waited long, and asks others to yield */
    _Atomic uint64_t slots[SLOTS];
    _Atomic uint64_t namespaces[SLOTS]; /* the PID namespace of each slot, or 0 */
    _Atomic uint64_t arrivals;          /* counts the namespaces that were given a slot */
    _Atomic uint64_t epoch;             /* what a held mutex has in `taken`; 0 until one is taken */
} shared;

_Static_assert(sizeof(shared) <= sizeof(opal__lock_area), "the lock fits its area");

/* A handle's private state. It is in a page that fork() zeroes, because the child may be in another
 * PID namespace. */
typedef struct local {
    _Atomic uint64_t namespace_id; /* 0 until it is known */
    _Atomic int64_t since;         /* when `namespace_id` was read; differs after a fork */
    _Atomic size_t slot;           /* the slot that this namespace last had */
    struct hold {                  /* of the thread that has the lock through this handle */
        struct robust_list_head *list;
        _Atomic uint64_t *slot;
    } held;
} local;

/* ---- This thread, as the kernel knows it ---- */

static struct robust_list_head *kernels_list(void) {
    struct robust_list_head *list;
    size_t size;
    return syscall(SYS_get_robust_list, 0, &list, &size) == 0 ? list : NULL;
}

static void use_a_robust_mutex(void) {
    pthread_mutexattr_t robust;
    pthread_mutex_t mutex;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    if (pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST) == 0 &&
        pthread_mutex_init(&mutex, &robust) == 0) {
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
        pthread_mutex_destroy(&mutex);
    }
    pthread_mutexattr_destroy(&robust);
}

/* The list that the C library registered for this thread, or NULL. The lock uses only
 * list_op_pending, which the C library needs only while it locks or unlocks a robust mutex.
 * musl registers a list at the first use of such a mutex, in each thread and after each fork. */
static struct robust_list_head *registered_list(void) {
    struct robust_list_head *list = kernels_list();
    if (list)
        return list;
    use_a_robust_mutex();
    return kernels_list();
}

bool opal__lock_survives_death(void) {
    return registered_list() != NULL;
}

static _Thread_local struct thread {
    struct robust_list_head *list, stand_in; /* `stand_in` is a dummy, used if there is no list */
    uint32_t id;
    int64_t since;      /* the handle's `since` when `id` was last read */
    opal__mutex *first; /* the first heap mutex in `list` */
} this_thread;

static void relink(struct robust_list_head *list, opal__mutex *earlier, opal__mutex *from,
                   opal__mutex *to);

__attribute__((noinline)) static void identify(struct thread *thread, int64_t since) {
    /* gettid() without a system call, for a thread that alternates between heaps. Linux defines a
     * thread's CPU clock id as the complement of its thread id, above three bits for the kind of
     * clock. */
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    uint32_t id = ~(uint32_t)clock >> 3;
    /* Look up the robust list again in a new thread or a forked child, and unlink the parent's
     * mutexes, which musl leaves in a child's list. musl also clears `futex_offset`, which reveals
     * a child that has its parent's id in a new PID namespace. */
    if (id != thread->id || (thread->list != &thread->stand_in && !thread->list->futex_offset)) {
        thread->list = registered_list();
        if (thread->list && thread->first)
            relink(thread->list, NULL, thread->first, NULL);
        thread->list = thread->list ? thread->list : &thread->stand_in;
    }
    thread->id = id;
    thread->since = since;
}

/* Tells the kernel which slot to vacate if this thread dies while occupying it; NULL for none. */
static void watch(struct robust_list_head *list, _Atomic uint64_t *slot) {
    /* The kernel reads this on our own thread, as a signal handler would. */
    atomic_signal_fence(memory_order_seq_cst);
    list->list_op_pending = slot ? (void *)((char *)slot - list->futex_offset) : NULL;
    atomic_signal_fence(memory_order_seq_cst);
}

/* ---- Slots ---- */

/* An occupied slot holds a thread's id followed by its complement. The kernel overwrites the id
 * when the thread dies, which makes the slot read as vacant. So do stray writes. */
static uint64_t occupant(uint32_t thread) {
    uint32_t halves[2] = {thread, ~thread};
    uint64_t slot;
    memcpy(&slot, halves, sizeof slot);
    return slot;
}

static bool is_occupied(uint64_t slot) {
    uint32_t halves[2];
    memcpy(halves, &slot, sizeof slot);
    return halves[0] == ~halves[1] && halves[0] != 0 && halves[0] <= FUTEX_TID_MASK;
}

static uint64_t namespace_id(void) {
    struct stat file;
    if (stat("/proc/self/ns/pid", &file) == 0)
        return file.st_ino;
    /* Without /proc, use a random id. A namespace that has several slots is harmless. */
    uint64_t id;
    return opal__os_random(&id, sizeof id) == OPAL_OK ? id | 1 : 1;
}

/* Assigns slots round-robin, since namespaces come and go. A namespace whose slot is reassigned
 * notices before its next attempt to lock, and claims another. */
__attribute__((noinline)) static size_t claim_slot(shared *area, local *ours) {
    if (!ours->namespace_id) {
        ours->since = opal__now();
        ours->namespace_id = namespace_id();
    }
    uint64_t id = ours->namespace_id;
    size_t slot = 0;
    while (slot < SLOTS && area->namespaces[slot] != id)
        slot++;
    if (slot == SLOTS) {
        slot = area->arrivals++ % SLOTS;
        area->namespaces[slot] = id;
    }
    ours->slot = slot;
    return slot;
}

static _Atomic uint64_t *our_slot(shared *area, local *ours) {
    uint64_t id = ours->namespace_id;
    size_t slot = ours->slot;
    return &area->slots[id && area->namespaces[slot] == id ? slot : claim_slot(area, ours)];
}

static void vacate_slot(struct hold hold) {
    /* Pairs with the loads of a slot in try_lock() and become_owner(). */
    atomic_store_explicit(hold.slot, 0, memory_order_release);
    watch(hold.list, NULL);
}

/* A holder occupies its slot from before it becomes the owner until it unlocks or dies. So if the
 * owner's slot is ours or vacant, the previous holder is finished, and the compare-and-swap picks
 * one successor. */
static bool become_owner(shared *area, _Atomic uint64_t *slot) {
    /* Fast path for a single namespace: slot 0 starts as the owner. A second namespace increments
     * `arrivals` before it reads slot 0, and we occupied slot 0 before reading `arrivals`, so at
     * least one of us sees the other. */
    if (slot == area->slots && atomic_load(&area->arrivals) == 1)
        return true;
    uint64_t owner = atomic_load(&area->owner);
    _Atomic uint64_t *theirs = &area->slots[owner % SLOTS];
    uint64_t next = (owner / SLOTS + 1) * SLOTS + (uint64_t)(slot - area->slots);
    return (theirs == slot || !is_occupied(atomic_load(theirs))) &&
           atomic_compare_exchange_strong(&area->owner, &owner, next);
}

static bool try_lock(void *handle) {
    const opal__lock *lock = handle;
    shared *area = (shared *)lock->area;
    local *ours = lock->local;
    _Atomic uint64_t *slot = our_slot(area, ours);
    struct thread *thread = &this_thread;
    __asm__("" : "+r"(thread)); /* or GCC calls __tls_get_addr() for each use */
    if (thread->since != ours->since)
        identify(thread, ours->since);

    struct hold hold = {thread->list, slot};
    uint64_t before = atomic_load(hold.slot);
    if (before && is_occupied(before))
        return false;
    watch(hold.list, hold.slot);
    if (!atomic_compare_exchange_strong(hold.slot, &before, occupant(thread->id))) {
        watch(hold.list, NULL);
        return false;
    }

    if (!become_owner(area, hold.slot)) {
        vacate_slot(hold);
        return false;
    }
    ours->held = hold;
    return true;
}

/* ---- Waiting ---- */

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#endif
}

static void sleep_for(long nanoseconds) {
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

__attribute__((noinline)) static opal_status
keep_trying(bool (*attempt)(void *arg), void *arg, _Atomic uint64_t *starved, int64_t timeout) {
    /* A thread that relocks immediately would starve the sleeping waiters, so it yields when
     * `starved` is set. It also clears the flag, because the waiter that set it may have died. */
    if (timeout > 0 && atomic_load(starved) && atomic_exchange(starved, 0))
        sleep_for(LONGEST_SLEEP);

    for (int i = 0; i < SPINS; i++) {
        if (attempt(arg))
            return OPAL_OK;
        relax();
    }

    int64_t deadline = opal__deadline(timeout);
    for (long length = FIRST_SLEEP; opal__now() < deadline;) {
        if (length < LONGEST_SLEEP)
            length *= 2;
        else
            atomic_store(starved, 1);
        sleep_for(length);
        if (attempt(arg))
            return OPAL_OK;
    }
    return OPAL_ERR_TIMEOUT;
}

/* ---- The lock ---- */

opal_status opal__lock_open(opal__lock *lock, opal__lock_area *area, uint64_t key) {
    (void)key;
    void *page =
        mmap(NULL, sizeof(local), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return OPAL_FAIL_ERRNO("cannot map a page for the heap's lock");
    /* This fails before Linux 4.14. A forked child that uses the inherited handle then keeps its
     * parent's slot and thread id, so the kernel does not release the lock if that child dies. */
    madvise(page, sizeof(local), MADV_WIPEONFORK);
    *lock = (opal__lock){.area = area, .local = page};
    return OPAL_OK;
}

void opal__lock_close(opal__lock *lock) {
    if (lock->local)
        munmap(lock->local, sizeof(local));
}

void opal__lock_reset(opal__lock_area *area) {
    memset(area, 0, sizeof *area);
}

__attribute__((flatten)) opal_status opal__lock_acquire(opal__lock *lock, int64_t timeout) {
    shared *area = (shared *)lock->area;
    if (!atomic_load(&area->starved) && try_lock(lock))
        return OPAL_OK;
    return keep_trying(try_lock, lock, &area->starved, timeout);
}

void opal__lock_release(opal__lock *lock) {
    vacate_slot(((local *)lock->local)->held);
}

/* ---- Mutexes ----
 *
 * A mutex is held while the host's code runs, and that code may need list_op_pending for a heap
 * call or a robust pthread mutex. So a mutex's slot is linked into the thread's robust list
 * instead.
 *
 * A mutex has one slot for all namespaces. The slot is occupied and linked, or vacated and
 * unlinked, only under the heap's lock, which the kernel releases after it has walked the list. So
 * a dying thread's list never includes a slot that another thread occupies. */

/* An entry of a robust list. musl's are not aligned. */
typedef struct __attribute__((packed, may_alias)) entry {
    char *next; /* the C library may set the lowest bit */
} entry;

/* Whether a list entry fits in a mutex's `links`. The C library decides how far after its futex
 * word an entry is: 20 to 32 bytes in known libraries. It may also write a back pointer just before
 * the entry. */
static bool has_room_for_entries(const struct robust_list_head *list) {
    long at = (long)offsetof(opal__mutex, slot) - list->futex_offset, size = sizeof(entry);
    return at - size >= (long)offsetof(opal__mutex, links) &&
           at + size <= (long)sizeof(opal__mutex);
}

/* NULL stands for the end of the list, which is its head. */
static entry *entry_of(struct robust_list_head *list, opal__mutex *mutex) {
    return mutex ? (entry *)((char *)&mutex->slot - list->futex_offset) : (entry *)list;
}

/* Changes the link after `earlier` from `from` to `to`. Heap mutexes stay at the end of the list,
 * after the C library's entries, so its back pointers remain valid. A link inside a heap mutex is
 * never read here, because another process could have overwritten it. */
static void relink(struct robust_list_head *list, opal__mutex *earlier, opal__mutex *from,
                   opal__mutex *to) {
    entry *at = entry_of(list, earlier);
    while (!earlier && at->next != (char *)entry_of(list, from) && at->next != (char *)list)
        at = (entry *)(at->next - (uintptr_t)at->next % 2);
    atomic_signal_fence(memory_order_seq_cst); /* as in watch() */
    at->next = (char *)entry_of(list, to);
    atomic_signal_fence(memory_order_seq_cst);
    if (!earlier)
        this_thread.first = to;
}

/* A mutex that was taken before opal__lock_reset() has another epoch. */
static bool is_held(const opal__hold *hold) {
    uint64_t taken = atomic_load(&hold->mutex->taken);
    return taken && taken == atomic_load(&((shared *)hold->lock->area)->epoch) &&
           is_occupied(atomic_load(&hold->mutex->slot));
}

typedef struct waiter {
    const opal__hold *hold;
    int64_t deadline;
} waiter;

/* Succeeds if the mutex is free. The heap's lock is then held, so the mutex stays free. */
static bool reserve_mutex(void *arg) {
    const waiter *self = arg;
    opal__lock *lock = self->hold->lock;
    if (is_held(self->hold) || opal__lock_acquire(lock, opal__time_left(self->deadline)))
        return false;
    if (!is_held(self->hold))
        return true;
    opal__lock_release(lock);
    return false;
}

opal_status opal__mutex_acquire(opal__hold *hold, opal__mutex *earlier, int64_t timeout,
                                bool *holder_died) {
    opal__mutex *mutex = hold->mutex;
    waiter self = {hold, timeout == INT64_MAX ? INT64_MAX : opal__deadline(timeout)};
    opal_status status = keep_trying(reserve_mutex, &self, &mutex->starved, timeout);
    if (status)
        return status;

    struct robust_list_head *list = this_thread.list;
    if (has_room_for_entries(list)) {
        entry_of(list, mutex)->next = (char *)list;
        relink(list, earlier, NULL, mutex);
    } else if (list != &this_thread.stand_in) {
        opal__lock_release(hold->lock);
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                         "this C library's robust futex offset, %ld, does not fit a heap's mutex",
                         list->futex_offset);
    }

    shared *area = (shared *)hold->lock->area;
    if (!atomic_load(&area->epoch))
        atomic_store(&area->epoch, (uint64_t)opal__now() | 1);
    atomic_store(&mutex->slot, occupant(this_thread.id));
    *holder_died = atomic_exchange(&mutex->taken, atomic_load(&area->epoch)) != 0;
    opal__lock_release(hold->lock);
    return OPAL_OK;
}

bool opal__mutex_release(const opal__hold *hold, opal__mutex *earlier, opal__mutex *later,
                         bool abandon) {
    opal__mutex *mutex = hold->mutex;
    opal__lock_acquire(hold->lock, INT64_MAX);
    bool intact = is_held(hold) && atomic_load(&mutex->slot) == occupant(this_thread.id);
    if (intact && !abandon)
        atomic_store(&mutex->taken, 0);
    if (intact)
        atomic_store(&mutex->slot, 0);
    if (has_room_for_entries(this_thread.list))
        relink(this_thread.list, earlier, mutex, later);
    opal__lock_release(hold->lock);
    return intact;
}
