/* The job's ranks on this machine. */
#include "components/job/pmix/membership.h"

#include <signal.h>
#include <stdatomic.h>

/* The launcher's table of their processes. */
typedef struct process_table {
    pmix_info_t *answers; /* which the caller frees */
    size_t answer_count;
    const pmix_data_array_t *rows;
    size_t size; /* 0 if the launcher has no table, as with Slurm */
} process_table;

typedef struct table_query {
    char key[sizeof PMIX_QUERY_LOCAL_PROC_TABLE], *keys[2];
    pmix_nspace_t name;
    pmix_info_t job;
    pmix_query_t query;
} table_query;

static pmix_query_t *prepare_query(table_query *self, const membership *joined) {
    *self = (table_query){
        .key = PMIX_QUERY_LOCAL_PROC_TABLE,
        .keys = {self->key},
        .job = {.key = PMIX_NSPACE, .value = {.type = PMIX_STRING, .data.string = self->name}},
        .query = {.keys = self->keys, .qualifiers = &self->job, .nqual = 1}};
    memcpy(self->name, joined->self.nspace, sizeof self->name);
    return &self->query;
}

static void find_rows(process_table *table) {
    if (table->answer_count > 0 && table->answers->value.type == PMIX_DATA_ARRAY) {
        table->rows = table->answers->value.data.darray;
        table->size = table->rows->size;
    }
}

static process_table query_table(const membership *joined) {
    table_query query;
    process_table table = {0};
    if (PMIx_Query_info(prepare_query(&query, joined), 1, &table.answers, &table.answer_count) ==
        PMIX_SUCCESS)
        find_rows(&table);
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

/* A non-blocking query for exited ranks. Reference-counted by the caller and the callback, because
 * the launcher may answer after the wait is abandoned. */
struct opal__pmix_survey {
    table_query query;
    atomic_int ended, holders;
};

void opal__pmix_survey_drop(opal__pmix_survey *survey) {
    if (survey && atomic_fetch_sub(&survey->holders, 1) == 1)
        free(survey);
}

static void take_answer(pmix_status_t code, pmix_info_t *answers, size_t count, void *arg,
                        pmix_release_cbfunc_t release, void *release_arg) {
    opal__pmix_survey *survey = arg;
    process_table table = {.answers = answers, .answer_count = code == PMIX_SUCCESS ? count : 0};
    find_rows(&table);
    for (size_t i = 0; i < table.size && survey->ended < 0; i++)
        if (row_of(&table, i) && has_ended(row_of(&table, i)))
            survey->ended = (int)row_of(&table, i)->proc.rank;
    if (release)
        release(release_arg);
    opal__pmix_survey_drop(survey);
}

/* The query must not block: Slurm can take half a minute to answer once a machine's ranks have
 * exited. */
int opal__pmix_survey_ended(const membership *joined, opal__pmix_survey **last) {
    if (*last && (*last)->holders > 1)
        return -1;
    if (*last && (*last)->ended >= 0)
        return (*last)->ended;
    if (!*last && !(*last = malloc(sizeof **last)))
        return -1;
    opal__pmix_survey *survey = *last;
    survey->ended = -1;
    survey->holders = 2;
    if (PMIx_Query_info_nb(prepare_query(&survey->query, joined), 1, take_answer, survey) !=
        PMIX_SUCCESS)
        survey->holders = 1;
    return -1;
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
 * Open MPI 4, PMIX_LOCAL_PEERS then lists the last machine's ranks. So the process table is used if
 * the list lacks this rank. */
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
