/* The diagnosis of random jobs, against a model that lets ranks proceed until none can. */
#include "test/tools/made_up.h"

enum { RANKS_MOST = 9, ROUNDS = 6000 };

typedef struct model {
    made_up *ranks;
    int size;
} model;

static int below(uint64_t *seed, int limit) {
    return (int)(test_random(seed) % limit);
}

static model random_job(uint64_t *seed) {
    int size = 2 + below(seed, RANKS_MOST - 1), calm = 3 + below(seed, 30);
    made_up *ranks = made_up_job("job", size);
    for (made_up *rank = ranks; rank < ranks + size; rank++) {
        int kind = below(seed, calm), count = kind == 0 ? 0 : 1 + below(seed, 3);
        int awaited = below(seed, 4) ? 1 + below(seed, 2) : 0;
        rank->contact = kind == 1 ? CONTACT_SILENT : CONTACT_ANSWERED;
        rank->snapshot.idle = kind == 2 ? 0 : LONG_AGO;
        for (int i = 0; i < count; i++) {
            int peer = below(seed, 8) ? below(seed, size) : OPAL_ANY_PEER;
            bool sends = peer != OPAL_ANY_PEER && below(seed, 2);
            (i < awaited ? made_up_wait : made_up_post)(
                rank, sends ? OPAL_OPERATION_SEND : OPAL_OPERATION_RECEIVE, peer, below(seed, 2));
        }
    }
    return (model){ranks, size};
}

static bool polls(const made_up *rank) {
    return !rank->requests->awaited;
}

/* The ranks that the requests which count name, as bits. */
static unsigned named_by(const made_up *rank) {
    unsigned named = 0;
    for (size_t i = 0; i < rank->snapshot.request_count; i++)
        if ((polls(rank) || rank->requests[i].awaited) && rank->requests[i].envelope.peer >= 0)
            named |= 1U << rank->requests[i].envelope.peer;
    return named;
}

static bool is_blocked(const made_up *rank) {
    return rank->contact == CONTACT_ANSWERED && rank->snapshot.idle > 0 &&
           rank->snapshot.request_count > 0 && (named_by(rank) || !polls(rank));
}

static bool can_go_on(const made_up *rank, unsigned going) {
    bool all = true, any = false;
    for (size_t i = 0; i < rank->snapshot.request_count; i++) {
        int peer = rank->requests[i].envelope.peer;
        bool served = peer == OPAL_ANY_PEER ? going != 0 : going >> peer & 1;
        all &= served || !rank->requests[i].awaited;
        any |= served;
    }
    return !is_blocked(rank) || (polls(rank) ? any : all);
}

static unsigned stuck(model job, bool pollers_go_on) {
    unsigned going = 0;
    for (int pass = 0; pass < job.size; pass++)
        for (int i = 0; i < job.size; i++)
            if (can_go_on(&job.ranks[i], going) || (pollers_go_on && polls(&job.ranks[i])))
                going |= 1U << i;
    return ~going & ((1U << job.size) - 1);
}

/* The computing ranks that a rank which is not stuck waits for. */
static unsigned blamed(model job, unsigned stuck_ranks) {
    unsigned computing = 0, wanted = 0;
    for (int i = 0; i < job.size; i++) {
        computing |= (unsigned)(job.ranks[i].contact == CONTACT_SILENT) << i;
        if (is_blocked(&job.ranks[i]) && !(stuck_ranks >> i & 1))
            wanted |= named_by(&job.ranks[i]) ? named_by(&job.ranks[i]) : ~0U;
    }
    return computing & wanted;
}

static unsigned subjects(const finding *found, const char *kind, const char *words) {
    unsigned ranks = 0;
    for (; found; found = found->next)
        for (size_t i = 0; i < found->worker_count; i++)
            if (strcmp(found->kind, kind) == 0 && strstr(found->text, words))
                ranks |= 1U << found->workers[i]->id;
    return ranks;
}

START_TEST(random_jobs_agree_with_the_model) {
    int seen[3] = {0};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        model job = random_job(&seed);
        const diagnosis *made = made_up_diagnosis(job.ranks, job.size);
        unsigned certain = stuck(job, true), probable = stuck(job, false), levels[3] = {0};
        for (int i = 0; i < job.size; i++)
            levels[made->graph.nodes[i]->deadlock] |= 1U << i;
        unsigned sure = subjects(*made->findings, "deadlock", "");
        unsigned unsure = subjects(*made->findings, "probable-deadlock", "");
        if (levels[DEADLOCK_CERTAIN] != certain ||
            levels[DEADLOCK_PROBABLE] != (probable & ~certain))
            ck_abort_msg("seed %d: other ranks are deadlocked", (int)round);
        if (!sure != !certain || !(sure | unsure) != !probable || sure & ~certain ||
            unsure & ~probable)
            ck_abort_msg("seed %d: the cycles are wrong", (int)round);
        if (subjects(*made->findings, "waiting", "computing") != blamed(job, probable))
            ck_abort_msg("seed %d: other ranks are blamed", (int)round);
        seen[certain ? 2 : probable != 0]++;
    }
    for (int level = 0; level < 3; level++)
        ck_assert_int_gt(seen[level], ROUNDS / 20);
}

void add_model_tests(Suite *suite) {
    tcase_add_test(test_group(suite, "model"), random_jobs_agree_with_the_model);
}
