/* The device test: runs a kernel that uses <opal/reent.h>, and compares its results with the
 * host's. */
#include "components/device/opencl.h"

#include <opal/reent.h>

#include <inttypes.h>
#include <stdlib.h>

enum { WIDTH = 8, HEIGHT = 4, DEPTH = 2, ITEMS = WIDTH * HEIGHT * DEPTH, DRAWS = 4, LAUNCHES = 2 };

/* Defines a function for the host, and its source as a string for the device. */
#define ON_BOTH(...) \
    __VA_ARGS__      \
    static const char work_source[] = #__VA_ARGS__;

/* work() leaves `error` set, so the next launch's sum shows whether the block was zeroed again. */
/* clang-format off */
ON_BOTH(
static opal_reent_u64 work(opal_reent self, int draws) {
    if (!self.block)
        return 0;
    OPAL_REENT_GLOBAL opal_reent_u64 *drawn = (OPAL_REENT_GLOBAL opal_reent_u64 *)opal_reent_push(
        self, (opal_reent_u64)draws * sizeof *drawn);
    if (!drawn)
        return 0;
    for (int i = 0; i < draws; i++)
        drawn[i] = opal_reent_random(self);
    opal_reent_u64 sum = (opal_reent_u64)self.block->error++;
    for (int i = draws - 1; i >= 0; i--)
        sum = sum * 31 + drawn[i];
    opal_reent_pop(self, drawn);
    return sum;
})
/* clang-format on */

static const char kernel_source[] =
    "\n__kernel void prove(__global void *scratch, __global ulong *sums, int draws) {\n"
    "    opal_reent self = opal_reent_self(scratch);\n"
    "    if (self.block)\n"
    "        sums[self.item] = work(self, draws);\n"
    "}\n";

typedef struct trial {
    const opal__opencl *api;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    cl_kernel kernel;
    cl_mem scratch, sums;
    opal_reent_header header;
    void *copy; /* of the scratch buffer, on the host */
} trial;

static opal_status refuse(const char *step, cl_int error) {
    return OPAL_FAIL(OPAL_ERR_SYSTEM, "%s failed with OpenCL error %d", step, error);
}

