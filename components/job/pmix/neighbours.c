/* The job's ranks on this machine. */
#include "components/job/pmix/membership.h"

#include <signal.h>

/* The launcher's table of their processes. */
typedef struct process_table {
    pmix_info_t *answers; /* which the caller frees */
    size_t answer_count;
    const pmix_data_array_t *rows;
    size_t size; /* 0 if the launcher has none, as Slurm */
} process_table;

static process_table query_table(membership *joined) {
    char key[] = PMIX_QUERY_LOCAL_PROC_TABLE, *keys[] = {key, NULL};
    pmix_info_t job = {.key = PMIX_NSPACE,
                       .value = {.type = PMIX_STRING, .data.string = joined->self.nspace}};
    pmix_query_t query = {.keys = keys, .qualifiers = &job, .nqual = 1};
    process_table table = {0};
    if (PMIx_Query_info(&query, 1, &table.answers, &table.answer_count) == PMIX_SUCCESS &&
        table.answer_count > 0 && table.answers->value.type == PMIX_DATA_ARRAY) {
        table.rows = table.answers->value.data.darray;
        table.size = table.rows->size;
    }
    return table;
}

static void free_table(process_table *table) {
    if (table->answers)
        PMIX_INFO_FREE(table->answers, table->answer_count);
}

/* NULL if the row holds something else. */
static const pmix_proc_info_t *row_of(const process_table *table, size_t i) {
    if (table->rows->type == PMIX_PROC_INFO)
        return (const pmix_proc_info_t *)table->rows->array + i;
    const pmix_info_t *infos = table->rows->type == PMIX_INFO ? table->rows->array : NULL;
    return infos && infos[i].value.type == PMIX_PROC_INFO ? infos[i].value.data.pinfo : NULL;
}

static bool has_ended(const pmix_proc_info_t *process) {
    /* Open MPI 4 gives no state for a rank that has exited. */
    if (process->state == PMIX_PROC_STATE_UNDEF)
        return process->pid > 0 && kill(process->pid, 0) != 0 && errno == ESRCH;
    return process->state > PMIX_PROC_STATE_UNTERMINATED;
}

int opal__pmix_ended_neighbour(membership *joined) {
    process_table table = query_table(joined);
    int rank = -1;
    for (size_t i = 0; i < table.size && rank < 0; i++)
        if (row_of(&table, i) && has_ended(row_of(&table, i)))
            rank = (int)row_of(&table, i)->proc.rank;
    free_table(&table);
    return rank;
}

static bool make_room(opal_member *member, size_t count) {
    membership *joined = member->state;
    free(joined->neighbours);
    member->local_rank = member->local_size = 0;
    return (joined->neighbours = calloc(count + 1, sizeof *joined->neighbours));
}

/* Returns whether the rank is this one. */
static bool add(opal_member *member, pmix_rank_t rank) {
    membership *joined = member->state;
    pmix_proc_t *neighbour = &joined->neighbours[member->local_size++];
    *neighbour = joined->self;
    neighbour->rank = rank;
    member->local_rank += rank < joined->self.rank;
    return rank == joined->self.rank;
}

static opal_status take_from_list(opal_member *member, const char *list) {
    opal__span all = opal__span_of(list), rest = all, peer;
    size_t count = 0;
    while (opal__span_next(&rest, ',', &peer))
        count++;
    if (!make_room(member, count))
        return OPAL_FAIL_MEMORY();
    bool found = false;
    while (opal__span_next(&all, ',', &peer))
        found |= add(member, (pmix_rank_t)strtoul(peer.at, NULL, 10));
    return found ? OPAL_OK : OPAL_ERR_NOT_FOUND;
}

static opal_status take_from_table(opal_member *member) {
    process_table table = query_table(member->state);
    bool room = make_room(member, table.size), found = false;
    for (size_t i = 0; room && i < table.size; i++)
        found |= row_of(&table, i) && add(member, row_of(&table, i)->proc.rank);
    free_table(&table);
    if (!room)
        return OPAL_FAIL_MEMORY();
    return found ? OPAL_OK
                 : OPAL_FAIL(OPAL_ERR_SYSTEM, "the launcher does not tell this machine's ranks");
}

/* In a rank's second session, as after MPI_Finalize(), libpmix 4.2 has lost PMIX_LOCAL_RANK. Under
 * Open MPI 4 its PMIX_LOCAL_PEERS are then those of the last machine. */
opal_status opal__pmix_find_neighbours(opal_member *member) {
    pmix_proc_t all = ((const membership *)member->state)->self;
    all.rank = PMIX_RANK_WILDCARD;
    pmix_value_t *list;
    opal_status status = OPAL_ERR_NOT_FOUND;
    if (opal__pmix_get(&all, PMIX_LOCAL_PEERS, PMIX_IMMEDIATE, PMIX_STRING, &list) ==
            PMIX_SUCCESS &&
        list->data.string)
        status = take_from_list(member, list->data.string);
    opal__pmix_release(list);
    return status == OPAL_ERR_NOT_FOUND ? take_from_table(member) : status;
}
