#include "tools/run/roster.h"

#include "opal/protocol/launchers.h"
#include "opal/util/clock.h"
#include "opal/util/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { HOW_MAX = 128 };

opal_status roster_init(roster *ranks, const run_options *options) {
    size_t size = (size_t)options->size;
    *ranks = (roster){.options = options,
                      .pids = calloc(size, sizeof *ranks->pids),
                      .outcomes = calloc(size, sizeof *ranks->outcomes),
                      .suspects = calloc(size, sizeof *ranks->suspects),
                      .reaped = calloc(size, sizeof *ranks->reaped),
                      .blame_at = INT64_MAX,
                      .status = NO_STATUS};
    if (!ranks->pids || !ranks->outcomes || !ranks->suspects || !ranks->reaped)
        return OPAL_FAIL_MEMORY();
    opal_status status = meeting_create(options->size, &ranks->place);
    return status == OPAL_OK ? meeting_export(ranks->place) : status;
}

void roster_release(roster *ranks) {
    meeting_destroy(ranks->place);
    free(ranks->pids);
    free(ranks->outcomes);
    free(ranks->suspects);
    free(ranks->reaped);
}

int roster_running(const roster *ranks) {
    return ranks->options->size - ranks->reaped_count;
}

void roster_set_status(roster *ranks, int status) {
    if (ranks->status == NO_STATUS)
        ranks->status = status;
}

bool roster_reap(roster *ranks, pid_t first) {
    int outcome = 0;
    pid_t pid = first > 0 ? waitpid(first, &outcome, WNOHANG) : 0;
    do {
        for (int rank = 0; pid > 0 && rank < ranks->options->size; rank++) {
            if (ranks->pids[rank] == pid) {
                ranks->pids[rank] = 0;
                ranks->outcomes[rank] = outcome;
                ranks->reaped[ranks->reaped_count++] = rank;
            }
        }
    } while ((pid = waitpid(-1, &outcome, WNOHANG)) > 0);
    return pid == 0;
}

static int status_of(int outcome) {
    return WIFSIGNALED(outcome) ? EXIT_SIGNALLED + WTERMSIG(outcome) : WEXITSTATUS(outcome);
}

static const char *describe(int outcome, char how[HOW_MAX]) {
    if (WIFSIGNALED(outcome))
        snprintf(how, HOW_MAX, "was killed by signal %d (%s%s)", WTERMSIG(outcome),
                 strsignal(WTERMSIG(outcome)), WCOREDUMP(outcome) ? ", core dumped" : "");
    else
        snprintf(how, HOW_MAX, "exited with status %d", WEXITSTATUS(outcome));
    return how;
}

/* A rank that has aborted the job is not recorded again when it exits. */
static void record(roster *ranks, int rank, bool failed, int signal, int64_t now) {
    suspect *ended = &ranks->suspects[rank];
    if (ended->order == 0)
        *ended = (suspect){.lost_at = meeting_lost_at(ranks->place, rank),
                           .ended_at = now,
                           .order = ++ranks->ends,
                           .failed = failed,
                           .signal = signal,
                           .exiting = ended->exiting || !ranks->failure_seen};
}

static void note_who_is_exiting(roster *ranks) {
    bool readable = opal__process_table_is_ours();
    for (int rank = 0; readable && rank < ranks->options->size; rank++) {
        opal__process process;
        if (ranks->pids[rank] && opal__process_read(ranks->pids[rank], &process))
            ranks->suspects[rank].exiting = process.exiting;
    }
}

static bool has_new_failure(const roster *ranks) {
    bool failure = meeting_abort_request(ranks->place) != ranks->abort;
    for (int i = ranks->recorded; i < ranks->reaped_count; i++)
        failure |= ranks->outcomes[ranks->reaped[i]] != 0;
    return failure;
}

/*
 * Records the ranks that have exited. The clock is read after the meeting has been served, so that
 * every loss report is dated before the exits that it may have caused. An aborting rank waits for
 * the meeting's answer, so exits found together with its request happened before the abort, unless
 * that rank has given up waiting and exited too.
 */
