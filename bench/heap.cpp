/* Times opal_heap beside glibc's malloc and Boost.Interprocess's default allocator.
 *
 * A pair frees one of LIVE blocks, chosen at random, and allocates 16 to 1,040 bytes in its place.
 * Run it with `make bench-heap`. */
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
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

namespace ipc = boost::interprocess;

constexpr size_t LIVE = 4096, PAIRS = 1000000, ROUNDS = 7, SEGMENT = 32 << 20;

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

/* The wall-clock nanoseconds for each pair, with one process for each list of steps. */
template <typename allocator>
double time_round(allocator &with, const std::vector<std::vector<step>> &work) {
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
    return taken.count() / double((PAIRS + LIVE) * work.size());
}

template <typename allocator> double measure(const char *name, size_t processes) {
    allocator with;
    std::vector<std::vector<step>> work;
    for (size_t i = 0; i < processes; i++)
        work.push_back(draw_steps(i));
    std::vector<double> times(ROUNDS);
    for (double &time : times)
        time = time_round(with, work);
    std::sort(times.begin(), times.end());
    std::printf("%-20s %9zu %9.1f %9.1f %9.1f\n", name, processes, times[ROUNDS / 2], times.front(),
                times.back());
    return times[ROUNDS / 2];
}

} // namespace

int main() try {
    std::printf("%-20s %9s %9s %9s %9s\n", "ns a pair", "processes", "median", "least", "most");
    measure<glibc_malloc>("glibc malloc", 1);
    for (size_t processes : {1, 2}) {
        double theirs = measure<boost_default>("Boost.Interprocess", processes);
        double ours = measure<opal>("opal_heap", processes);
        std::printf("Boost's median / opal_heap's: %.1f\n", theirs / ours);
    }
} catch (const std::exception &error) {
    require(false, error.what());
}
