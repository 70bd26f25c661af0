/* Seeded random active messages, one-sided calls and collectives, all at once, against a model.
 *
 * Active messages are numbered for each pair, and their bytes follow from their headers. Each rank
 * has cells of its own in every rank's two regions, and so knows what a get must bring; one word is
 * counted up by all. Every request ends through one completion queue.
 *
 * A victim is killed at a random moment of one round. Only what involves it may fail then, and the
 * survivors go on in a group of their own. */
#include "test/support/ranks/parcel.h"

#include <signal.h>
#include <sys/time.h>

enum { RANKS = 4, REGIONS = 2, CELLS = 3, CELL = 100000, STEPS = 150, HANDLERS = 3 };
enum { CELLS_AT = 64, REGION_SIZE = CELLS_AT + RANKS * CELLS * CELL, TERMS = 20000 };

typedef struct header {
    uint64_t number, key;
    uint8_t replies; /* how many more are to follow in turn */
    unsigned char padding[OPAL_AM_HEADER_MAX - 17];
} header;

typedef struct cell {
    uint64_t key;
    size_t length; /* its first bytes are those of `key` */
    bool busy;
} cell;

/* A request under way, and what is to be checked at its end. */
typedef struct task {
    opal_request request;
    int peer;
    opal_status expected;
    cell *cell;
    uint64_t key;
    size_t checked; /* bytes of `data` */
    unsigned char data[];
} task;

/* A rank's own counts, which the ranks compare after each round. */
typedef struct tally {
    uint64_t sent[RANKS], handled[RANKS], added[RANKS], signalled[RANKS];
} tally;

static struct {
    opal_group *group;
    opal_queue *queue;
    size_t tasks;
    int victim; /* from the round in which it dies; else -1 */
    tally own;
    unsigned char *memory[REGIONS];
    opal_region *regions[REGIONS];
    opal_remote *remotes[RANKS][REGIONS];
    cell cells[RANKS][REGIONS][CELLS];
} model;

static size_t below(size_t bound) {
    return test_random(&me.seed) % bound;
}

static size_t random_length(void) {
    size_t kind = below(100);
    return below(kind < 3 ? CELL : kind < 10 ? 20000 : kind < 30 ? 2000 : 100);
}

/* Whether the call has worked. The victim's memory goes before its links do. */
static bool worked(opal_status status, int peer) {
    if (peer == model.victim && status == OPAL_ERR_PEER_GONE)
        return false;
    REQUIRE_OK(status);
    return true;
}

static task *new_task(int peer, size_t size) {
    task *made = calloc(1, sizeof *made + size);
    made->peer = peer;
    return made;
}

static void attach(task *started) {
    CHECK_OK(opal_queue_attach(model.queue, &started->request, started));
    model.tasks++;
}

static void end_tasks(int64_t timeout) {
    opal_completion done[4];
    size_t count;
    opal_status status = AT(opal_queue_take(model.queue, done, 1 + below(4), timeout, &count));
    CHECK_EQUAL(status, count ? OPAL_OK : OPAL_ERR_TIMEOUT);
    for (size_t i = 0; i < count; i++, model.tasks--) {
        task *ended = done[i].arg;
        CHECK(done[i].request == &ended->request);
        if (ended->peer != model.victim || done[i].status != OPAL_ERR_PEER_GONE) {
            CHECK_STATUS(opal_request_test(&ended->request), ended->expected);
            AT(pattern_check(ended->data, ended->checked, ended->key));
        }
        if (ended->cell)
            ended->cell->busy = false;
        free(ended);
    }
}

/* ---- Active messages ---- */

static bool is_declined(uint64_t key, size_t length) {
    return length > OPAL_AM_SHORT_MAX && key % 4 == 0;
}

static void send_message(int peer, int replies, bool in_handler) {
    size_t length = random_length();
    header head = {model.own.sent[peer]++, test_random(&me.seed), replies};
    size_t header_length = offsetof(header, padding) + below(sizeof head.padding + 1);
    task *send = new_task(peer, length);
    pattern_fill(send->data, length, head.key);
    send->expected = is_declined(head.key, length) ? OPAL_DECLINED : OPAL_OK;
    bool waits = below(2);
    opal_status status =
        AT(opal_am_send(me.worker, peer, (int)(head.key % HANDLERS), &head, header_length,
                        send->data, length, waits ? NULL : &send->request));
    if (!waits) {
        attach(send);
        return;
    }
    if (peer != model.victim || status != OPAL_ERR_PEER_GONE)
        CHECK_STATUS(status, in_handler ? OPAL_OK : send->expected);
    free(send);
}

