/* Derived datatypes. */
#include "suite.h"

/* A way to lay out a sequence of ints in an array of three times its length. */
typedef enum { DENSE, SHIFTED, STRIDED, PAIRS, REVERSED, SHAPES } shape;

static int position(shape form, int i, int items) {
    const int positions[SHAPES] = {
        [DENSE] = i,
        [SHIFTED] = i + 1,
        [STRIDED] = 3 * i,
        [PAIRS] = i / 2 * 5 + i % 2,
        [REVERSED] = items - 1 - i,
    };
    return positions[form];
}

/* Returns the type, and how many of it hold the items. */
static MPI_Datatype describe(shape form, int items, int *count) {
    MPI_Datatype type, inner;
    *count = 1;
    if (form == DENSE) {
        MPI_Type_contiguous(2, MPI_INT, &type);
        *count = items / 2;
    } else if (form == SHIFTED) {
        MPI_Type_indexed(1, &items, &(int){1}, MPI_INT, &type);
    } else if (form == STRIDED) {
        MPI_Type_create_resized(MPI_INT, 0, 3 * sizeof(int), &type);
        *count = items;
    } else if (form == PAIRS) {
        MPI_Type_vector(items / 2, 2, 5, MPI_INT, &type);
    } else {
        MPI_Type_vector(items, 1, -1, MPI_INT, &inner);
        MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){(items - 1) * sizeof(int)}, inner, &type);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

static int *lay_out(shape form, int items, int present) {
    int *array = (int *)blank(3 * items * sizeof(int));
    for (int i = 0; i < present; i++)
        array[position(form, i, items)] = i;
    return array;
}

/* Sends `sent` ints to a receive for `room`. The pair of shapes picks the calls that are used. */
static void transfer(shape from, int sent, shape to, int room) {
    int count, elements, variant = (int)(from + to) % 3;
    int *array = leader ? lay_out(from, sent, sent) : lay_out(to, room, 0);
    MPI_Datatype type = leader ? describe(from, sent, &count) : describe(to, room, &count);
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    note("%d ints of shape %d to %d of shape %d", sent, from, room, to);
    if (leader) {
        attach_buffer(1, sent * sizeof(int));
        if (to % 2) {
            modes[variant].isend(array, count, type, peer, 0, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            modes[variant].send(array, count, type, peer, 0, WORLD);
        }
        detach_buffer();
    } else {
        if (variant == 0) {
            MPI_Recv(array, count, type, peer, 0, WORLD, &status);
        } else if (variant == 1) {
            MPI_Irecv(array, count, type, peer, 0, WORLD, &request);
            MPI_Wait(&request, &status);
        } else {
            MPI_Mprobe(peer, 0, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(array, count, type, &message, &status);
        }
        int *wanted = lay_out(to, room, sent);
        MPI_Get_elements(&status, type, &elements);
        CHECK(status_is(&status, peer, 0, sent * sizeof(int)) && elements == sent);
        CHECK(memcmp(array, wanted, 3 * room * sizeof(int) + GUARD) == 0);
        free(wanted);
    }
    MPI_Type_free(&type);
    free(array);
}

static void between_all_shapes(int sent, int room) {
    for (shape from = 0; from < SHAPES; from++)
        for (shape to = 0; to < SHAPES; to++)
            transfer(from, sent, to, room);
}

static void different_on_each_side(void) {
    between_all_shapes(10, 10);
    between_all_shapes(3000, 3000);
    between_all_shapes(40000, 40000);
}

static void shorter_than_the_receive(void) {
    between_all_shapes(6, 10);
    between_all_shapes(6, 40000);
    between_all_shapes(30002, 40000);
}

/* The message ends inside one element of the receive's type, or is empty. */
static void partial_element(void) {
    for (int sent = 0; sent <= 3; sent += 3) {
        int out[] = {0, 1, 2}, count, *in = lay_out(PAIRS, 10, 0);
        int *wanted = lay_out(PAIRS, 10, sent);
        MPI_Datatype type = describe(PAIRS, 10, &count);
        MPI_Status status;
        MPI_Sendrecv(out, sent, MPI_INT, peer, 0, in, count, type, peer, 0, WORLD, &status);
        MPI_Get_count(&status, type, &count);
        CHECK_EQUAL(count, sent ? MPI_UNDEFINED : 0);
        CHECK(memcmp(in, wanted, 30 * sizeof(int)) == 0);
        MPI_Type_free(&type);
        free(in);
        free(wanted);
    }
}

/* Some predefined types have padding too, inside or at the end. */
static void predefined_with_padding(void) {
    struct {
        double value;
        int index;
    } wide[3] = {{0.5, 1}, {1.5, 2}, {2.5, 3}}, wide_in[3];
    struct {
        short value;
        int index;
    } narrow[2] = {{4, 5}, {6, 7}}, narrow_in[2];
    MPI_Status status;
    MPI_Sendrecv(wide, 3, MPI_DOUBLE_INT, peer, 0, wide_in, 3, MPI_DOUBLE_INT, peer, 0, WORLD,
                 &status);
    CHECK(status_is(&status, peer, 0, 3 * (sizeof(double) + sizeof(int))));
    for (int i = 0; i < 3; i++)
        CHECK(wide_in[i].value == wide[i].value && wide_in[i].index == wide[i].index);
    for (int count = 1; count <= 2; count++) {
        MPI_Sendrecv(narrow, count, MPI_SHORT_INT, peer, 0, narrow_in, count, MPI_SHORT_INT, peer,
                     0, WORLD, &status);
        CHECK(narrow_in[count - 1].value == narrow[count - 1].value);
        CHECK(narrow_in[count - 1].index == narrow[count - 1].index);
    }
}

/* Separate variables go out by their addresses, and are received as packed data. */
static void structure_to_packed(void) {
    char letter = 'x', packed[64];
    double number = 2.5;
    int offset = 0;
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Get_address(&letter, &addresses[0]);
    MPI_Get_address(&number, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE},
                           &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(MPI_BOTTOM, 1, type, peer, 0, packed, sizeof packed, MPI_PACKED, peer, 0, WORLD,
                 MPI_STATUS_IGNORE);
    letter = 0;
    number = 0;
    MPI_Unpack(packed, sizeof packed, &offset, &letter, 1, MPI_CHAR, WORLD);
    MPI_Unpack(packed, sizeof packed, &offset, &number, 1, MPI_DOUBLE, WORLD);
    CHECK(letter == 'x' && number == 2.5);
    MPI_Type_free(&type);
}

static void to_self(void) {
    enum { ITEMS = 40000 };
    int *out = lay_out(STRIDED, ITEMS, ITEMS), *in = lay_out(PAIRS, ITEMS, 0);
    int *wanted = lay_out(PAIRS, ITEMS, ITEMS), out_count, in_count;
    MPI_Datatype from = describe(STRIDED, ITEMS, &out_count),
                 to = describe(PAIRS, ITEMS, &in_count);
    MPI_Sendrecv(out, out_count, from, rank, 0, in, in_count, to, rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(memcmp(in, wanted, 3 * ITEMS * sizeof(int)) == 0);
    MPI_Type_free(&from);
    MPI_Type_free(&to);
    free(out);
    free(in);
    free(wanted);
}

const test_case datatype_cases[] = {
    {"different_on_each_side", different_on_each_side},
    {"shorter_than_the_receive", shorter_than_the_receive},
    {"partial_element", partial_element},
    {"predefined_with_padding", predefined_with_padding},
    {"structure_to_packed", structure_to_packed},
    {"to_self", to_self},
    {0},
};
