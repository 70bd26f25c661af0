#include "tools/info/options.h"

#include "opal/util/list.h"
#include "opal/util/text.h"

#include <getopt.h>

/* What getopt gives for an option: LISTING plus an info_listing, or one of the others. */
enum {
    WORD = 1, /* an argument of no option */
    LISTING = 256,
    PARSABLE = 512,
    JSON,
    LEVEL,
    CLEAN,
    TEST,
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
     "Parameters with their values and sources; either name may be all (--params)"},
    {"params", LISTING + INFO_PARAM, "FRAMEWORK", NULL},
    {"search", LISTING + INFO_SEARCH, "TEXT", "Parameters with the text in their name or help"},
    {"changed", LISTING + INFO_CHANGED, "",
     "What differs from the defaults, what each value beat, and the files that were tried"},
    {"check", LISTING + INFO_CHECK, "[FILE...]",
     "Validate the whole configuration, or only these files; a warning fails too"},
    {"template", LISTING + INFO_TEMPLATE, "", "A commented parameter file"},
    {"path", LISTING + INFO_PATH, "NAME", "An installed directory, such as sysconfdir, or all"},
    {"version", LISTING + INFO_VERSION, "", "The library's version (-V)"},
    {"config", LISTING + INFO_CONFIG, "", "How it was built (-c)"},
    {"arch", LISTING + INFO_ARCH, "", "The system that it was built for"},
    {"hostname", LISTING + INFO_HOSTNAME, "", "This machine's name"},
    {"help", HELP, "", "This text (-h)"},
    {NULL, 0, NULL, "Listings that load components"},
    {"explain", LISTING + INFO_EXPLAIN, "[FRAMEWORK]", "Why each component is or is not chosen"},
    {"show-failed", LISTING + INFO_FAILED, "", "Plugins that cannot be loaded, and why"},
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
    {"host", HOST, "FILE", "Learn the frameworks that this program or library declares"},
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
} parser;

static void request(info_options *options, info_listing listing, const char *word) {
    options->requests[options->request_count++] = (info_request){listing, {word, NULL}};
    options->listings |= 1U << listing;
}

/* A loose word is an optional argument of the latest listing. */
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
    else
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "\"%s\" belongs to no option; see --help", word);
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
    if (strchr(name, '='))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--mca %s: write --mca NAME VALUE, as two words", name);
    if (optind >= p->argc)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--mca %s needs a value: --mca NAME VALUE", name);
    *p->next_setting++ = name;
    *p->next_setting++ = p->argv[optind++];
    return OPAL_OK;
}

static opal_status refuse_option(const char *given) {
    opal__nearest nearest = {.wanted = opal__span_of(given + strspn(given, "-"))};
    for (size_t i = 0; i < OPAL_COUNT(rows); i++)
        if (rows[i].name)
            opal__nearest_offer(&nearest, rows[i].name);
    return OPAL_FAIL(OPAL_ERR_ARGUMENT, "unknown option %s; did you mean --%s? See --help", given,
                     nearest.best);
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
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "%s needs an argument; see --help",
                         p->argv[optind - 1]);
    case '?':
        return refuse_option(p->argv[optind - 1]);
    case LISTING + INFO_CHECK:
        request(options, INFO_CHECK, NULL);
        return argument ? take_word(p, argument) : OPAL_OK;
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
    case MCA:
        return take_setting(p, argument);
    case TUNE:
        p->tune =
            p->tune ? opal__arena_printf(&options->arena, "%s,%s", p->tune, argument) : argument;
        break;
    case HOST:
        *p->next_host++ = argument;
        break;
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
        code = getopt_long_only(p->argc, p->argv, "-:achl:V", long_options, NULL);
        if (code != -1)
            status = take(p, code, optarg);
    }
    while (status == OPAL_OK && optind < p->argc)
        status = take_word(p, p->argv[optind++]);
    return status;
}

opal_status info_options_parse(int argc, char **argv, info_options *options) {
    /* No argument adds more than two entries to a list, or more requests than it has letters. */
    size_t most = 3;
    for (int i = 0; i < argc; i++)
        most += 2 + strlen(argv[i]);
    opal__arena *arena = &options->arena;
    parser p = {.options = options, .argc = argc, .argv = argv};
    p.settings = p.next_setting = opal__arena_alloc(arena, most * sizeof *p.settings);
    options->hosts = p.next_host = opal__arena_alloc(arena, most * sizeof *options->hosts);
    options->checked = p.next_checked = opal__arena_alloc(arena, most * sizeof *options->checked);
    options->requests = opal__arena_alloc(arena, most * sizeof *options->requests);

    opal_status status = arena->exhausted ? OPAL_OK : take_all(&p);
    if (arena->exhausted)
        return OPAL_FAIL_MEMORY();
    if (status != OPAL_OK)
        return status;
    if (options->clean && !info_options_request(options, INFO_SEGMENTS))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--clean goes with --segments");
    if (options->test && !info_options_request(options, INFO_DEVICES))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--test goes with --devices");
    if (*options->checked && options->request_count > 1)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "--check FILE goes with no other listing");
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