static opal_status handle(void *arg, const opal_am_message *message) {
    (void)arg;
    const header *head = message->header;
    CHECK_EQUAL(head->number, model.own.handled[message->peer]++);
    CHECK_EQUAL(message->id, head->key % HANDLERS);
    CHECK_EQUAL(message->long_body != NULL, message->length > OPAL_AM_SHORT_MAX);
    if (!message->long_body) {
        AT(pattern_check(message->body, message->length, head->key));
    } else if (!is_declined(head->key, message->length)) {
        task *receive = new_task(message->peer, message->length);
        receive->key = head->key;
        receive->checked = message->length;
        CHECK_OK(
            opal_am_recv(message->long_body, receive->data, message->length, &receive->request));
        attach(receive);
    }
    if (head->replies)
        send_message(below(2) ? message->peer : (int)below(me.count), head->replies - 1, true);
    return OPAL_OK;
}

/* ---- One-sided calls ---- */

static void access_cell(int peer) {
    size_t region = below(REGIONS), index = below(CELLS);
    size_t offset = CELLS_AT + (me.id * CELLS + index) * CELL;
    opal_remote *remote = model.remotes[peer][region];
    cell *target = &model.cells[peer][region][index];
    while (target->busy)
        end_tasks(OPAL_FOREVER);
    bool puts = below(2);
    if (puts)
        *target = (cell){test_random(&me.seed), random_length()};
    task *access = new_task(peer, target->length);
    access->cell = target;
    access->key = target->key;
    access->checked = target->length;
    target->busy = true;
    if (puts) {
        bool signals = region == 0 && below(4) == 0;
        model.own.signalled[peer] += signals;
        pattern_fill(access->data, target->length, target->key);
        opal_put(remote, offset, access->data, target->length, signals ? OPAL_RMA_SIGNAL : 0,
                 &access->request);
    } else {
        opal_get(remote, offset, access->data, target->length, 0, &access->request);
    }
    attach(access);
}

static void count_up(int peer) {
    uint64_t step = 1 + below(1000), before = UINT64_MAX;
    bool fetches = below(2);
    opal_status status =
        AT(opal_atomic(model.remotes[peer][below(REGIONS)], 0, OPAL_ATOMIC_ADD, step, 0,
                       fetches ? &before : NULL, fetches ? 0 : OPAL_RMA_UNTIL_FLUSH, NULL));
    if (worked(status, peer) && fetches)
        CHECK(before != UINT64_MAX);
    model.own.added[peer] += step;
}

/* ---- Rounds ---- */

static void act_at_random(void) {
    size_t choice = below(100);
    int peer = (int)below(me.count);
    if (choice < 35)
        send_message(peer, (int)below(3), false);
    else if (choice < 65)
        access_cell(peer);
    else if (choice < 80)
        count_up(peer);
    else
        end_tasks(0);
}

static void die_soon(void) {
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + below(3000)}, NULL) ==
          0);
}

static void on_alarm(int number) {
    (void)number;
    raise(SIGKILL);
}

/* Random traffic runs beside an allreduce, whose length all ranks know from the round's number. */
static void run_round(size_t round, bool victim_dies) {
    static uint64_t terms[TERMS];
    size_t count = round * round * 977 % (round % 3 ? 50 : TERMS);
    uint64_t ids = 0;
    for (int member = 0; member < opal_group_size(model.group); member++)
        ids += opal_group_peer(model.group, member) + 1;
    for (size_t i = 0; i < count; i++)
        terms[i] = (i + round) * (me.id + 1);
    opal_request sum;
    CHECK_OK(opal_group_allreduce(model.group, terms, terms, count,
                                  (opal_reduction){OPAL_REDUCE_SUM, OPAL_TYPE_UINT64}, &sum));
    for (int step = 0; step < STEPS; step++)
        act_at_random();
    if (me.id == model.victim)
        rank_die();
    opal_status status = AT(opal_request_wait(&sum, OPAL_FOREVER));
    if (victim_dies && status == OPAL_ERR_PEER_GONE)
        return;
    REQUIRE_OK(status);
    for (size_t i = 0; i < count; i++)
        CHECK_EQUAL(terms[i], (i + round) * ids);
}

static void leave_victim_out(void) {
    int ranks[RANKS], count = 0;
    CHECK_STATUS(opal_group_barrier(model.group, NULL), OPAL_ERR_PEER_GONE);
    for (int id = 0; id < me.count; id++)
        if (id != model.victim)
            ranks[count++] = id;
    CHECK_OK(opal_group_subset(model.group, ranks, count, &model.group, NULL));
}

