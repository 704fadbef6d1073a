/* Every promising instance gets a glance; those near the best are measured; the closest are measured again in
 * turns; and the few that will be ranked are checked. If one of them is wrong, the others get another chance.
 */
#include "daemon/tuner/tuning.h"

#include <math.h>
#include <stdio.h>

#include "base/allocate.h"
#include "base/machine.h"
#include "daemon/process/log.h"
#include "daemon/tuner/checker.h"
#include "daemon/tuner/shortlist.h"
#include "daemon/tuner/stopwatch.h"
#include "kernels/catalog.h"

enum { MOST_FINALISTS = 4, FINAL_ROUNDS = 5, FASTEST_RANKS = 5, MOST_MEASURES = 3 };

/* A glance errs by what launching takes, and by what the cache happened to hold. */
static const double contender_ratio = 1.2, contender_microseconds = 8;
static const double finalist_ratio = 1.05, disturbed_ratio = 1.1, second_chance_ratio = 1.1;
/* Cost models are rough, so they rule out only what would also be slow to try. */
static const double hopeless_ratio = 16, hopeless_microseconds = 5000;

typedef struct {
    instance_t instance;
    recipe_t recipe; /* until it becomes the watch's program */
    stopwatch_t watch;
    double estimate, microseconds;
    int64_t workspace_bytes;
    bool shortlisted, cooperative, immodest, glanced, measured;
    int checked; /* the checker's generation when it passed */
    failure_t failure;
} candidate_t;

typedef struct {
    const tuning_request_t *request;
    const question_t *question;
    tuning_t *tuning;
    candidate_t *storage, **candidates;
    int count, finished;
    uint64_t candidates_hash, winner_digest;
    rig_t rig;
    checker_t *checker;
    bool checker_started;
    int64_t deadline;
    bool narrowed, out_of_time, short_of_memory;
} contest_t;

#define EACH_CANDIDATE(candidate, contest)                                                                   \
    for (candidate_t * (candidate) = (contest)->storage;                                                     \
         (candidate) < (contest)->storage + (contest)->count; (candidate)++)

static bool is_survey(const contest_t *contest) {
    return contest->question->options.survey != SURVEY_NONE;
}

static bool is_alive(const candidate_t *candidate) {
    return candidate->failure.status == STATUS_OK;
}

static bool can_win(const candidate_t *candidate) {
    return is_alive(candidate) && candidate->glanced && !candidate->immodest;
}

static bool is_abandoned(const contest_t *contest) {
    return atomic_load(contest->request->abandoned) ||
           device_faulted(contest->question->services->device, NULL);
}

static int compare_candidates(const void *left, const void *right) {
    const candidate_t *a = *(candidate_t *const *)left, *b = *(candidate_t *const *)right;
    if (is_alive(a) != is_alive(b))
        return is_alive(a) ? -1 : 1;
    if (a->glanced != b->glanced)
        return a->glanced ? -1 : 1;
    return a->microseconds != b->microseconds ? (a->microseconds < b->microseconds ? -1 : 1)
                                              : (a > b) - (a < b);
}

/* Sorts the candidates, and gives the fastest that can win, or NULL. */
static candidate_t *leader(contest_t *contest) {
    qsort(contest->candidates, contest->count, sizeof(candidate_t *), compare_candidates);
    for (int i = 0; i < contest->count; i++)
        if (can_win(contest->candidates[i]))
            return contest->candidates[i];
    return NULL;
}

static void report_progress(contest_t *contest) {
    contest->finished += contest->finished < contest->count;
    tune_progress_t progress = {.done = contest->finished, .total = contest->count};
    const candidate_t *best = leader(contest);
    if (best) {
        snprintf(progress.best, sizeof progress.best, "%s", best->instance.name);
        progress.best_microseconds = best->microseconds;
    }
    contest->request->progress(contest->request->context, &progress);
}