static opal_status refuse_build(const trial *self, cl_int error) {
    const opal__opencl *api = self->api;
    size_t size = 0;
    api->clGetProgramBuildInfo(self->program, self->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = size < OPAL_INVENTORY_LIMIT ? calloc(1, size + 1) : NULL;
    if (log)
        api->clGetProgramBuildInfo(self->program, self->device, CL_PROGRAM_BUILD_LOG, size, log,
                                   NULL);
    opal_last_error_set("building the kernel failed with OpenCL error %d%s%.500s", error,
                        log && *log ? ": " : "", log ? log : "");
    free(log);
    return OPAL_ERR_SYSTEM;
}

static opal_status build(trial *self, cl_platform_id platform) {
    const opal__opencl *api = self->api;
    cl_int error = CL_SUCCESS;
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    self->context = api->clCreateContext(properties, 1, &self->device, NULL, NULL, &error);
    if (!self->context)
        return refuse("creating a context", error);
    self->queue = api->clCreateCommandQueue(self->context, self->device, 0, &error);
    if (!self->queue)
        return refuse("creating a queue", error);

    const char *sources[] = {(const char *)opal__reent_source, work_source, kernel_source};
    self->program =
        api->clCreateProgramWithSource(self->context, OPAL_COUNT(sources), sources, NULL, &error);
    if (!self->program)
        return refuse("creating a program", error);
    error = api->clBuildProgram(self->program, 1, &self->device, "", NULL, NULL);
    if (error)
        return refuse_build(self, error);
    self->kernel = api->clCreateKernel(self->program, "prove", &error);
    return self->kernel ? OPAL_OK : refuse("creating the kernel", error);
}

static opal_status allocate(trial *self) {
    const opal__opencl *api = self->api;
    opal_reent_options options = {
        .size = sizeof options, .items = ITEMS, .stack_size = DRAWS * sizeof(cl_ulong)};
    opal_status status = opal_reent_plan(&options, &self->header);
    if (status)
        return status;
    size_t size = (size_t)self->header.buffer_size;
    self->copy = calloc(1, size);
    if (!self->copy)
        return OPAL_FAIL_MEMORY();

    /* Both start as zeros, since a simulator objects to reading what was never written. */
    cl_int error = CL_SUCCESS, draws = DRAWS;
    cl_mem_flags flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
    cl_ulong zeros[ITEMS] = {0};
    self->scratch = api->clCreateBuffer(self->context, flags, size, self->copy, &error);
    if (self->scratch)
        self->sums = api->clCreateBuffer(self->context, flags, sizeof zeros, zeros, &error);
    if (!self->sums)
        return refuse("allocating a buffer", error);

    error = api->clSetKernelArg(self->kernel, 0, sizeof(cl_mem), &self->scratch);
    if (!error)
        error = api->clSetKernelArg(self->kernel, 1, sizeof(cl_mem), &self->sums);
    if (!error)
        error = api->clSetKernelArg(self->kernel, 2, sizeof draws, &draws);
    return error ? refuse("setting the kernel's arguments", error) : OPAL_OK;
}

/* Does the launch's work again on the host, on a cleared buffer. */
static opal_status compare(trial *self, const cl_ulong sums[ITEMS]) {
    memset(self->copy, 0, (size_t)self->header.buffer_size);
    memcpy(self->copy, &self->header, sizeof self->header);
    for (unsigned i = 0; i < ITEMS; i++) {
        unsigned x = i % WIDTH, y = i / WIDTH % HEIGHT, z = i / WIDTH / HEIGHT;
        uint64_t expected = work(opal_reent_at(self->copy, x, y, z), DRAWS);
        if (sums[i] != expected)
            return OPAL_FAIL(OPAL_ERR_DAMAGED,
                             "work-item (%u, %u, %u) computed %#" PRIx64 ", not %#" PRIx64, x, y, z,
                             (uint64_t)sums[i], expected);
    }
    return OPAL_OK;
}

static opal_status launch(trial *self, uint64_t seed) {
    const opal__opencl *api = self->api;
    const size_t grid[] = {WIDTH, HEIGHT, DEPTH}, size = (size_t)self->header.buffer_size;
    opal_status status = opal_reent_begin(&self->header, 3, grid, seed);
    if (status)
        return status;

    cl_ulong sums[ITEMS] = {0};
    cl_command_queue queue = self->queue;
    cl_int error = api->clEnqueueWriteBuffer(queue, self->scratch, CL_TRUE, 0, sizeof self->header,
                                             &self->header, 0, NULL, NULL);
    if (!error)
        error =
            api->clEnqueueNDRangeKernel(queue, self->kernel, 3, NULL, grid, NULL, 0, NULL, NULL);
    if (!error)
        error = api->clEnqueueReadBuffer(queue, self->scratch, CL_TRUE, 0, size, self->copy, 0,
                                         NULL, NULL);
    if (!error)
        error = api->clEnqueueReadBuffer(queue, self->sums, CL_TRUE, 0, sizeof sums, sums, 0, NULL,
                                         NULL);
    if (error)
        return refuse("running the kernel", error);
    status = opal_reent_report(self->copy, size, NULL);
    return status ? status : compare(self, sums);
}

static void release(const trial *self) {
    free(self->copy);
    if (self->sums)
        self->api->clReleaseMemObject(self->sums);
    if (self->scratch)
        self->api->clReleaseMemObject(self->scratch);
    if (self->kernel)
        self->api->clReleaseKernel(self->kernel);
    if (self->program)
        self->api->clReleaseProgram(self->program);
    if (self->queue)
        self->api->clReleaseCommandQueue(self->queue);
    if (self->context)
        self->api->clReleaseContext(self->context);
}

opal_status opal__opencl_test(const opal__opencl *api, cl_platform_id platform,
                              cl_device_id device) {
    trial self = {.api = api, .device = device};
    opal_status status = build(&self, platform);
    if (!status)
        status = allocate(&self);
    for (uint64_t seed = 1; !status && seed <= LAUNCHES; seed++)
        status = launch(&self, seed);
    release(&self);
    return status;
}
