#include "mca/base/turn.h"

#include "opal/util/fast.h"

typedef struct waiter {
    opal__list node;
    uintptr_t thread;
    const opal__framework *wanted;
} waiter;

void opal__turns_init(opal_context *context) {
    /* Recursive, because the log callback runs under the lock, and a host's garbage collector may
     * call libopal at any point. */
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&context->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
    pthread_cond_init(&context->turn_ended, NULL);
    opal__list_init(&context->waiters);
}

void opal__turns_destroy(opal_context *context) {
    pthread_cond_destroy(&context->turn_ended);
    pthread_mutex_destroy(&context->lock);
}

void opal__context_lock(opal_context *context) {
    pthread_mutex_lock(&context->lock);
}

void opal__context_unlock(opal_context *context) {
    pthread_mutex_unlock(&context->lock);
}

opal_status opal__context_leave(opal_context *context, opal_status status) {
    if (context->arena.exhausted)
        status = OPAL_FAIL(OPAL_ERR_NO_MEMORY,
                           "out of memory; this context is incomplete, so destroy it");
    opal__context_unlock(context);
    return status;
}

/* The thread that `thread` waits for, or 0. */
static uintptr_t awaited_by(opal_context *context, uintptr_t thread) {
    OPAL_LIST_EACH (node, &context->waiters) {
        const waiter *each = OPAL_CONTAINER(node, waiter, node);
        if (each->thread == thread)
            return each->wanted->holder;
    }
    return 0;
}

/* Detects deadlock: follows the chain of waiting threads from `thread`, and returns whether it
 * reaches this one. The chain is finite, because no thread starts a wait that would form a
 * cycle. */
static bool waits_for_this_thread(opal_context *context, uintptr_t thread) {
    while (thread && thread != opal__thread())
        thread = awaited_by(context, thread);
    return thread != 0;
}

opal_status opal__turn_take(opal__framework *framework) {
    opal_context *context = framework->base.self.context;
    waiter self = {.thread = opal__thread(), .wanted = framework};
    bool again = framework->holder == self.thread && framework->calls == 0;
    while (!again && (framework->holder || context->reloader)) {
        if (context->reloader == self.thread)
            return OPAL_FAIL(OPAL_ERR_STATE, "a validate call cannot use %s", framework->name);
        if (waits_for_this_thread(context, framework->holder))
            return OPAL_FAIL(OPAL_ERR_STATE,
                             "a %s component cannot use %s while it starts or changes, not even "
                             "through another framework",
                             framework->name, framework->name);
        opal__list_append(&context->waiters, &self.node);
        pthread_cond_wait(&context->turn_ended, &context->lock);
        opal__list_remove(&self.node);
    }
    framework->holder = self.thread;
    framework->depth++;
    return OPAL_OK;
}

void opal__turn_give(opal__framework *framework) {
    if (--framework->depth > 0)
        return;
    framework->holder = 0;
    pthread_cond_broadcast(&framework->base.self.context->turn_ended);
}

opal_status opal__turn_take_all(opal_context *context) {
    for (;;) {
        bool taken = context->reloader != 0, own = context->reloader == opal__thread();
        for (const opal__framework *each = context->frameworks; each; each = each->next) {
            taken |= each->holder != 0;
            own |= each->holder == opal__thread();
        }
        if (own)
            return OPAL_FAIL(OPAL_ERR_STATE,
                             "a context cannot be reloaded from inside a component's call");
        if (!taken)
            break;
        pthread_cond_wait(&context->turn_ended, &context->lock);
    }
    context->reloader = opal__thread();
    return OPAL_OK;
}

void opal__turn_give_all(opal_context *context) {
    context->reloader = 0;
    pthread_cond_broadcast(&context->turn_ended);
}