static void enter_candidates(contest_t *contest, const instance_list_t *list) {
    const question_t *question = contest->question;
    contest->count = list->count;
    contest->storage = new_zeroed(list->count, sizeof(candidate_t));
    contest->candidates = new_zeroed(list->count, sizeof(candidate_t *));
    bool *listed = shortlist_choose(question, list);
    int64_t least = INT64_MAX, modest = question_modest_workspace(question);
    for (int i = 0; i < list->count; i++) {
        candidate_t *candidate = contest->candidates[i] = &contest->storage[i];
        candidate->instance = list->items[i];
        candidate->estimate = instance_cost(&candidate->instance, &question->problem, question->target);
        candidate->recipe = instance_plan(&candidate->instance, &question->problem, question->target);
        candidate->workspace_bytes = candidate->recipe.workspace_bytes;
        candidate->shortlisted = listed[i];
        contest->narrowed |= !listed[i] && shortlist_is_final(question);
        candidate->cooperative = recipe_is_cooperative(&candidate->recipe);
        candidate->watch = (stopwatch_t){.rig = &contest->rig, .instance = candidate->instance.name};
        least = smaller_of(least, candidate->workspace_bytes);
    }
    free(listed);
    EACH_CANDIDATE(candidate, contest) {
        candidate->immodest = candidate->workspace_bytes > modest && least <= modest;
    }
}

static bool open_rig(contest_t *contest, scratch_t *scratch, failure_t *failure) {
    const question_t *question = contest->question;
    bool only_checks = question->options.survey == SURVEY_CHECK;
    rig_request_t request = {.problem = &question->problem,
                             .problem_hash = question->hash,
                             .seed = question->options.seed,
                             .for_timing = !only_checks,
                             .least_workspace = INT64_MAX,
                             .scratch_limit = question->options.scratch_limit};
    int64_t plenty = is_survey(contest) ? scratch->device->driver->free_bytes(scratch->device) / 4 : 0;
    EACH_CANDIDATE(candidate, contest) {
        if (!candidate->immodest || candidate->workspace_bytes <= plenty)
            request.workspace_bytes = larger_of(request.workspace_bytes, candidate->workspace_bytes);
        request.least_workspace = smaller_of(request.least_workspace, candidate->workspace_bytes);
    }
    return checker_open(&contest->checker, &contest->rig, scratch, request,
                        only_checks ? SAMPLE_BUDGET_VERIFY : SAMPLE_BUDGET_TUNING, failure);
}

static bool load(contest_t *contest, candidate_t *candidate) {
    if (!is_alive(candidate) || candidate->watch.program)
        return is_alive(candidate);
    if (candidate->workspace_bytes > contest->rig.workspace_bytes) {
        contest->short_of_memory |= !candidate->immodest;
        return FAIL(&candidate->failure, STATUS_NO_MEMORY, "there is no memory for its workspace");
    }
    const question_t *question = contest->question;
    candidate->watch.program = builder_build(question->services->builder, &question->problem,
                                             &candidate->recipe, &candidate->failure);
    return candidate->watch.program != NULL;
}

static subject_t subject_of(const contest_t *contest, const candidate_t *candidate) {
    return verdicts_subject(contest->question->services->verdicts, &contest->question->problem,
                            candidate->instance.name, candidate->watch.program);
}

static bool check(contest_t *contest, candidate_t *candidate) {
    if (!load(contest, candidate))
        return false;
    if (candidate->checked == checker_generation(contest->checker))
        return true;
    verdicts_t *verdicts = contest->question->services->verdicts;
    subject_t subject = subject_of(contest, candidate);
    if (verdicts_find(verdicts, &subject.exact, &candidate->failure) == VERDICT_FAILED ||
        (!contest->checker_started && !checker_start(contest->checker, &candidate->failure)))
        return false;
    contest->checker_started = true;
    contest->tuning->checks++;
    if (!checker_check(contest->checker, candidate->watch.program, candidate->instance.name,
                       &candidate->failure)) {
        if (candidate->failure.status == STATUS_WRONG_RESULT)
            verdicts_fail(verdicts, &subject, &candidate->failure);
        return false;
    }
    candidate->checked = checker_generation(contest->checker);
    return true;
}

