/* An MPI program that uses two copies of examples/vendored. The second runs inside the first's
 * callback, so that both are alive at once. */
#include "examples/vendored/runtime.h"

#include <mpi.h>
#include <stdio.h>

int second_trade(int rank, int number, runtime_swap_fn *swap);

static int rank;
static int from_second = -1;

static size_t swap(const void *mine, size_t length, void *theirs, size_t capacity) {
    MPI_Status status;
    int count;
    MPI_Sendrecv(mine, (int)length, MPI_BYTE, 1 - rank, 0, theirs, (int)capacity, MPI_BYTE,
                 1 - rank, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    return (size_t)count;
}

static size_t run_second_and_swap(const void *mine, size_t length, void *theirs, size_t capacity) {
    from_second = second_trade(rank, 20 + rank, swap);
    return swap(mine, length, theirs, capacity);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int from_first = runtime_trade(rank, 10 + rank, run_second_and_swap);
    printf("rank %d got %d and %d\n", rank, from_first, from_second);
    return MPI_Finalize();
}