/* Gathers the tallies until twice in a row they are the same and every message has been handled. */
static void settle(tally all[RANKS]) {
    int size = opal_group_size(model.group);
    for (bool settled = false; !settled;) {
        opal_worker_progress(me.worker, 0); /* a group of one never waits */
        tally own = model.own, earlier[RANKS];
        memcpy(earlier, all, sizeof earlier);
        CHECK_OK(opal_group_allgather(model.group, &own, all, sizeof own, NULL));
        settled = memcmp(earlier, all, size * sizeof *all) == 0;
        for (int from = 0; from < size; from++)
            for (int to = 0; to < size; to++)
                settled &= all[from].sent[opal_group_peer(model.group, to)] ==
                           all[to].handled[opal_group_peer(model.group, from)];
    }
}

/* What the victim has added is unknown, so after its death there is only a lower bound. */
static void check_totals(void) {
    tally all[RANKS] = {0};
    settle(all);
    while (model.tasks)
        end_tasks(OPAL_FOREVER);
    for (int peer = 0; peer < me.count; peer++)
        for (int region = 0; region < REGIONS; region++)
            AT(worked(opal_remote_flush(model.remotes[peer][region], OPAL_FOREVER), peer));
    CHECK_OK(opal_group_barrier(model.group, NULL));
    uint64_t added = 0, signalled = 0, counted = 0, signals = 0;
    for (int member = 0; member < opal_group_size(model.group); member++) {
        added += all[member].added[me.id];
        signalled += all[member].signalled[me.id];
    }
    for (int region = 0; region < REGIONS; region++)
        counted += atomic_load((_Atomic uint64_t *)model.memory[region]);
    opal_region_wait(model.regions[0], me.id, 0, &signals);
    CHECK(model.victim < 0 ? counted == added : counted >= added);
    CHECK(model.victim < 0 ? signals == signalled : signals >= signalled);
    CHECK_OK(opal_group_barrier(model.group, NULL));
}

static void open_model(void) {
    model.victim = -1;
    model.memory[1] = calloc(REGION_SIZE, 1);
    CHECK_OK(opal_worker_group(me.worker, &model.group));
    CHECK_OK(opal_queue_create(me.worker, &model.queue));
    opal_status status =
        opal_region_create(me.worker, REGION_SIZE, (void **)model.memory, model.regions);
    if (status == OPAL_ERR_NO_SPACE && strstr(me.over->name, "no_room"))
        rank_skip("this variant has no room for a created region");
    CHECK_OK(status);
    CHECK_OK(opal_region_register(me.worker, model.memory[1], REGION_SIZE, &model.regions[1]));
    for (int id = 0; id < HANDLERS; id++)
        CHECK_OK(opal_am_register(me.worker, id, handle, NULL));
    for (int region = 0; region < REGIONS; region++) {
        opal_key keys[RANKS];
        CHECK_OK(
            opal_region_key(model.regions[region], OPAL_KEY_READ | OPAL_KEY_WRITE, &keys[me.id]));
        CHECK_OK(opal_group_allgather(model.group, &keys[me.id], keys, sizeof *keys, NULL));
        for (int peer = 0; peer < me.count; peer++)
            CHECK_OK(opal_remote_open(me.worker, &keys[peer], OPAL_FOREVER,
                                      &model.remotes[peer][region]));
    }
    CHECK_OK(opal_barrier(me.worker));
}

static void run_model(size_t rounds, size_t fatal_round) {
    int victim = (int)below(me.count);
    me.seed = me.seed * RANKS_MAX + me.id;
    open_model();
    for (size_t round = 0; round < rounds; round++) {
        if (round == fatal_round) {
            model.victim = victim;
            rank_meet(); /* so that all expect it */
        }
        if (round == fatal_round && me.id == victim) {
            signal(SIGALRM, on_alarm);
            die_soon();
        }
        run_round(round, round == fatal_round);
        if (round == fatal_round)
            leave_victim_out();
        check_totals();
    }
    AT(worked(opal_worker_flush(me.worker, OPAL_FOREVER), model.victim));
    for (int region = 0; region < REGIONS; region++)
        CHECK_OK(opal_region_destroy(model.regions[region], OPAL_FOREVER));
    free(model.memory[1]);
    rank_meet();
}

static void random_operations(void) {
    run_model(scaled(12, 3000), SIZE_MAX);
}

static void random_operations_in_tight_space(void) {
    run_model(scaled(8, 500), SIZE_MAX);
}

static void random_operations_with_a_kill(void) {
    run_model(3, below(2));
}

const scenario operation_model_scenarios[] = {
    SCENARIO(random_operations, RANKS, ALONE | DATA_PATH),
    SCENARIO(random_operations_in_tight_space, 3, ALONE | WARNS,
             {"transport_base_unexpected_limit", "4k", "transport_base_spin", "0us"}),
    SCENARIO(random_operations_with_a_kill, RANKS, KILLS, .jobs = 5, .long_jobs = 300),
    {0}};