/* True if all passed. Repeats while a check shows an earlier one to have been too kind. */
static bool check_all(contest_t *contest, candidate_t *const *candidates, int count) {
    bool all_right = true;
    for (int generation = 0; generation != checker_generation(contest->checker);) {
        generation = checker_generation(contest->checker);
        for (int i = 0; i < count && !is_abandoned(contest); i++) {
            all_right &= check(contest, candidates[i]);
            if (contest->question->options.survey == SURVEY_CHECK)
                report_progress(contest);
        }
    }
    return all_right;
}

static bool is_hopeless(const candidate_t *candidate, const candidate_t *best) {
    double ratio = candidate->estimate / best->estimate;
    return ratio > hopeless_ratio && ratio * best->microseconds > hopeless_microseconds;
}

static void glance_at_all(contest_t *contest) {
    EACH_CANDIDATE(candidate, contest) {
        if (candidate->glanced || !is_alive(candidate) || is_abandoned(contest))
            continue;
        const candidate_t *best = leader(contest);
        bool wanted =
            is_survey(contest) ||
            !(candidate->immodest || (best && (!candidate->shortlisted || is_hopeless(candidate, best))));
        if (wanted && best && now_ns() > contest->deadline) {
            contest->out_of_time = true;
            return;
        }
        if (wanted && load(contest, candidate) && stopwatch_glance(&candidate->watch, &candidate->failure)) {
            candidate->glanced = true;
            candidate->microseconds = candidate->watch.rough;
            contest->tuning->tried++;
        }
        report_progress(contest);
    }
}

/* A replay is never truly slower than a glance. If it seems so, another process had the GPU meanwhile. */
static bool measure_undisturbed(candidate_t *candidate) {
    candidate->microseconds = INFINITY;
    for (int attempt = 0; attempt < MOST_MEASURES; attempt++) {
        double microseconds;
        if (!stopwatch_measure(&candidate->watch, &microseconds, &candidate->failure))
            return false;
        candidate->microseconds = fmin(candidate->microseconds, microseconds);
        if (microseconds <= disturbed_ratio * candidate->watch.rough)
            break;
    }
    return true;
}

static void measure_contenders(contest_t *contest) {
    /* A client that can have no cooperative launch has a contest of its own. */
    double best = INFINITY, best_ordinary = INFINITY;
    EACH_CANDIDATE(candidate, contest) {
        if (can_win(candidate))
            best = fmin(best, candidate->watch.rough);
        if (can_win(candidate) && !candidate->cooperative)
            best_ordinary = fmin(best_ordinary, candidate->watch.rough);
    }
    EACH_CANDIDATE(candidate, contest) {
        double cutoff =
            contender_ratio * (candidate->cooperative ? best : best_ordinary) + contender_microseconds;
        if (!is_alive(candidate) || !candidate->glanced || candidate->measured || is_abandoned(contest) ||
            (candidate->watch.rough > cutoff && !is_survey(contest)) ||
            candidate->watch.rough >= LONG_CALL_MICROSECONDS)
            continue;
        candidate->measured = measure_undisturbed(candidate);
    }
}

static void prefetch(const contest_t *contest) {
    EACH_CANDIDATE(candidate, contest) {
        if (candidate->shortlisted && !candidate->watch.program &&
            (!candidate->immodest || is_survey(contest)))
            builder_prefetch(contest->question->services->builder, &candidate->recipe, true);
    }
}

/* Its cost, corrected by the timing in its family that did best against the model. Zero if there is none. */
static double hoped_microseconds(const contest_t *contest, const candidate_t *candidate) {
    double correction = INFINITY;
    EACH_CANDIDATE(timed, contest) {
        if (can_win(timed) && timed->instance.family == candidate->instance.family)
            correction = fmin(correction, timed->microseconds / timed->estimate);
    }
    return isinf(correction) ? 0 : correction * candidate->estimate;
}

