/* Per-work-item state for device code, which has no thread-local storage.
 *
 * This header needs no other on a device, and compiles as C11, OpenCL C and CUDA. The host gives a
 * kernel one scratch buffer, aligned to 16 bytes, in which each work-item has a slice:
 *
 *     buffer:  header | a stamp for each work-item | slice 0 | slice 1 | ...
 *     slice:   scratch stack, growing upwards -->  | block | the runtime's extra bytes
 *
 * A stamp tells in which launch its block was last initialised. The stamps lie outside the slices,
 * so that a block that was overwritten is never taken for one that has not been used yet.
 *
 * The host calls opal_reent_plan() once, and for each launch opal_reent_begin() before it and
 * opal_reent_report() after it. Launches that overlap in time need a buffer each. */
#ifndef OPAL_REENT_H
#define OPAL_REENT_H

/* ---- What differs between the languages ---- */

#if defined(__OPENCL_C_VERSION__) || defined(__OPENCL_VERSION__)
typedef uint opal_reent_u32;
typedef ulong opal_reent_u64;
/** The address space of the scratch buffer. */
#define OPAL_REENT_GLOBAL __global
#define OPAL_REENT_FUNCTION_ static inline
#define OPAL_REENT_COUNT_(counter) atomic_inc(counter)
#define OPAL_REENT_ID_(axis, index) (get_global_id(index) - get_global_offset(index))

#else
#include <stdint.h>
typedef uint32_t opal_reent_u32;
typedef uint64_t opal_reent_u64;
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

/** "REENT" and the version of the buffer's layout. */
#define OPAL_REENT_MAGIC 0x5245454e54000001u

/** What went wrong in a launch. */
enum {
    OPAL_REENT_NO_FAULT,
    OPAL_REENT_OVERFLOW,    /**< a push would have run the stack into the block */
    OPAL_REENT_OVERWRITTEN, /**< the block's marker was overwritten */
    OPAL_REENT_OUTSIDE,     /**< the work-item lies outside the grid that the host declared */
    OPAL_REENT_BAD_POP      /**< a pop of something that is not on the work-item's stack */
};

typedef struct opal_reent_fault {
    opal_reent_u32 count; /**< the faults of the launch; the other fields are of the first */
    opal_reent_u32 kind;
    opal_reent_u64 id[3]; /**< the work-item's global id, less the launch's global offset */
} opal_reent_fault;

/** The start of a scratch buffer. The host's calls fill it; a caller only reads it. */
typedef struct opal_reent_header {
    opal_reent_u64 magic;
    opal_reent_u64 buffer_size; /**< the bytes to allocate on the device */
    opal_reent_u64 items;       /**< the work-items that the buffer has slices for */
    opal_reent_u64 stack_size;
    opal_reent_u64 slice_size;
    opal_reent_u64 slices; /**< where the first one starts */
    opal_reent_u64 launch; /**< differs from launch to launch */
    opal_reent_u64 seed;
    opal_reent_u64 grid[3];
    opal_reent_fault fault;
} opal_reent_header;

/** A work-item's state. It is zeroed at first use in each launch, and `seed` is set. */
typedef struct opal_reent_block {
    opal_reent_u64 marker;     /**< the header's own; it comes first, where an overrun arrives */
    opal_reent_u32 stack_used; /**< the header's own */
    int error;                 /**< an errno */
    opal_reent_u64 seed;       /**< from the launch's seed; differs from work-item to work-item */
    opal_reent_u64 token;      /**< a tokeniser's position */
} opal_reent_block;

/** A work-item's handle, passed by value. If `block` is null there is no state to use: either a
 *  fault has been reported, or the buffer has no header. The calls below accept such a handle. */
typedef struct opal_reent {
    OPAL_REENT_GLOBAL opal_reent_block *block;
    OPAL_REENT_GLOBAL opal_reent_header *header;
    opal_reent_u64 item; /**< x + width * (y + height * z) */
} opal_reent;

/* Mixed with the launch, so that no earlier marker passes, and with the item, so that no copy does.
 */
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

