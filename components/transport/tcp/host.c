/*
 * Access to the host's buffers, which may be in pieces and may have bad addresses: I/O vectors,
 * checked copies and probes.
 */
#include "components/transport/tcp/tcp.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

size_t opal__tcp_vector_add_host(tcp_vector *vector, opal_transfer *host, size_t offset,
                                 size_t size) {
    size_t added = 0;
    while (added < size && vector->count < TCP_VECTOR_MAX - 1) {
        opal_piece run = opal_transfer_at(host, offset + added);
        run.length = tcp_min(run.length, size - added);
        tcp_vector_add(vector, run.data, run.length);
        added += run.length;
    }
    return added;
}

static void copy_unchecked(const tcp_vector *host, char *own, bool to_host) {
    for (size_t i = 0; i < host->count; own += host->parts[i++].iov_len) {
        void *part = host->parts[i].iov_base;
        memcpy(to_host ? part : own, to_host ? own : part, host->parts[i].iov_len);
    }
}

/*
 * A checked copy: the kernel copies within this process, so a bad address is an error and not a
 * crash. The host's buffer is the system call's local side, which accepts any memory that send()
 * and recv() do. If a sandbox forbids the call, this falls back to memcpy().
 */
static bool copy(opal_transfer *host, size_t offset, char *own, size_t size, bool to_host) {
    for (size_t done = 0, step; done < size; done += step) {
        tcp_vector local;
        local.count = 0;
        step = opal__tcp_vector_add_host(&local, host, offset + done, size - done);
        struct iovec remote = {own + done, step};
        ssize_t copied = (to_host ? process_vm_readv : process_vm_writev)(
            getpid(), local.parts, local.count, &remote, 1, 0);
        if (copied < 0 && errno != EFAULT)
            copy_unchecked(&local, own + done, to_host);
        else if (copied != (ssize_t)step)
            return false;
    }
    return true;
}

bool opal__tcp_copy_from_host(void *to, opal_transfer *from, size_t offset, size_t size) {
    /* Valgrind does not see the kernel's write, and a failed copy must leave defined bytes. */
    memset(to, 0, size);
    return copy(from, offset, to, size, false);
}

bool opal__tcp_copy_to_host(opal_transfer *to, size_t offset, const void *from, size_t size) {
    return copy(to, offset, (char *)from, size, true);
}

/* ---- Probes ---- */

/* No system protects memory in smaller units. */
enum { PAGE_LEAST = 4096 };

/*
 * Tests an address with futex operations that wake nobody: one only compares the word, and the
 * other adds 0 to it.
 */
static bool touch_word(void *byte, bool write) {
    uint32_t own = 0;
    char *word = (char *)byte - (uintptr_t)byte % sizeof own;
    long result = write ? syscall(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
                                  FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 2047))
                        : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &own, 0);
    return result >= 0 || errno != EFAULT;
}

/*
 * Has the kernel read or write the vector's single bytes, and empties the vector. If
 * process_vm_readv() and process_vm_writev() are forbidden, it makes one futex call per byte.
 */
static bool touch(tcp_vector *bytes, bool write) {
    unsigned char own[TCP_VECTOR_MAX] = {0};
    size_t count = bytes->count;
    bytes->count = 0;
    ssize_t copied = (write ? process_vm_readv : process_vm_writev)(
        getpid(), bytes->parts, count, &(struct iovec){own, count}, 1, 0);
    if (copied >= 0 || errno == EFAULT)
        return copied == (ssize_t)count;
    for (size_t i = 0; i < count; i++)
        if (!touch_word(bytes->parts[i].iov_base, write))
            return false;
    return true;
}

bool opal__tcp_probe_host(opal_transfer *host, size_t offset, size_t size, bool write) {
    tcp_vector bytes;
    bytes.count = 0;
    for (size_t done = 0; done < size;) {
        opal_piece run = opal_transfer_at(host, offset + done);
        tcp_vector_add(&bytes, run.data, 1);
        done += tcp_min(run.length, PAGE_LEAST - (uintptr_t)run.data % PAGE_LEAST);
        if ((bytes.count == TCP_VECTOR_MAX || done >= size) && !touch(&bytes, write))
            return false;
    }
    return true;
}

void opal__tcp_copy_probed(opal_transfer *host, size_t offset, void *own, size_t size,
                           bool to_host) {
    for (size_t done = 0, step; done < size; done += step) {
        opal_piece run = opal_transfer_at(host, offset + done);
        step = tcp_min(run.length, size - done);
        char *at = (char *)own + done;
        memcpy(to_host ? run.data : at, to_host ? at : run.data, step);
    }
}
