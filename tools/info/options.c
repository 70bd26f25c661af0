#include "tools/info/options.h"

#include "opal/util/list.h"
#include "tools/common/lookup.h"

#include <getopt.h>
#include <sys/stat.h>
#include <unistd.h>

/* What getopt returns for an option: LISTING plus an info_listing, or one of the others. */
enum {
    WORD = 1, /* an argument of no option */
    LISTING = 256,
    PARSABLE = 512,
    JSON,
    LEVEL,
    CLEAN,
    TEST,
    LOAD,
    HELP,
    MCA,
    TUNE,
    ENV_PREFIX,
    USER_FILE,
    SYSTEM_FILE,
    OVERRIDE_FILE,
    COMPONENT_PATH,
    HOST
};

/* An option that has no help is another spelling, and a row that has no name is a heading. */
static const struct row {
    const char *name;
    int code;
    const char *arguments; /* getopt takes the first; in brackets, only after `=` */
    const char *help;
} rows[] = {
    {NULL, 0, NULL, "Listings that load no component"},
    {"all", LISTING + INFO_ALL, "", "The version, paths, build, components and parameters (-a)"},
    {"param", LISTING + INFO_PARAM, "FRAMEWORK [COMPONENT,...]",
     "Parameters with their values and sources, and counters; either name may be all (--params)"},
    {"params", LISTING + INFO_PARAM, "FRAMEWORK", NULL},
    {"search", LISTING + INFO_SEARCH, "TEXT",
     "Parameters and counters with the text in their name or help"},
    {"why", LISTING + INFO_WHY, "NAME",
     "One parameter's settings, which of them won, and whether it has any effect"},
    {"changed", LISTING + INFO_CHANGED, "",
     "What differs from the defaults, what each value beat, and the files that were tried"},
    {"check", LISTING + INFO_CHECK, "[FILE...]",
     "Validate the whole configuration, or only these files; a warning fails too"},
    {"template", LISTING + INFO_TEMPLATE, "", "A commented parameter file"},
    {"markdown", LISTING + INFO_MARKDOWN, "", "A reference of all parameters and counters"},
    {"path", LISTING + INFO_PATH, "NAME", "An installed directory, such as sysconfdir, or all"},
    {"version", LISTING + INFO_VERSION, "", "The library's version (-V)"},
    {"config", LISTING + INFO_CONFIG, "", "How it was built (-c)"},
    {"arch", LISTING + INFO_ARCH, "", "The system that it was built for"},
    {"hostname", LISTING + INFO_HOSTNAME, "", "This machine's name"},
    {"help", HELP, "", "This text (-h)"},
    {NULL, 0, NULL, "Listings that load components"},
    {"explain", LISTING + INFO_EXPLAIN, "[FRAMEWORK]", "Why each component is or is not chosen"},
    {"show-failed", LISTING + INFO_FAILED, "", "Plugins that cannot be loaded, and why"},
    {"load", LOAD, "", "With --check: load the plugins, and have each validate its settings"},
    {"devices", LISTING + INFO_DEVICES, "", "The machine's processors, memory and accelerators"},
    {"test", TEST, "", "With --devices: run a kernel on each OpenCL device"},
    {"segments", LISTING + INFO_SEGMENTS, "", "The shared memory segments that exist"},
    {"clean", CLEAN, "", "With --segments: remove those whose owners are dead"},
    {NULL, 0, NULL, "Output"},
    {"level", LEVEL, "1-9", "Hide parameters above this level, or show more of each device (-l)"},
    {"parsable", PARSABLE, "", "Lines of fields with colons between them (--parseable)"},
    {"parseable", PARSABLE, "", NULL},
    {"json", JSON, "", "One JSON document"},
    {NULL, 0, NULL, "Settings"},
    {"mca", MCA, "NAME VALUE", "Set a parameter"},
    {"tune", TUNE, "FILE,...", "Read these parameter files too; the leftmost wins"},
    {NULL, 0, NULL, "Inspecting a program that embeds libopal (\"\" means none)"},
    {"host", HOST, "PROGRAM",
     "Take the prefix, files, plugin path, defaults and frameworks that this program or library "
     "declares; the options below beat it"},
    {"env-prefix", ENV_PREFIX, "PREFIX", "In place of OPAL_MCA_"},
    {"user-file", USER_FILE, "FILE", "In place of ~/.opal/mca-params.conf"},
    {"system-file", SYSTEM_FILE, "FILE", "In place of opal-mca-params.conf"},
    {"override-file", OVERRIDE_FILE, "FILE", "In place of opal-mca-params-override.conf"},
    {"component-path", COMPONENT_PATH, "DIRS", "Its plugin path; SYSTEM_DEFAULT is libopal's"},
};