/** Whether the work-item's block is intact. If it was overwritten, that is reported. The other
 *  calls check too; call this last in a kernel to cover what it wrote after them. */
OPAL_REENT_FUNCTION_ int opal_reent_check(opal_reent self) {
    if (!self.block)
        return 0;
    if (self.block->marker == OPAL_REENT_MARKER_(self.header, self.item) &&
        self.block->stack_used <= self.header->stack_size)
        return 1;
    opal_reent_blame_(self, OPAL_REENT_OVERWRITTEN);
    return 0;
}

/** The state of the work-item at (x, y, z), for code that has no launch geometry, such as a host
 *  thread. Only one thread at a time may act as a given work-item. */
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
/** The calling work-item's state, in a launch of one to three dimensions. */
OPAL_REENT_FINDER_ opal_reent opal_reent_self(OPAL_REENT_GLOBAL void *scratch) {
    return opal_reent_at(scratch, OPAL_REENT_ID_(x, 0), OPAL_REENT_ID_(y, 1), OPAL_REENT_ID_(z, 2));
}
#endif

/** The runtime's own `extra_size` bytes, aligned to 16 and zeroed with the block; or null. */
OPAL_REENT_FUNCTION_ OPAL_REENT_GLOBAL void *opal_reent_extra(opal_reent self) {
    return self.block ? self.block + 1 : self.block;
}

/** Takes `size` bytes, aligned to 16 and not cleared, from the work-item's stack. If they would
 *  reach the block, that is reported and the result is null. */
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

/** Gives back what one push returned, and all that was pushed after it. Accepts null. */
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

/** The next number of the work-item's own sequence (SplitMix64); 0 if it has no block. */
OPAL_REENT_FUNCTION_ opal_reent_u64 opal_reent_random(opal_reent self) {
    return self.block ? opal_reent_mix_(self.block->seed += 0x9e3779b97f4a7c15u) : 0;
}

/* ---- On the host: these are in libopal, and any thread may call them ---- */

#ifdef OPAL_REENT_HOST_
#include <opal/device.h>

OPAL_BEGIN_DECLS

/** Set `size`, and leave zero what is not needed. Sizes are rounded up to a multiple of 16. */
typedef struct opal_reent_options {
    size_t size; /**< sizeof(opal_reent_options) */
    /** The work-items of the largest launch. 0 means as many as fit, and with a `device` no more
     *  than one full work-group for each of its compute units. */
    uint64_t items;
    uint64_t stack_size; /**< bytes of scratch stack for each; under 4 GiB */
    uint64_t extra_size; /**< bytes of the runtime's own state for each; under 4 GiB */
    uint64_t max_bytes;  /**< a limit on the buffer's size; 0 for none */
    /** An inventory's entry or view, whose largest allocation, or else memory, is a limit too. */
    const opal_device *device;
} opal_reent_options;

/** Lays out a scratch buffer, of `header->buffer_size` bytes. It needs no clearing. If it would
 *  pass a limit, the status is OPAL_ERR_NO_SPACE and the error says what would fit. */
OPAL_API opal_status opal_reent_plan(const opal_reent_options *options, opal_reent_header *header);

/** Readies a planned header for a launch of `grid` work-items in each of 1 to 3 `dimensions`. Copy
 *  it to the start of the buffer before the launch. Equal seeds give equal random numbers. */
OPAL_API opal_status opal_reent_begin(opal_reent_header *header, unsigned dimensions,
                                      const size_t *grid, uint64_t seed);

/** Judges a launch from the first `size` bytes of its buffer, read back to the host. The header is
 *  enough; given more, it also checks the markers that lie in it. After a fault the error names the
 *  work-item, and the status is OPAL_ERR_NO_SPACE for an overflow, OPAL_ERR_DAMAGED for an
 *  overwritten marker, and else OPAL_ERR_ARGUMENT. `fault` may be NULL. */
OPAL_API opal_status opal_reent_report(const void *buffer, size_t size, opal_reent_fault *fault);

OPAL_END_DECLS
#endif

#endif
