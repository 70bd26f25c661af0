/* opal_run's command line. */
#include "tools/run/run.h"

#include "opal/util/value.h"
#include "tools/common/lookup.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char help[] =
    "Usage: opal_run -n N [OPTION]... PROGRAM [ARGUMENT]...\n"
    "Runs N ranks of PROGRAM on this machine, with OPAL_RANK and OPAL_SIZE set.\n"
    "\n"
    "  -n N                 the number of ranks; more than there are cores is fine\n"
    "  --bind-to core|none  a core each, or all CPUs; by default, an equal share each\n"
    "  --report-bindings    print the CPUs of each rank\n"
    "  --tag-output         put the rank before each line of output\n"
    "  --mca NAME VALUE     set a parameter in every rank\n"
    "  --tune FILES         read parameters from these files, with commas between them\n"
    "  --host FILE          the program that those two are for, if PROGRAM is a wrapper\n"
    "  --keep-going         when a rank fails, let the others run on\n"
    "  --timeout TIME       end the job after this time (90, 500ms), and say why it hung\n"
    "  --grace TIME         how long a process may take to end once told to (2s)\n"
    "  --help, --version\n"
    "\n"
    "Rank 0 reads the standard input. The exit status is that of the first rank to fail\n"
    "(128 + N for signal N), 124 after a timeout, 126 or 127 if PROGRAM cannot be run,\n"
    "and 1 if opal_run itself fails.\n";

#define REFUSE(...) (complain(__VA_ARGS__), exit(EXIT_FAILURE))

static int parse_size(const char *text) {
    char *end = NULL;
    long size = strtol(text, &end, 10);
    if (*end || size < 1 || size > OPAL_PEER_MAX + 1)
        REFUSE("-n is \"%s\"; give a number of ranks from 1 to %d", text, OPAL_PEER_MAX + 1);
    return (int)size;
}

static binding parse_binding(const char *text) {
    int choice = opal__list_index("core,none", opal__span_of(text));
    if (choice < 0)
        REFUSE("--bind-to is \"%s\"; give core or none", text);
    return (binding)choice;
}

/* A duration as parameters take it, or a bare number of seconds. */
static int64_t parse_time(const char *option, const char *text) {
    static const opal__domain durations = {OPAL__DURATION, "", "", "", false};
    char with_unit[64] = "";
    opal__append(with_unit, sizeof with_unit, "%s%s", text,
                 text[strspn(text, "0123456789.")] ? "" : "s");
    opal__value value;
    if (!opal__value_parse(&durations, with_unit, &value))
        REFUSE("%s is \"%s\"; give seconds, or a time such as 500ms or 10min", option, text);
    return value.duration;
}

/* Adds files to a list, by full paths where it can, since a rank may change its directory. */
static char *add_files(char *list, const char *files) {
    char *here = get_current_dir_name();
    opal__span rest = opal__span_of(files), file;
    while (opal__span_next(&rest, ',', &file)) {
        bool as_given = !here || strchr(here, ',') || strchr("/~", *file.at) ||
                        opal__span_is(file, opal__span_of("none"));
        char *earlier = list;
        if (asprintf(&list, "%s%s%s%s%.*s", earlier ? earlier : "", earlier ? "," : "",
                     as_given ? "" : here, as_given ? "" : "/", OPAL_SPAN(file)) < 0)
            REFUSE("out of memory");
        free(earlier);
    }
    free(here);
    return list;
}

static _Noreturn void print_and_exit(const char *text) {
    if (fputs(text, stdout) < 0 || fflush(stdout) != 0)
        REFUSE("cannot write to the standard output: %s", strerror(errno));
    exit(EXIT_SUCCESS);
}

static const struct option known[] = {{"np", required_argument, NULL, 'n'},
                                      {"bind-to", required_argument, NULL, 'b'},
                                      {"mca", required_argument, NULL, 'm'},
                                      {"tune", required_argument, NULL, 'f'},
                                      {"keep-going", no_argument, NULL, 'k'},
                                      {"timeout", required_argument, NULL, 't'},
                                      {"grace", required_argument, NULL, 'g'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"version", no_argument, NULL, 'V'},
                                      {"tag-output", no_argument, NULL, 'o'},
                                      {"report-bindings", no_argument, NULL, 'r'},
                                      {"host", required_argument, NULL, 'H'},
                                      {NULL, 0, NULL, 0}};

void options_parse(int argc, char **argv, run_options *options) {
    *options = (run_options){.bind = BIND_SHARE,
                             .timeout = OPAL_FOREVER,
                             .grace = OPAL_MILLISECONDS(2000),
                             .settings = calloc(2 * (size_t)argc, sizeof *options->settings)};
    const char **setting = options->settings;
    if (!setting)
        REFUSE("out of memory");

    /* One dash is enough for a long option, as in mpirun's -np and -mca. The colon silences getopt,
     * which would repeat a value that may be a secret. */
    for (int option; (option = getopt_long_only(argc, argv, "+:n:h", known, NULL)) != -1;) {
        switch (option) {
        case 'n':
            options->size = parse_size(optarg);
            break;
        case 'b':
            options->bind = parse_binding(optarg);
            break;
        case 'm':
            if (optind == argc || !lookup_is_name(optarg))
                REFUSE("--mca \"%.*s\" is not complete; write --mca NAME VALUE, as two words",
                       OPAL_SPAN(lookup_name_part(optarg)));
            *setting++ = optarg;
            *setting++ = argv[optind++];
            break;
        case 'f':
            options->tune_files = add_files(options->tune_files, optarg);
            break;
        case 'H':
            options->host = optarg;
            break;
        case 'k':
            options->keep_going = true;
            break;
        case 'o':
            options->tag_output = true;
            break;
        case 'r':
            options->report_bindings = true;
            break;
        case 't':
            options->timeout = parse_time("--timeout", optarg);
            if (options->timeout == 0) /* none, as for timeout(1) */
                options->timeout = OPAL_FOREVER;
            break;
        case 'g':
            options->grace = parse_time("--grace", optarg);
            break;
        case 'h':
            print_and_exit(help);
        case 'V':
            print_and_exit("opal_run (libopal) " OPAL_LIBRARY_VERSION "\n");
        case ':':
            REFUSE("%s needs an argument; see opal_run --help", argv[optind - 1]);
        default:
            REFUSE("cannot make sense of the option %.*s; see opal_run --help",
                   OPAL_SPAN(lookup_name_part(argv[optind - 1])));
        }
    }
    if (options->tune_files) {
        *setting++ = "mca_base_tune_files";
        *setting++ = options->tune_files;
    }
    options->command = argv + optind;
    if (options->size == 0 || optind == argc)
        REFUSE("%s is missing; write opal_run -n N [--mca NAME VALUE] PROGRAM, or see --help",
               options->size ? "the program" : "the number of ranks");
}