static void record_ends(roster *ranks) {
    int64_t now = opal__now();
    bool failure = has_new_failure(ranks);
    const abort_request *abort = ranks->abort = meeting_abort_request(ranks->place);
    if (abort && !ranks->pids[abort->rank])
        record(ranks, abort->rank, true, 0, now);
    for (; ranks->recorded < ranks->reaped_count; ranks->recorded++) {
        int rank = ranks->reaped[ranks->recorded], outcome = ranks->outcomes[rank];
        char how[HOW_MAX];
        record(ranks, rank, outcome != 0, WIFSIGNALED(outcome) ? WTERMSIG(outcome) : 0, now);
        meeting_rank_ended(ranks->place, rank, describe(outcome, how));
    }
    if (abort)
        record(ranks, abort->rank, true, 0, now);
    ranks->failure_seen |= failure;
}

static bool has_aborted(const roster *ranks, int rank) {
    return ranks->abort && ranks->abort->rank == rank;
}

static void report_failure(const roster *ranks, int rank) {
    char how[HOW_MAX];
    const char *sequel = ranks->options->keep_going && !ranks->abort ? "; the others run on"
                                                                     : "; ending the other ranks";
    complain("rank %d %s%s", rank, describe(ranks->outcomes[rank], how),
             roster_running(ranks) > 0 ? sequel : "");
}

static void find_first_failure(roster *ranks, bool may_wait) {
    for (int rank = 0; rank < ranks->options->size; rank++)
        if (ranks->suspects[rank].order == 0)
            ranks->suspects[rank].lost_at = meeting_lost_at(ranks->place, rank);
    verdict first = blame_judge(ranks->suspects, ranks->options->size);
    ranks->blamed = !may_wait || opal__now() >= first.final_at;
    ranks->blame_at = ranks->blamed ? INT64_MAX : first.final_at;
    if (!ranks->blamed || has_aborted(ranks, first.rank))
        return;
    report_failure(ranks, first.rank);
    roster_set_status(ranks, status_of(ranks->outcomes[first.rank]));
    ranks->suspects[first.rank].failed = false; /* it has been reported */
    ranks->doomed = !ranks->options->keep_going;
}

static void report_abort(roster *ranks) {
    const abort_request *abort = ranks->abort;
    complain(OPAL_ABORT_LINE(abort->rank, abort->status, abort->reason));
    if (ranks->options->keep_going && !ranks->closed)
        ranks->status = NO_STATUS; /* the job had survived those failures */
    roster_set_status(ranks, abort->status);
    ranks->abort_told = ranks->doomed = true;
}

static void report_exits(roster *ranks, bool may_wait) {
    bool keep_going = ranks->options->keep_going;
    if (ranks->failure_seen && !ranks->blamed && !ranks->closed)
        find_first_failure(ranks, may_wait && !(keep_going && ranks->abort));
    if (!ranks->blamed && !ranks->closed)
        return;
    int abort_order = ranks->abort ? ranks->suspects[ranks->abort->rank].order : INT32_MAX;
    for (; ranks->told < ranks->recorded; ranks->told++) {
        int rank = ranks->reaped[ranks->told];
        if (!ranks->suspects[rank].failed || ranks->suspects[rank].order >= abort_order)
            continue;
        if (ranks->closed)
            roster_set_status(ranks, status_of(ranks->outcomes[rank]));
        else if (keep_going)
            report_failure(ranks, rank);
    }
    if (ranks->abort && !ranks->abort_told)
        report_abort(ranks);
}

opal_status roster_update(roster *ranks) {
    opal_status status = meeting_serve(ranks->place);
    if (status == OPAL_OK && !ranks->failure_seen && !ranks->closed && has_new_failure(ranks)) {
        note_who_is_exiting(ranks);
        status = meeting_serve(ranks->place); /* those ranks may just have reported a loss */
    }
    if (status == OPAL_OK) {
        record_ends(ranks);
        report_exits(ranks, true);
    }
    return status;
}

void roster_close(roster *ranks) {
    report_exits(ranks, false);
    ranks->closed = true;
}
