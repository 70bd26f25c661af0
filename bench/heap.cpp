/*
 * Times opal_heap beside glibc's malloc and Boost.Interprocess's default allocator.
 *
 * Each timed "pair" frees one of LIVE blocks, chosen at random, and allocates 16 to 1,040 bytes in
 * its place. Run it with `make bench-heap`.
 */
#include <opal.h>

#include <boost/interprocess/anonymous_shared_memory.hpp>
#include <boost/interprocess/managed_external_buffer.hpp>
#include <boost/interprocess/mem_algo/rbtree_best_fit.hpp>
#include <boost/interprocess/sync/mutex_family.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

namespace ipc = boost::interprocess;

constexpr size_t LIVE = 4096, PAIRS = 500000, ROUNDS = 9, SEGMENT = 32 << 20;

void require(bool condition, const char *what) {
    if (!condition) {
        std::fprintf(stderr, "bench-heap: %s\n", what);
        std::exit(EXIT_FAILURE);
    }
}

void require_ok(opal_status status) {
    if (status != OPAL_OK)
        require(false, opal_last_error());
}

struct glibc_malloc {
    using block = void *;
    static block allocate(size_t size) {
        void *address = std::malloc(size);
        require(address != nullptr, "out of memory");
        return address;
    }
    static void release(block address) {
        std::free(address);
    }
};

/* The algorithm, lock and index of managed_shared_memory, in memory that needs no name. */
class boost_default {
    ipc::mapped_region region = ipc::anonymous_shared_memory(SEGMENT);
    ipc::basic_managed_external_buffer<char, ipc::rbtree_best_fit<ipc::mutex_family>,
                                       ipc::iset_index>
        memory{ipc::create_only, region.get_address(), SEGMENT};

  public:
    using block = void *;
    block allocate(size_t size) {
        return memory.allocate(size);
    }
    void release(block address) {
        memory.deallocate(address);
    }
};

class opal {
    opal_context *context = nullptr;
    opal_segment *segment = nullptr;
    opal_heap *heap = nullptr;

  public:
    using block = opal_offset;
    opal() {
        require_ok(opal_context_create(nullptr, &context));
        require_ok(opal_segment_create(context, nullptr, SEGMENT, &segment));
        require_ok(opal_heap_create(context, segment, nullptr, &heap));
    }
    ~opal() {
        opal_heap_detach(heap);
        opal_segment_detach(segment);
        opal_context_destroy(context);
    }
    block allocate(size_t size) const {
        opal_offset offset;
        require_ok(opal_heap_alloc(heap, size, 0, &offset));
        return offset;
    }
    void release(block offset) const {
        require_ok(opal_heap_free(heap, offset));
    }
};

struct step {
    uint16_t slot, size;
};

/* Drawn beforehand, so that every allocator gets the same steps and the drawing is not timed. */
std::vector<step> draw_steps(size_t seed) {
    std::mt19937_64 random(seed);
    std::vector<step> steps(PAIRS);
    for (step &next : steps)
        next = {uint16_t(random() % LIVE), uint16_t(16 + random() % 1025)};
    return steps;
}

template <typename allocator> void churn(allocator &with, const std::vector<step> &steps) {
    std::vector<typename allocator::block> live(LIVE);
    for (size_t i = 0; i < LIVE; i++)
        live[i] = with.allocate(steps[i].size);
    for (step next : steps) {
        with.release(live[next.slot]);
        live[next.slot] = with.allocate(next.size);
    }
    for (auto block : live)
        with.release(block);
}

/* The nanoseconds that this process and its finished children have had a processor for. */
double cpu_time() {
    double total = 0;
    for (auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
        rusage usage{};
        getrusage(who, &usage);
        for (timeval time : {usage.ru_utime, usage.ru_stime})
            total += 1e9 * double(time.tv_sec) + 1e3 * double(time.tv_usec);
    }
    return total;
}

using workload = std::vector<std::vector<step>>; /* the steps of each process */

struct timings {
    std::vector<double> wall, cpu; /* nanoseconds per pair, in each round */
};

template <typename allocator>
void time_round(allocator &with, const workload &work, timings &into) {
    double cpu_start = cpu_time();
    auto start = std::chrono::steady_clock::now();
    for (size_t i = 1; i < work.size(); i++) {
        pid_t child = fork();
        require(child >= 0, "cannot fork");
        if (child == 0) {
            churn(with, work[i]);
            _exit(EXIT_SUCCESS);
        }
    }
    churn(with, work[0]);
    for (int status; wait(&status) > 0;)
        require(status == 0, "a process failed");
    std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    auto pairs = double((PAIRS + LIVE) * work.size());
    into.wall.push_back(taken.count() / pairs);
    into.cpu.push_back((cpu_time() - cpu_start) / pairs);
}

/* Prints a line, and returns the median by the wall clock. */
double report(const char *name, timings of) {
    std::sort(of.wall.begin(), of.wall.end());
    std::sort(of.cpu.begin(), of.cpu.end());
    std::printf("  %-20s %9.1f %9.1f %9.1f %11.1f\n", name, of.wall[ROUNDS / 2], of.wall.front(),
                of.wall.back(), of.cpu[ROUNDS / 2]);
    return of.wall[ROUNDS / 2];
}

/* The allocators take turns, so that a change in the machine's speed hits them alike. */
void compare(size_t processes) {
    workload work;
    for (size_t i = 0; i < processes; i++)
        work.push_back(draw_steps(i));
    glibc_malloc glibc;
    boost_default boost;
    opal ours;
    timings of_glibc, of_boost, of_ours;
    for (size_t round = 0; round < ROUNDS; round++) {
        time_round(glibc, work, of_glibc);
        time_round(boost, work, of_boost);
        time_round(ours, work, of_ours);
    }

    std::printf("processes: %zu; ns a pair   median     least      most  CPU median\n", processes);
    report("malloc (not shared)", of_glibc);
    double theirs = report("Boost.Interprocess", of_boost);
    std::printf("  Boost's median over opal_heap's: %.1f\n", theirs / report("opal_heap", of_ours));
}

} // namespace

int main() try {
    compare(1);
    compare(2);
} catch (const std::exception &error) {
    require(false, error.what());
}
