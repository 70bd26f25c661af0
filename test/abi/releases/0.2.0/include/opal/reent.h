/** @file
 *  Per-work-item state for device code, which has no thread-local storage.
 *
 *  This header compiles as C11, OpenCL C and CUDA, and needs no other libopal header on a device.
 *  The host passes a kernel one scratch buffer, aligned to 16 bytes, in which each work-item has a
 *  slice:
 *
 *      buffer:  header | a stamp for each work-item | slice 0 | slice 1 | ...
 *      slice:   scratch stack, growing upwards -->  | block | the runtime's extra bytes
 *
 *  A stamp records the launch in which its block was last initialised. The stamps are outside the
 *  slices, so that an overwritten block is never mistaken for an unused one.
 *
 *  The host calls opal_reent_plan() once, opal_reent_begin() before each launch, and
 *  opal_reent_report() after it. Any host thread may call those three. Launches that overlap in
 *  time need separate buffers. */
#ifndef OPAL_REENT_H
#define OPAL_REENT_H

/* ---- What differs between the languages ---- */

#if defined(__OPENCL_C_VERSION__) || defined(__OPENCL_VERSION__)
typedef uint opal_reent_u32;
typedef ulong opal_reent_u64;
#define OPAL_REENT_GLOBAL __global
#define OPAL_REENT_FUNCTION_ static inline
#define OPAL_REENT_COUNT_(counter) atomic_inc(counter)
#define OPAL_REENT_ID_(axis, index) (get_global_id(index) - get_global_offset(index))

#else
#include <stdint.h>
/** A 32-bit unsigned integer, in every language. */
typedef uint32_t opal_reent_u32;
/** A 64-bit unsigned integer, in every language. */
typedef uint64_t opal_reent_u64;
/** The address space of the scratch buffer: `__global` in OpenCL C, and otherwise empty. */
#define OPAL_REENT_GLOBAL

#if defined(__CUDACC__)
#define OPAL_REENT_FUNCTION_ static inline __device__
#define OPAL_REENT_COUNT_(counter) atomicAdd(counter, 1u)
#define OPAL_REENT_ID_(axis, index) ((opal_reent_u64)blockIdx.axis * blockDim.axis + threadIdx.axis)
#else
#define OPAL_REENT_FUNCTION_ static inline
#define OPAL_REENT_COUNT_(counter) __atomic_fetch_add(counter, 1u, __ATOMIC_RELAXED)
#endif

