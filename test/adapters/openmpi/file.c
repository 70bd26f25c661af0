/* MPI-IO, on a file in the current directory. */
#include "suite.h"

enum { BLOCK = 1000, LENGTH = 200 * BLOCK };

static MPI_File open_file(void) {
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "suite.data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    return file;
}

/* Shows the blocks of one rank, in a file where the ranks' blocks take turns. */
static void view_blocks_of(MPI_File file, int owner) {
    MPI_Datatype block, spaced;
    MPI_Type_contiguous(BLOCK, MPI_BYTE, &block);
    MPI_Type_create_resized(block, 0, (MPI_Aint)ranks * BLOCK, &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_set_view(file, (MPI_Offset)owner * BLOCK, MPI_BYTE, spaced, "native", MPI_INFO_NULL);
    MPI_Type_free(&spaced);
    MPI_Type_free(&block);
}

static void publish(MPI_File file) {
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_sync(file);
}

static int bytes_in(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

/* Each rank writes its own blocks, and reads its peer's. */
static void interleave(bool blocking) {
    char *out = filled(LENGTH, rank), *in = blank(LENGTH);
    MPI_File file = open_file();
    MPI_Request request = MPI_REQUEST_NULL;
    view_blocks_of(file, rank);
    if (blocking)
        MPI_File_write_all(file, out, LENGTH, MPI_BYTE, MPI_STATUS_IGNORE);
    else
        MPI_File_iwrite_all(file, out, LENGTH, MPI_BYTE, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    publish(file);
    view_blocks_of(file, peer);
    if (blocking)
        MPI_File_read_all(file, in, LENGTH, MPI_BYTE, MPI_STATUS_IGNORE);
    else
        MPI_File_iread_all(file, in, LENGTH, MPI_BYTE, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(in, LENGTH, peer));
    MPI_File_close(&file);
    free(out);
    free(in);
}

static void collective(void) {
    interleave(true);
}

static void nonblocking_collective(void) {
    interleave(false);
}

/* No message announces the end of a read or a write, so a wait for one must keep polling. */
static void nonblocking(void) {
    char *out = filled(LENGTH, rank), *in = blank(LENGTH);
    MPI_File file = open_file();
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int value = -1;
    MPI_File_iwrite_at(file, (MPI_Offset)rank * LENGTH, out, LENGTH, MPI_BYTE, &requests[0]);
    MPI_Wait(&requests[0], &statuses[0]);
    CHECK_EQUAL(bytes_in(&statuses[0]), LENGTH);
    publish(file);
    MPI_Irecv(&value, 1, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_File_iread_at(file, (MPI_Offset)peer * LENGTH, in, LENGTH, MPI_BYTE, &requests[1]);
    MPI_Send(&rank, 1, MPI_INT, peer, 0, WORLD);
    MPI_Waitall(2, requests, statuses);
    CHECK(value == peer && bytes_in(&statuses[1]) == LENGTH && holds(in, LENGTH, peer));
    MPI_File_close(&file);
    free(out);
    free(in);
}

const test_case file_cases[] = {
    {"collective", collective},
    {"nonblocking_collective", nonblocking_collective},
    {"nonblocking", nonblocking},
    {0},
};
