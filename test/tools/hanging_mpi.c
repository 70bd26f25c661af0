/* An MPI program of six ranks, which hangs in several ways at once. */
#include <mpi.h>
#include <unistd.h>

int main(void) {
    int rank, value = 0, other;
    MPI_Request request, spare;
    MPI_Comm group;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Its ranks are not the world's. */
    MPI_Comm_split(MPI_COMM_WORLD, rank >= 2 && rank <= 3, -rank, &group);
    if (rank == 0) {
        MPI_Irecv(&other, 1, MPI_INT, 5, 6, MPI_COMM_WORLD, &request); /* which is not the cause */
        MPI_Recv(&value, 1, MPI_INT, 1, 41, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Ssend(&value, 1, MPI_INT, 0, 42, MPI_COMM_WORLD);
    } else if (rank == 2) {
        MPI_Barrier(group);
    } else if (rank == 3) {
        MPI_Probe(1, 5, group, MPI_STATUS_IGNORE);
    } else if (rank == 4) {
        MPI_Irecv(&other, 1, MPI_INT, 0, 8, MPI_COMM_WORLD, &spare); /* nor is this */
        for (int tag = 5; tag <= 6; tag++) {                         /* the first comes, but late */
            MPI_Irecv(&value, 1, MPI_INT, 5, tag, MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&spare, MPI_STATUS_IGNORE);
    } else {
        usleep(250000);
        MPI_Send(&value, 1, MPI_INT, 4, 5, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
