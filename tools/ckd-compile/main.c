/* ckd-compile: builds the kernels that the daemon would, for a named target and with no GPU. */
#include <err.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <sys/wait.h>

#include "base/allocate.h"
#include "base/files.h"
#include "compiler/spawner.h"
#include "kernels/catalog.h"
#include "protocol/problem/key.h"
#include "tools/ckd-compile/report.h"
#include "tools/input/scan.h"

static const char usage[] =
    "usage: ckd-compile --target LIST [OPTION]... PROBLEM-WORDS | FILE... | -\n"
    "Compiles a problem's instances into the kernel cache, and reports what each kernel uses.\n"
    "Problems are written as for ck-tune. No GPU and no daemon is needed.\n"
    "\n"
    "  --target LIST       such as gfx90a,gfx942,gfx1100 or sm_90\n"
    "  --processors N      the GPU's compute units or multiprocessors, if not the target's usual number\n"
    "  --instance PATTERN  only instances whose names start so; * and ? are wildcards; may be repeated\n"
    "  --first N           only each family's N most promising instances\n"
    "  --pass LIST         these passes (fwd, bwd_data, ..., or all) instead of the line's own\n"
    "  --dump DIR          write each kernel's source, code object and compiler log\n"
    "  --listing           with --dump: also its PTX or AMD assembly\n"
    "  --dry-run           compile nothing: only list the launches\n"
    "  --json              one object a line for each kernel\n"
    "  --cache DIR         instead of $CKD_CACHE or ~/.cache/ckd/kernels\n"
    "  --compiler PROGRAM  for AMD targets, instead of $CKD_HIP_COMPILER, hipcc, hiprtc or clang\n"
    "  --jobs N            compilers at once; one for each processor by default\n"
    "\n"
    "Exit status: 0 if every kernel is in the cache, 1 if not, 2 for a wrong call.\n";

enum { EXIT_USAGE = 2, MAX_TARGETS = 16, MAX_PATTERNS = 32, WINDOW = 128 };

typedef struct {
    target_t targets[MAX_TARGETS];
    const char *patterns[MAX_PATTERNS];
    int target_count, pattern_count, processors, first;
    unsigned passes;
    compiler_options_t compiler;
    reporter_t reporter;

    /* Instances are planned this far ahead of their reports, so that every compiler has work. */
    planned_t window[WINDOW];
    int planned, reported;
    int problems, last_heading;
    const char *file;
    bool failed;
} session_t;

static _Noreturn __attribute__((format(printf, 1, 2))) void wrong_call(const char *format, ...) {
    char mistake[2 * PATH_MAX];
    FORMAT_INTO(mistake, sizeof mistake, format);
    errx(EXIT_USAGE, "%s. See ckd-compile --help.", mistake);
}

static int positive(const char *option, const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > 100000)
        wrong_call("%s takes a number from 1 to 100000, not \"%s\"", option, text);
    return (int)value;
}

static void add_targets(session_t *session, char *list) {
    for (char *name; (name = strsep(&list, ","));) {
        if (session->target_count == MAX_TARGETS)
            wrong_call("at most %d targets can be given", MAX_TARGETS);
        target_t *target = &session->targets[session->target_count++];
        if (!target_from_arch(strcmp(name, "sm_90a") == 0 ? "sm_90" : name, target) ||
            target->vendor == VENDOR_HOST)
            wrong_call("\"%s\" is not a GPU target, such as gfx942 or sm_90", name);
        failure_t failure;
        if (!target_check_supported(target, &failure))
            wrong_call("%s", failure.message);
    }
}

static void read_option(session_t *session, int option) {
    failure_t failure;
    switch (option) {
    case 't':
        add_targets(session, optarg);
        break;
    case 'u':
        session->processors = positive("--processors", optarg);
        break;
    case 'i':
        if (session->pattern_count == MAX_PATTERNS)
            wrong_call("--instance can be given at most %d times", MAX_PATTERNS);
        session->patterns[session->pattern_count++] = optarg;
        break;
    case 'f':
        session->first = positive("--first", optarg);
        break;
    case 'p':
        if (!passes_parse(optarg, &session->passes, &failure))
            wrong_call("%s", failure.message);
        break;
    case 'd':
        session->reporter.dump = optarg;
        break;
    case 'l':
        session->reporter.listing = true;
        break;
    case 'n':
        session->reporter.dry_run = true;
        break;
    case 'J':
        session->reporter.json = true;
        break;
    case 'c':
        session->compiler.cache = optarg;
        break;
    case 'C':
        session->compiler.hip_compiler = optarg;
        break;
    case 'j':
        session->compiler.jobs = positive("--jobs", optarg);
        break;
    case 'h':
    case 'V':
        fputs(option == 'h' ? usage : "ckd-compile " CKD_VERSION_TEXT "\n", stdout);
        exit(EXIT_SUCCESS);
    default:
        exit(EXIT_USAGE);
    }
}