#if defined(__AMDGCN__) && !defined(__CUDACC__)
#define OPAL_REENT_ID_(axis, index)                           \
    ((opal_reent_u64)__builtin_amdgcn_workgroup_id_##axis() * \
         __builtin_amdgcn_workgroup_size_##axis() +           \
     __builtin_amdgcn_workitem_id_##axis())
#elif __STDC_HOSTED__
#define OPAL_REENT_HOST_
#endif
#endif

/* Inlining a function that returns a struct leaves an intrinsic that Oclgrind cannot run. */
#ifdef __SPIR__
#define OPAL_REENT_FINDER_ OPAL_REENT_FUNCTION_ __attribute__((noinline))
#else
#define OPAL_REENT_FINDER_ OPAL_REENT_FUNCTION_
#endif

/* ---- What the host and the device share ---- */

/** The first word of a scratch buffer: "REENT" and the version of the layout. */
#define OPAL_REENT_MAGIC 0x5245454e54000001u

/** The kinds of fault in a launch. */
enum {
    OPAL_REENT_NO_FAULT,    /**< Nothing went wrong. */
    OPAL_REENT_OVERFLOW,    /**< A push did not fit on the stack. */
    OPAL_REENT_OVERWRITTEN, /**< The block's marker was overwritten. */
    OPAL_REENT_OUTSIDE,     /**< The work-item is outside the grid that the host declared. */
    OPAL_REENT_BAD_POP      /**< A popped pointer was not on the work-item's stack. */
};

/** The first fault of a launch, and the number of faults. */
typedef struct opal_reent_fault {
    opal_reent_u32 count; /**< The number of faults in the launch. */
    opal_reent_u32 kind;  /**< The kind of the first, such as OPAL_REENT_OVERFLOW. */
    opal_reent_u64 id[3]; /**< Its work-item's global id, minus the launch's global offset. */
} opal_reent_fault;

/** The start of a scratch buffer. The host functions fill it in, and callers only read it. */
typedef struct opal_reent_header {
    opal_reent_u64 magic;       /**< OPAL_REENT_MAGIC. */
    opal_reent_u64 buffer_size; /**< The bytes to allocate on the device. */
    opal_reent_u64 items;       /**< The number of slices. */
    opal_reent_u64 stack_size;  /**< The bytes in each stack. */
    opal_reent_u64 slice_size;  /**< The bytes in each slice. */
    opal_reent_u64 slices;      /**< The offset of the first slice. */
    opal_reent_u64 launch;      /**< A number that differs for each launch. */
    opal_reent_u64 seed;        /**< The launch's random seed. */
    opal_reent_u64 grid[3];     /**< The launch's work-items in each dimension. */
    opal_reent_fault fault;     /**< What went wrong in the launch. */
} opal_reent_header;

/** A work-item's state. At its first use in each launch it is zeroed, and `seed` is set. */
typedef struct opal_reent_block {
    opal_reent_u64 marker;     /**< Private. It comes first, to catch a stack overrun. */
    opal_reent_u32 stack_used; /**< Private. */
    int error;                 /**< For the runtime's errno. */
    opal_reent_u64 seed;       /**< Derived from the launch's seed; differs for each work-item. */
    opal_reent_u64 token;      /**< For a tokeniser's position. */
} opal_reent_block;

/** A work-item's handle, passed by value. If `block` is null there is no usable state, because a
 *  fault has been reported or the buffer has no header. All functions accept such a handle. */
typedef struct opal_reent {
    OPAL_REENT_GLOBAL opal_reent_block *block;   /**< The work-item's state, or null. */
    OPAL_REENT_GLOBAL opal_reent_header *header; /**< The start of the scratch buffer. */
    opal_reent_u64 item; /**< The work-item's index: x + width * (y + height * z). */
} opal_reent;

/* The marker depends on the launch and the work-item, so that neither an earlier launch's marker
 * nor a copy of another work-item's passes the check. */
#define OPAL_REENT_MARKER_(header, item) (((header)->launch + (item)) ^ 0xb10cb10cb10cb10cu)

/* ---- On the device, or on host threads ---- */

OPAL_REENT_FUNCTION_ void opal_reent_fault_(OPAL_REENT_GLOBAL opal_reent_header *header,
                                            opal_reent_u32 kind, opal_reent_u64 x, opal_reent_u64 y,
                                            opal_reent_u64 z) {
    /* Only the first to count writes the rest, and the host reads it after the launch. */
    if (OPAL_REENT_COUNT_(&header->fault.count) != 0)
        return;
    header->fault.kind = kind;
    header->fault.id[0] = x;
    header->fault.id[1] = y;
    header->fault.id[2] = z;
}

OPAL_REENT_FUNCTION_ void opal_reent_blame_(opal_reent self, opal_reent_u32 kind) {
    opal_reent_u64 width = self.header->grid[0], height = self.header->grid[1];
    opal_reent_u64 row = self.item / width, plane = row / height;
    opal_reent_fault_(self.header, kind, self.item % width, row - plane * height, plane);
}

/* The output function of SplitMix64, a bijection. */
OPAL_REENT_FUNCTION_ opal_reent_u64 opal_reent_mix_(opal_reent_u64 bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

/** Returns whether the work-item's block is intact, and reports a fault if it was overwritten.
 *  Finding the state, pushing and popping check too. Call this last in a kernel, to cover what the
 *  kernel wrote after those calls. */
OPAL_REENT_FUNCTION_ int opal_reent_check(opal_reent self) {
    if (!self.block)
        return 0;
    if (self.block->marker == OPAL_REENT_MARKER_(self.header, self.item) &&
        self.block->stack_used <= self.header->stack_size)
        return 1;
    opal_reent_blame_(self, OPAL_REENT_OVERWRITTEN);
    return 0;
}

/** Returns the state of the work-item at (x, y, z). This is for code that has no launch geometry,
 *  such as a host thread. Only one thread at a time may act as a given work-item. */
OPAL_REENT_FINDER_ opal_reent opal_reent_at(OPAL_REENT_GLOBAL void *scratch, opal_reent_u64 x,
                                            opal_reent_u64 y, opal_reent_u64 z) {
    OPAL_REENT_GLOBAL opal_reent_header *header = (OPAL_REENT_GLOBAL opal_reent_header *)scratch;
    opal_reent self = {0, header, 0};
    if (!header || header->magic != OPAL_REENT_MAGIC)
        return self;
    if (x >= header->grid[0] || y >= header->grid[1] || z >= header->grid[2]) {
        opal_reent_fault_(header, OPAL_REENT_OUTSIDE, x, y, z);
        return self;
    }

    self.item = x + header->grid[0] * (y + header->grid[1] * z);
    OPAL_REENT_GLOBAL char *slice =
        (OPAL_REENT_GLOBAL char *)scratch + header->slices + self.item * header->slice_size;
    self.block = (OPAL_REENT_GLOBAL opal_reent_block *)(slice + header->stack_size);

    OPAL_REENT_GLOBAL opal_reent_u64 *stamps = (OPAL_REENT_GLOBAL opal_reent_u64 *)(header + 1);
    if (stamps[self.item] != header->launch) {
        stamps[self.item] = header->launch;
        for (opal_reent_u64 i = header->stack_size; i < header->slice_size; i++)
            slice[i] = 0;
        self.block->marker = OPAL_REENT_MARKER_(header, self.item);
        self.block->seed = opal_reent_mix_(opal_reent_mix_(header->seed) + self.item);
    } else if (!opal_reent_check(self)) {
        self.block = 0;
    }
    return self;
}

#ifdef OPAL_REENT_ID_
/** Returns the calling work-item's state, in a launch of one to three dimensions. This function
 *  exists only in device code. */
OPAL_REENT_FINDER_ opal_reent opal_reent_self(OPAL_REENT_GLOBAL void *scratch) {
    return opal_reent_at(scratch, OPAL_REENT_ID_(x, 0), OPAL_REENT_ID_(y, 1), OPAL_REENT_ID_(z, 2));
}
#endif

/** Returns the runtime's own `extra_size` bytes, or null if the handle has no block. The bytes are
 *  aligned to 16, and are zeroed with the block. */
OPAL_REENT_FUNCTION_ OPAL_REENT_GLOBAL void *opal_reent_extra(opal_reent self) {
    return self.block ? self.block + 1 : self.block;
}

/** Allocates `size` uninitialised bytes, aligned to 16, on the work-item's stack. If they do not
 *  fit, reports a fault and returns null. */
OPAL_REENT_FUNCTION_ OPAL_REENT_GLOBAL void *opal_reent_push(opal_reent self, opal_reent_u64 size) {
    if (!opal_reent_check(self))
        return 0;
    /* The room is a multiple of 16, so what fits also fits when rounded up. */
    opal_reent_u64 room = self.header->stack_size - self.block->stack_used;
    if (size > room) {
        opal_reent_blame_(self, OPAL_REENT_OVERFLOW);
        return 0;
    }
    self.block->stack_used += (opal_reent_u32)((size + 15) / 16 * 16);
    return (OPAL_REENT_GLOBAL char *)self.block - room;
}

/** Frees the result of one opal_reent_push(), and everything pushed after it. Accepts null. */
OPAL_REENT_FUNCTION_ void opal_reent_pop(opal_reent self, OPAL_REENT_GLOBAL void *pushed) {
    if (!pushed || !opal_reent_check(self))
        return;
    opal_reent_u64 bottom = (opal_reent_u64)(uintptr_t)self.block - self.header->stack_size;
    opal_reent_u64 used = (opal_reent_u64)(uintptr_t)pushed - bottom;
    if (used > self.block->stack_used || used % 16 != 0)
        opal_reent_blame_(self, OPAL_REENT_BAD_POP);
    else
        self.block->stack_used = (opal_reent_u32)used;
}

/** Returns the work-item's next random number (SplitMix64), or 0 if the handle has no block. */
OPAL_REENT_FUNCTION_ opal_reent_u64 opal_reent_random(opal_reent self) {
    return self.block ? opal_reent_mix_(self.block->seed += 0x9e3779b97f4a7c15u) : 0;
}

/* ---- On the host: these are in libopal, and any thread may call them ---- */

#ifdef OPAL_REENT_HOST_
#include <opal/device.h>

OPAL_BEGIN_DECLS

/** Options for opal_reent_plan(). Set `size`, and leave the unneeded members zero. `stack_size` and
 *  `extra_size` are rounded up to a multiple of 16, and must be under 4 GiB. */
typedef struct opal_reent_options {
    size_t size; /**< Set to `sizeof(opal_reent_options)`. */
    /** The number of work-items in the largest launch. 0 means as many as fit but, with a `device`,
     *  at most one full work-group for each compute unit. */
    uint64_t items;
    uint64_t stack_size; /**< The bytes of scratch stack for each work-item. */
    uint64_t extra_size; /**< The bytes of the runtime's own state for each work-item. */
    uint64_t max_bytes;  /**< A limit on the buffer's size, or 0 for none. */
    /** An inventory's entry or view, or NULL. Its largest allocation, or else its memory size, also
     *  limits the buffer. */
    const opal_device *device;
} opal_reent_options;

/** Computes the layout of a scratch buffer into `header`. The caller allocates
 *  `header->buffer_size` bytes, and need not clear them. If the buffer would exceed a limit, the
 *  call fails with OPAL_ERR_NO_SPACE, and the error message says what would fit. */
OPAL_API opal_status opal_reent_plan(const opal_reent_options *options, opal_reent_header *header);

/** Prepares a planned header for a launch. `grid` has the number of work-items in each of 1 to 3
 *  `dimensions`. Copy the header to the start of the buffer before the launch. Equal seeds produce
 *  equal random numbers. Fails with OPAL_ERR_NO_SPACE if the grid has more work-items than were
 *  planned. */
OPAL_API opal_status opal_reent_begin(opal_reent_header *header, unsigned dimensions,
                                      const size_t *grid, uint64_t seed);

/** Checks a launch for faults, given the first `size` bytes of its buffer, copied back to the host.
 *  The header is enough; the call also checks any markers in the bytes after it. After a fault the
 *  error message names the work-item. The status is then OPAL_ERR_NO_SPACE for an overflow,
 *  OPAL_ERR_DAMAGED for an overwritten marker, and otherwise OPAL_ERR_ARGUMENT. `fault` may be
 *  NULL. */
OPAL_API opal_status opal_reent_report(const void *buffer, size_t size, opal_reent_fault *fault);

OPAL_END_DECLS
#endif

#endif