void info_options_help(info_writer *out) {
    info_heading(out, "Usage: opal_info [OPTION...]");
    info_line(out, 0, "With no option, lists libopal's version and its components.");
    for (const struct row *row = rows; row < rows + OPAL_COUNT(rows); row++) {
        char label[64] = "";
        if (!row->name) {
            info_heading(out, "%s", row->help);
        } else if (row->help) {
            opal__append(label, sizeof label, "--%s%s%s", row->name, *row->arguments ? " " : "",
                         row->arguments);
            info_row(out, 2, label, "%s", row->help);
        }
    }
    info_heading(out, "The exit status is 1 after an error, and else 0.");
}

typedef struct parser {
    info_options *options;
    int argc;
    char **argv;
    const char **settings, **next_setting, **next_host, **next_checked;
    const char *tune;
    const char *current; /* the argument that getopt is reading */
    int after_setting;   /* optind after the argument that follows the latest --mca NAME VALUE */
} parser;

static void request(info_options *options, info_listing listing, const char *word) {
    options->requests[options->request_count++] = (info_request){listing, {word, NULL}};
    options->listings |= 1U << listing;
}

/* A positional argument is an optional argument of the latest listing. */
static opal_status take_word(parser *p, const char *word) {
    info_options *options = p->options;
    info_request none = {INFO_SUMMARY, {NULL, NULL}};
    info_request *last =
        options->request_count ? &options->requests[options->request_count - 1] : &none;
    if (last->listing == INFO_CHECK)
        *p->next_checked++ = word;
    else if (last->listing == INFO_EXPLAIN && !last->words[0])
        last->words[0] = word;
    else if (last->listing == INFO_PARAM && !last->words[1])
        last->words[1] = word;
    else if (optind == p->after_setting) /* it may be part of a secret */
        return OPAL_FAIL(
            OPAL_ERR_ARGUMENT,
            "the word after --mca %s VALUE belongs to no option; quote a value that has blanks",
            p->next_setting[-2]);
    else
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "\"%.*s\" belongs to no option; see --help",
                         OPAL_SPAN(lookup_name_part(word)));
    return OPAL_OK;
}

static opal_status take_style(info_options *options, info_style style) {
    if (options->style != INFO_PLAIN && options->style != style)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "give --parsable or --json, not both");
    options->style = style;
    return OPAL_OK;
}

static opal_status take_level(info_options *options, const char *text) {
    if (text[0] < '1' || text[0] > '9' || text[1])
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--level takes a number from 1 to 9, not \"%s\"", text);
    options->level = *text - '0';
    return OPAL_OK;
}

static opal_status take_setting(parser *p, const char *name) {
    if (!lookup_is_name(name))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--mca %.*s: write --mca NAME VALUE, as two words",
                         OPAL_SPAN(lookup_name_part(name)));
    if (optind >= p->argc)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--mca %s needs a value: --mca NAME VALUE", name);
    *p->next_setting++ = name;
    *p->next_setting++ = p->argv[optind++];
    p->after_setting = optind + 1;
    return OPAL_OK;
}

/* A file in the working directory takes precedence over a program in the PATH. */
static opal_status take_host(parser *p, const char *name) {
    char path[OPAL_LINE_MAX];
    struct stat file;
    bool here = stat(name, &file) == 0 && !S_ISDIR(file.st_mode);
    if (!here && !lookup_program(name, R_OK, path))
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND,
                         "--host %s: there is no such file, here or in the PATH", name);
    *p->next_host++ = here ? name : opal__arena_copy(&p->options->arena, path);
    return OPAL_OK;
}

static opal_status refuse_option(const char *argument) {
    opal__span given = lookup_name_part(argument);
    opal__nearest nearest = {.wanted = opal__span_after(given, strspn(given.at, "-"))};
    for (size_t i = 0; i < OPAL_COUNT(rows); i++)
        if (rows[i].name)
            opal__nearest_offer(&nearest, rows[i].name);
    if (!nearest.best)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "unknown option %.*s; see --help", OPAL_SPAN(given));
    if (nearest.distance == 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "write --%s, with no argument after `=`; see --help",
                         nearest.best);
    return OPAL_FAIL(OPAL_ERR_ARGUMENT, "unknown option %.*s; did you mean --%s? See --help",
                     OPAL_SPAN(given), nearest.best);
}