static void read_options(session_t *session, int count, char **words) {
    static const struct option options[] = {
        {"target", 1, 0, 't'},   {"processors", 1, 0, 'u'}, {"instance", 1, 0, 'i'},
        {"first", 1, 0, 'f'},    {"pass", 1, 0, 'p'},       {"dump", 1, 0, 'd'},
        {"listing", 0, 0, 'l'},  {"json", 0, 0, 'J'},       {"cache", 1, 0, 'c'},
        {"compiler", 1, 0, 'C'}, {"jobs", 1, 0, 'j'},       {"help", 0, 0, 'h'},
        {"version", 0, 0, 'V'},  {"dry-run", 0, 0, 'n'},    {0}};
    for (int option; (option = getopt_long(count, words, "+h", options, NULL)) != -1;)
        read_option(session, option);
    if (!session->target_count)
        wrong_call("give --target, before the problem");
    if (optind == count)
        wrong_call("give a problem or a file");
    if (session->reporter.listing && !session->reporter.dump)
        wrong_call("--listing needs --dump");
    if (session->reporter.dump && !folder_create(session->reporter.dump, NULL))
        wrong_call("cannot create %s: %s", session->reporter.dump, strerror(errno));
    for (int i = 0; session->processors && i < session->target_count; i++)
        session->targets[i].processors = session->processors;
}

static void report_oldest(session_t *session) {
    planned_t *planned = &session->window[session->reported++ % WINDOW];
    if (planned->problem_number != session->last_heading)
        report_heading(&session->reporter, planned);
    session->last_heading = planned->problem_number;
    report_instance(&session->reporter, planned);
    recipe_free(&planned->recipe);
    free(planned->problem);
}

static bool is_wanted(const session_t *session, const instance_t *instance) {
    for (int i = 0; i < session->pattern_count; i++) {
        char pattern[256];
        snprintf(pattern, sizeof pattern, "%s*", session->patterns[i]);
        if (fnmatch(pattern, instance->name, 0) == 0)
            return true;
    }
    return !session->pattern_count;
}

static void plan_instances(session_t *session, const problem_t *problem, const target_t *target) {
    instance_list_t list = catalog_list(problem, target);
    session->problems++;
    for (int i = 0; i < list.count; i++) {
        int ahead = 0;
        for (int j = 0; j < i; j++)
            ahead += list.items[j].family == list.items[i].family && is_wanted(session, &list.items[j]);
        if (!is_wanted(session, &list.items[i]) || (session->first && ahead >= session->first))
            continue;
        if (session->planned - session->reported == WINDOW)
            report_oldest(session);
        planned_t *planned = &session->window[session->planned++ % WINDOW];
        *planned =
            (planned_t){new_text(problem_key(problem).text), session->problems, *target, list.items[i], {0}};
        planned->recipe = instance_plan(&planned->instance, problem, target);
        for (int l = 0; l < planned->recipe.launch_count && !session->reporter.dry_run; l++)
            if (planned->recipe.launches[l]->kind == LAUNCH_KERNEL)
                compiler_prefetch(session->reporter.compiler, target, planned->recipe.launches[l]);
    }
    instance_list_free(&list);
}

static void complain(session_t *session, const command_t *command, const failure_t *failure) {
    bool skipped = session->file && failure->status == STATUS_UNSUPPORTED;
    if (session->file)
        warnx("%s:%lld: %s%s", session->file, (long long)command->line, skipped ? "skipped: " : "",
              failure->message);
    else
        warnx("%s", failure->message);
    session->failed |= !skipped;
}

static bool plan_command(void *context, const command_t *command) {
    session_t *session = context;
    layer_t layer;
    failure_t failure;
    if (!command_read(command, &layer, &failure)) {
        complain(session, command, &failure);
        return true;
    }
    for (op_t op = 0; op < OP_COUNT; op++) {
        if (!(layer_passes(&layer, session->passes) & 1U << op))
            continue;
        for (int i = 0; i < session->target_count; i++) {
            layer_t fitted = layer;
            ckd_problem_t described;
            problem_t problem;
            layer_fit_arch(&fitted, session->targets[i].arch);
            if (!layer_problem(&fitted, op, &described, &problem, &failure)) {
                complain(session, command, &failure);
                break;
            }
            plan_instances(session, &problem, &session->targets[i]);
        }
    }
    return true;
}

static void give_up_on(session_t *session, const char *what, const char *why) {
    warnx("%s: %s", what, why);
    session->failed = true;
}

static void plan_file(session_t *session, const char *path) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    failure_t failure;
    session->file = path;
    if (!file)
        give_up_on(session, path, strerror(errno));
    else if (!scan_file(file, plan_command, session, &failure))
        give_up_on(session, path, failure.message);
    if (file && file != stdin)
        fclose(file);
}

int main(int count, char **words) {
    static session_t session;
    read_options(&session, count, words);
    failure_t failure;
    pid_t spawner_pid;
    int spawner = spawner_start(&spawner_pid, &failure);
    if (spawner < 0)
        errx(EXIT_FAILURE, "%s", failure.message);
    compiler_t *compiler = session.reporter.compiler = compiler_open(spawner, &session.compiler);

    if (!scan_starts_command(words[optind])) {
        for (int i = optind; i < count; i++)
            plan_file(&session, words[i]);
    } else if (!scan_arguments(count - optind, words + optind, plan_command, &session, &failure)) {
        give_up_on(&session, words[optind], failure.message);
    }
    while (session.reported < session.planned)
        report_oldest(&session);

    compiler_status_t status = compiler_status(compiler);
    if (!session.planned && !session.failed)
        give_up_on(&session, "nothing to compile",
                   session.problems ? "no instance matches" : "no problem was found");
    else if (*status.cache_error)
        give_up_on(&session, "the cache was not filled", status.cache_error);
    else if (session.planned && !session.reporter.dry_run)
        fprintf(stderr, "%lld kernels compiled, %lld failed; the cache is %s\n", (long long)status.compiled,
                (long long)status.failed, status.cache);
    compiler_close(compiler);
    waitpid(spawner_pid, NULL, 0);
    return session.failed || session.reporter.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