/* One family's model may be gloomy beside another's. True if the timings have brought anyone back. */
static bool give_second_chances(contest_t *contest) {
    const candidate_t *best = leader(contest);
    if (!best || contest->out_of_time || shortlist_is_final(contest->question))
        return false;
    bool any = false;
    EACH_CANDIDATE(candidate, contest) {
        if (!candidate->shortlisted && !is_hopeless(candidate, best) &&
            hoped_microseconds(contest, candidate) <= second_chance_ratio * best->microseconds)
            any = candidate->shortlisted = true;
    }
    if (any)
        prefetch(contest);
    return any;
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* In turns, so that a drifting clock favours nobody. */
static void hold_final(contest_t *contest) {
    const candidate_t *best = leader(contest);
    candidate_t *finalists[MOST_FINALISTS];
    int count = 0;
    for (int i = 0; best && i < contest->count && count < MOST_FINALISTS; i++) {
        candidate_t *candidate = contest->candidates[i];
        if (can_win(candidate) && candidate->measured &&
            candidate->microseconds <= finalist_ratio * best->microseconds)
            finalists[count++] = candidate;
    }
    if (count < 2 || now_ns() > contest->deadline)
        return;

    double times[MOST_FINALISTS][FINAL_ROUNDS], before = best->microseconds, after = INFINITY;
    for (int round = 0; round < FINAL_ROUNDS; round++)
        for (int i = 0; i < count; i++)
            if (is_abandoned(contest) ||
                !stopwatch_measure(&finalists[i]->watch, &times[i][round], &finalists[i]->failure))
                return;
    for (int i = 0; i < count; i++) {
        qsort(times[i], FINAL_ROUNDS, sizeof(double), compare_times);
        after = fmin(after, times[i][FINAL_ROUNDS / 2]);
    }
    /* Whoever was behind stays behind, even if the device has slowed since. */
    EACH_CANDIDATE(candidate, contest) {
        candidate->microseconds *= after > before && before > 0 ? after / before : 1;
    }
    for (int i = 0; i < count; i++)
        finalists[i]->microseconds = times[i][FINAL_ROUNDS / 2];
}

/* The fastest few; the fastest with no cooperative launch; and whichever needs less workspace than all before
 * it. The last place is for the least. */
static int choose_ranks(contest_t *contest, candidate_t *ranks[TUNING_MAX_RANKS]) {
    const candidate_t *best = leader(contest);
    int count = 0;
    int64_t least = INT64_MAX;
    bool all_cooperative = true;
    for (int i = 0; i < contest->count; i++) {
        candidate_t *candidate = contest->candidates[i];
        if (!can_win(candidate))
            continue;
        bool fast = count < FASTEST_RANKS && (count < 2 || candidate->microseconds <= 2 * best->microseconds);
        bool first_ordinary = all_cooperative && !candidate->cooperative;
        if (!fast && !first_ordinary && (candidate->workspace_bytes >= least || candidate->cooperative))
            continue;
        count -= count == TUNING_MAX_RANKS;
        ranks[count++] = candidate;
        least = smaller_of(least, candidate->workspace_bytes);
        all_cooperative &= candidate->cooperative;
    }
    return count;
}

static void add_rank(tuning_t *tuning, const candidate_t *candidate) {
    tuning_rank_t *rank = &tuning->ranks[tuning->rank_count];
    snprintf(rank->instance, sizeof rank->instance, "%s", candidate->instance.name);
    rank->microseconds = candidate->microseconds > 0 ? candidate->microseconds : candidate->estimate;
    rank->workspace_bytes = candidate->workspace_bytes;
    tuning->cooperative[tuning->rank_count] = candidate->cooperative;
    tuning->programs[tuning->rank_count++] = program_retain(candidate->watch.program);
}

static void check_everyone(contest_t *contest) {
    candidate_t **all = new_zeroed(contest->count, sizeof(candidate_t *));
    for (int i = 0; i < contest->count; i++)
        all[i] = &contest->storage[i];
    check_all(contest, all, contest->count);
    free(all);
}

static void compete(contest_t *contest) {
    candidate_t *ranks[TUNING_MAX_RANKS];
    int count;
    do {
        do {
            glance_at_all(contest);
            measure_contenders(contest);
        } while (give_second_chances(contest));
        hold_final(contest);
        count = choose_ranks(contest, ranks);
    } while (!check_all(contest, ranks, count) && !is_abandoned(contest));
    for (int i = 0; i < count && !is_abandoned(contest); i++)
        add_rank(contest->tuning, ranks[i]);
    if (count > 0)
        contest->winner_digest =
            catalog_digest(&ranks[0]->instance, &contest->question->problem, contest->question->target);
}

static void check_only(contest_t *contest) {
    check_everyone(contest);
    EACH_CANDIDATE(candidate, contest) {
        if (is_alive(candidate) && candidate->checked && contest->tuning->rank_count < TUNING_MAX_RANKS)
            add_rank(contest->tuning, candidate);
    }
}

static void note_passes(const contest_t *contest) {
    EACH_CANDIDATE(candidate, contest) {
        if (!is_alive(candidate) || candidate->checked != checker_generation(contest->checker))
            continue;
        subject_t subject = subject_of(contest, candidate);
        verdicts_pass(contest->question->services->verdicts, &subject);
        program_rely_on(candidate->watch.program, &subject.exact);
    }
}

static void report_failures(contest_t *contest) {
    tuning_t *tuning = contest->tuning;
    int uncompiled = 0;
    EACH_CANDIDATE(candidate, contest) {
        const char *name = candidate->instance.name;
        const failure_t *failure = &candidate->failure;
        uncompiled += failure->status == STATUS_COMPILER;
        if (failure->status == STATUS_WRONG_RESULT) {
            log_error("%s is wrong for %s: %s", name, contest->question->key, failure->message);
            note_wrong(tuning->note, name);
            tuning->wrong++;
        } else if (!is_alive(candidate) && failure->status != STATUS_NO_MEMORY) {
            log_warn("%s cannot run %s: %s", name, contest->question->key, failure->message);
            NOTE_ADD(tuning->note, "%s could not be run", name);
        }
    }
    if (contest->out_of_time)
        NOTE_ADD(tuning->note, "the budget ran out after %d of %d instances", tuning->tried, contest->count);
    if (contest->short_of_memory)
        NOTE_ADD(tuning->note, "there was too little memory for the workspace of some instances");
    /* So many failures mean a missing compiler and a partly filled cache, which a later tuning may not meet.
     */
    tuning->incomplete =
        contest->narrowed || contest->out_of_time || contest->short_of_memory || uncompiled > tuning->tried;
}

static void list_entries(contest_t *contest) {
    tuning_t *tuning = contest->tuning;
    leader(contest);
    tuning->entries = new_zeroed(contest->count, sizeof *tuning->entries);
    tuning->entry_count = contest->count;
    for (int i = 0; i < contest->count; i++) {
        const candidate_t *candidate = contest->candidates[i];
        survey_entry_t *entry = &tuning->entries[i];
        *entry = (survey_entry_t){.microseconds = candidate->microseconds,
                                  .estimate = candidate->estimate,
                                  .workspace_bytes = candidate->workspace_bytes,
                                  .failure = candidate->failure};
        snprintf(entry->instance, sizeof entry->instance, "%s", candidate->instance.name);
    }
}

/* The stored record knows of more instances than this tuning came to, and its winner can still run. */
static bool has_fuller_record(const contest_t *contest) {
    tuning_record_t *record = question_record(contest->question);
    bool fuller = false;
    EACH_CANDIDATE(candidate, contest) {
        if (record && strcmp(record->ranks[0].instance, candidate->instance.name) == 0)
            fuller =
                candidate->failure.status != STATUS_WRONG_RESULT &&
                (record->candidates == contest->candidates_hash || record->tried > contest->tuning->tried);
    }
    free(record);
    return fuller;
}

static void store(contest_t *contest) {
    tuning_t *tuning = contest->tuning;
    if (tuning->incomplete && has_fuller_record(contest)) {
        NOTE_ADD(tuning->note, "not stored: the database has a fuller tuning");
        return;
    }
    /* No list of instances has the complement of its own hash, so an incomplete record is stale at once. */
    tuning_record_t record = {.candidates =
                                  tuning->incomplete ? ~contest->candidates_hash : contest->candidates_hash,
                              .kernel_version = contest->winner_digest,
                              .tried = tuning->tried,
                              .rank_count = tuning->rank_count};
    memcpy(record.ranks, tuning->ranks, sizeof record.ranks);
    tuning->stored = question_store(contest->question, record);
    if (!tuning->stored) {
        tuning_db_status_t status;
        tuning_db_status(contest->question->services->db, &status);
        NOTE_ADD(tuning->note, "not stored: %s", status.trouble);
    }
}

static bool hold_contest(contest_t *contest, scratch_t *scratch, failure_t *failure) {
    tuning_t *tuning = contest->tuning;
    survey_t survey = contest->question->options.survey;
    if (!open_rig(contest, scratch, failure))
        return false;
    prefetch(contest);
    if (survey == SURVEY_TIME)
        check_everyone(contest);
    if (survey == SURVEY_CHECK)
        check_only(contest);
    else
        compete(contest);
    if (device_faulted(scratch->device, failure))
        return false;
    if (is_abandoned(contest))
        return FAIL(failure, STATUS_CANCELLED, "the tuning was abandoned");

    note_passes(contest);
    report_failures(contest);
    if (survey != SURVEY_NONE)
        list_entries(contest);
    if (tuning->rank_count > 0 && survey != SURVEY_CHECK && !question_is_partial(contest->question))
        store(contest);
    if (tuning->rank_count > 0 || survey != SURVEY_NONE)
        return true;
    const candidate_t *first = contest->storage;
    while (is_alive(first) && first + 1 < contest->storage + contest->count)
        first++;
    return FAIL(failure, first->failure.status, "no instance works; %s: %s", first->instance.name,
                first->failure.message);
}

bool tuning_run(const tuning_request_t *request, scratch_t *scratch, tuning_t *tuning, failure_t *failure) {
    contest_t contest = {.request = request, .question = request->question, .tuning = tuning};
    *tuning = (tuning_t){0};
    double budget = contest.question->options.budget_seconds;
    if (!(budget > 0))
        budget = is_survey(&contest) ? INFINITY : TUNER_DEFAULT_BUDGET_SECONDS;
    contest.deadline = budget < 1e6 ? now_ns() + (int64_t)(budget * NS_PER_S) : INT64_MAX;

    instance_list_t list;
    bool done = question_instances(contest.question, &list, &contest.candidates_hash, failure);
    if (done) {
        enter_candidates(&contest, &list);
        done = hold_contest(&contest, scratch, failure);
    }
    instance_list_free(&list);
    checker_free(contest.checker);
    rig_close(&contest.rig);
    for (int i = 0; i < contest.count; i++) {
        graph_destroy(contest.storage[i].watch.graph);
        program_release(contest.storage[i].watch.program);
        recipe_free(&contest.storage[i].recipe);
    }
    free(contest.storage);
    free(contest.candidates);
    return done;
}

void tuning_free(tuning_t *tuning) {
    for (int i = 0; i < tuning->rank_count; i++)
        program_release(tuning->programs[i]);
    free(tuning->entries);
    *tuning = (tuning_t){0};
}