static opal_status take(parser *p, int code, const char *argument) {
    info_options *options = p->options;
    const char **texts[] = {&options->context.env_prefix, &options->context.user_file,
                            &options->context.system_file, &options->context.override_file,
                            &options->context.component_path};
    switch (code) {
    case WORD:
        return take_word(p, argument);
    case ':':
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "%s needs an argument; see --help", p->current);
    case '?':
        return refuse_option(p->current);
    case LISTING + INFO_CHECK:
        request(options, INFO_CHECK, NULL);
        return argument ? take_word(p, argument) : OPAL_OK;
    case LISTING + INFO_WHY:
        request(options, INFO_WHY, argument);
        return lookup_is_name(argument)
                   ? OPAL_OK
                   : OPAL_FAIL(OPAL_ERR_ARGUMENT,
                               "--why %.*s: give a parameter's name, and no value",
                               OPAL_SPAN(lookup_name_part(argument)));
    case 'a':
        request(options, INFO_ALL, NULL);
        break;
    case 'c':
        request(options, INFO_CONFIG, NULL);
        break;
    case 'V':
        request(options, INFO_VERSION, NULL);
        break;
    case 'h':
    case HELP:
        options->help = true;
        break;
    case 'l':
    case LEVEL:
        return take_level(options, argument);
    case PARSABLE:
    case JSON:
        return take_style(options, code == JSON ? INFO_JSON : INFO_PARSABLE);
    case CLEAN:
        options->clean = true;
        break;
    case TEST:
        options->test = true;
        break;
    case LOAD:
        options->load = true;
        break;
    case MCA:
        return take_setting(p, argument);
    case TUNE:
        p->tune =
            p->tune ? opal__arena_printf(&options->arena, "%s,%s", p->tune, argument) : argument;
        break;
    case HOST:
        return take_host(p, argument);
    default:
        if (code >= ENV_PREFIX)
            *texts[code - ENV_PREFIX] = argument;
        else
            request(options, (info_listing)(code - LISTING), argument);
    }
    return OPAL_OK;
}

static int argument_rule(const struct row *row) {
    if (*row->arguments == '[')
        return optional_argument;
    return *row->arguments ? required_argument : no_argument;
}

static opal_status take_all(parser *p) {
    struct option long_options[OPAL_COUNT(rows) + 1] = {{0}}, *next = long_options;
    for (const struct row *row = rows; row < rows + OPAL_COUNT(rows); row++)
        if (row->name)
            *next++ = (struct option){row->name, argument_rule(row), NULL, row->code};
    /* As with ompi_info, one dash will do: -mca. The leading `-` keeps the words in their order. */
    opal_status status = OPAL_OK;
    for (int code = 0; status == OPAL_OK && code != -1;) {
        optarg = NULL;
        p->current = p->argv[optind];
        code = getopt_long_only(p->argc, p->argv, "-:achl:V", long_options, NULL);
        if (code != -1)
            status = take(p, code, optarg);
    }
    while (status == OPAL_OK && optind < p->argc)
        status = take_word(p, p->argv[optind++]);
    return status;
}

static opal_status check_combination(const info_options *options) {
    if (options->clean && !info_options_request(options, INFO_SEGMENTS))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--clean goes with --segments");
    if (options->test && !info_options_request(options, INFO_DEVICES))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--test goes with --devices");
    if (options->load && !info_options_request(options, INFO_CHECK))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--load goes with --check");
    if (*options->checked && options->request_count > 1)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--check FILE goes with no other listing");
    if (info_options_request(options, INFO_MARKDOWN) && options->request_count > 1)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--markdown goes with no other listing");
    return OPAL_OK;
}

opal_status info_options_parse(int argc, char **argv, info_options *options) {
    /* No argument adds more than two entries to a list, or more requests than it has letters. */
    size_t most = 3;
    for (int i = 0; i < argc; i++)
        most += 2 + strlen(argv[i]);
    opal__arena *arena = &options->arena;
    parser p = {.options = options, .argc = argc, .argv = argv};
    p.settings = p.next_setting = opal__arena_alloc(arena, most * sizeof *p.settings);
    options->context.host_files = p.next_host =
        opal__arena_alloc(arena, most * sizeof *p.next_host);
    options->checked = p.next_checked = opal__arena_alloc(arena, most * sizeof *options->checked);
    options->requests = opal__arena_alloc(arena, most * sizeof *options->requests);

    opal_status status = arena->exhausted ? OPAL_OK : take_all(&p);
    if (arena->exhausted)
        return OPAL_FAIL_MEMORY();
    if (status != OPAL_OK || (status = check_combination(options)))
        return status;
    if (p.tune) {
        *p.next_setting++ = "mca_base_tune_files";
        *p.next_setting++ = p.tune;
    }
    if (options->request_count == 0)
        request(options, INFO_SUMMARY, NULL);
    options->context.size = sizeof options->context;
    options->context.command_line = p.settings;
    return OPAL_OK;
}
