/* opal_top: what this user's workers on this machine are waiting for. */
#include "tools/top/top.h"

#include "opal/util/text.h"

#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* A worker that has not answered in this time is computing. */
#define PATIENCE OPAL_MILLISECONDS(500)

static const char help[] =
    "Usage: opal_top [OPTION]... [PID]...\n"
    "Shows what your libopal workers on this machine are waiting for, and explains hangs.\n"
    "\n"
    "  --once           print the table once; the default unless the output is a terminal\n"
    "  -v, --verbose    list each worker's requests, unmatched messages and peers\n"
    "  -c, --counters   list the counters of libopal and of its host, for each context\n"
    "  --parsable       print all of that once, as lines of colon-separated fields\n"
    "  --json           print all of that once, as JSON\n"
    "  --help, --version\n"
    "\n"
    "With PIDs, it shows only the jobs of those processes and their descendants, and\n"
    "lists those processes' own workers as --verbose and --counters do.\n"
    "Keys: q quits, v switches --verbose, c switches --counters, and the arrows, Page Up\n"
    "and Page Down scroll.\n"
    "The exit status is 0 whatever the diagnosis, and 1 if opal_top itself fails.\n";

typedef struct top_options {
    const char *text; /* to print, and do nothing else */
    info_style style;
    bool once;
} top_options;

opal_status top_refresh(top_view *view, int64_t patience) {
    diagnosis_release(&view->found);
    opal_status status = survey_ask(&view->all, patience);
    if (status == OPAL_OK)
        status = top_contexts_renew(&view->contexts, &view->all);
    return status == OPAL_OK ? diagnosis_make(&view->all, &view->found) : status;
}

static opal_status parse_process(const char *word, pid_t *process) {
    char *end = NULL;
    long number = strtol(word, &end, 10);
    if (*end || number < 1 || number > INT32_MAX)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "\"%s\" is no process id; see opal_top --help", word);
    *process = (pid_t)number;
    if (kill(*process, 0) != 0 && errno == ESRCH)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no process %s", word);
    return OPAL_OK;
}

static opal_status parse(int argc, char **argv, top_options *options, top_view *view,
                         pid_t *processes) {
    static const struct option known[] = {
        {"once", no_argument, NULL, 'o'},       {"verbose", no_argument, NULL, 'v'},
        {"counters", no_argument, NULL, 'c'},   {"parsable", no_argument, NULL, INFO_PARSABLE},
        {"json", no_argument, NULL, INFO_JSON}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},    {NULL, 0, NULL, 0}};
    for (int option; (option = getopt_long_only(argc, argv, "chvV", known, NULL)) != -1;) {
        switch (option) {
        case INFO_PARSABLE:
        case INFO_JSON:
            if (options->style != INFO_PLAIN && options->style != (info_style)option)
                return OPAL_FAIL(OPAL_ERR_ARGUMENT, "give --parsable or --json, not both");
            options->style = (info_style)option;
            break;
        case 'o':
            options->once = true;
            break;
        case 'v':
            view->verbose = true;
            break;
        case 'c':
            view->counters = true;
            break;
        case 'h':
            options->text = help;
            break;
        case 'V':
            options->text = "opal_top (libopal) " OPAL_LIBRARY_VERSION "\n";
            break;
        default:
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "see opal_top --help");
        }
    }
    opal_status status = OPAL_OK;
    view->all.processes = processes;
    while (status == OPAL_OK && optind < argc)
        status = parse_process(argv[optind++], &processes[view->all.process_count++]);
    return status;
}

static opal_status write_fields(top_view *view, info_style style) {
    info_writer *out = NULL;
    opal_status status;
    if ((status = top_refresh(view, PATIENCE)) || (status = info_writer_create(style, 0, &out)))
        return status;
    top_write_fields(view, out);
    return info_writer_finish(out);
}

static opal_status show(const top_options *options, top_view *view) {
    /* With a descriptor per worker, all can be asked at once instead of in turns. */
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});

    if (options->style != INFO_PLAIN)
        return write_fields(view, options->style);
    const char *terminal = getenv("TERM");
    if (!options->once && isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0))
        return top_live(view);
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    opal_status status = top_refresh(view, PATIENCE);
    if (status == OPAL_OK)
        top_print(view, (top_layout){.width = window.ws_col}, stdout);
    return status;
}

int main(int argc, char **argv) {
    top_options options = {0};
    top_view view = {0};
    pid_t *processes = calloc((size_t)argc, sizeof *processes);
    opal_status status =
        processes ? parse(argc, argv, &options, &view, processes) : OPAL_FAIL_MEMORY();
    if (status == OPAL_OK && options.text)
        fputs(options.text, stdout);
    else if (status == OPAL_OK)
        status = show(&options, &view);
    if (status == OPAL_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = OPAL_FAIL_ERRNO("cannot write the output");
    if (status != OPAL_OK)
        fprintf(stderr, "opal_top: %s\n", opal_last_error());
    diagnosis_release(&view.found);
    top_contexts_release(&view.contexts);
    survey_release(&view.all);
    free(processes);
    return status == OPAL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
