/* Mistakes by a host, a framework or a component: each must yield a status and an error message. */
#include "test/base/demo.h"
#include "test/support/harness.h"

static opal_status open_status;
static int closes;

static opal_status open_moody(opal_component *self) {
    (void)self;
    return OPAL_FAIL(open_status, "it is not in the mood");
}

static void close_moody(opal_component *self) {
    (void)self;
    closes++;
}

OPAL_FRAMEWORK(moody, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "Opens if told to", OPAL_NO_PARAMS,
               .open = open_moody, .close = close_moody);

static opal_status select_again(opal_component *self) {
    opal_module *module;
    return opal_framework_select(demo_open(self->context, "moody"), NULL, &module);
}

OPAL_COMPONENT(moody, selfish, DEMO_ABI, "1.0", 1, 0, "Needs its own framework", OPAL_NO_PARAMS,
               .init = select_again);

static opal_context *context;

static void set_up(void) {
    open_status = OPAL_OK;
    closes = 0;
    context = demo_context((opal_context_options){0});
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(moody, base)));
}

static void tear_down(void) {
    opal_context_destroy(context);
}

START_TEST(null_is_refused) {
    const char *text;
    opal_framework *framework;
    opal_module *module;
    opal_description *description;
    ASSERT_REFUSED(opal_param_get(context, NULL, &text), OPAL_ERR_ARGUMENT, "opal_param_get");
    ASSERT_REFUSED(opal_context_path(context, "libdir", NULL), OPAL_ERR_ARGUMENT,
                   "opal_context_path");
    ASSERT_REFUSED(opal_context_describe(NULL, NULL, &description), OPAL_ERR_ARGUMENT,
                   "opal_context_describe");
    ASSERT_REFUSED(opal_context_read_host(context, NULL), OPAL_ERR_ARGUMENT,
                   "opal_context_read_host");
    ASSERT_REFUSED(opal_framework_open(context, NULL, &framework), OPAL_ERR_ARGUMENT,
                   "opal_framework_open");
    ASSERT_REFUSED(opal_framework_select(NULL, NULL, &module), OPAL_ERR_ARGUMENT, "NULL");
    ASSERT_REFUSED(opal_module_add(NULL, NULL, NULL, 0, NULL), OPAL_ERR_ARGUMENT,
                   "for a component's init");
}
END_TEST

START_TEST(options_of_a_later_release_work_until_a_new_field_is_set) {
    struct {
        opal_context_options known;
        long added;
    } later = {.known.size = sizeof later};
    opal_context *other = NULL;
    ASSERT_OK(opal_context_create(&later.known, &other));
    opal_context_destroy(other);
    later.added = 1;
    ASSERT_REFUSED(opal_context_create(&later.known, &other), OPAL_ERR_VERSION,
                   "the opal_context_options sets a field");
}
END_TEST

START_TEST(the_base_layer_is_no_framework) {
    opal_framework *framework;
    ASSERT_REFUSED(opal_framework_open(context, "mca", &framework), OPAL_ERR_UNSUPPORTED,
                   "the base layer");
}
END_TEST

START_TEST(a_name_is_declared_once) {
    ASSERT_REFUSED(opal_context_declare(context, OPAL_DECLARATION(moody, base)), OPAL_ERR_EXISTS,
                   "moody/base is declared already");
}
END_TEST

START_TEST(a_declaration_needs_a_manifest) {
    const opal_manifest junk = {.length = sizeof junk};
    opal_declaration declaration = {.size = sizeof declaration, .manifest = &junk};
    ASSERT_REFUSED(opal_context_declare(context, &declaration), OPAL_ERR_DAMAGED,
                   "a declaration is refused");
}
END_TEST

START_TEST(a_framework_that_fails_to_open_is_not_closed_and_may_try_again) {
    opal_framework *framework;
    open_status = OPAL_ERR_SYSTEM;
    ASSERT_REFUSED(opal_framework_open(context, "moody", &framework), OPAL_ERR_SYSTEM,
                   "not in the mood");
    ck_assert_int_eq(closes, 0);
    open_status = OPAL_OK;
    ASSERT_OK(opal_framework_open(context, "moody", &framework));
    opal_context_destroy(context);
    context = NULL;
    ck_assert_int_eq(closes, 1);
}
END_TEST

START_TEST(a_component_cannot_select_from_its_own_framework) {
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(moody, selfish)));
    opal_module *module;
    ASSERT_REFUSED(opal_framework_select(demo_open(context, "moody"), NULL, &module),
                   OPAL_ERR_NOT_FOUND, "cannot use moody while it starts");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("misuse");
    TCase *group = test_group(suite, "misuse");
    tcase_add_checked_fixture(group, set_up, tear_down);
    tcase_add_test(group, null_is_refused);
    tcase_add_test(group, options_of_a_later_release_work_until_a_new_field_is_set);
    tcase_add_test(group, the_base_layer_is_no_framework);
    tcase_add_test(group, a_name_is_declared_once);
    tcase_add_test(group, a_declaration_needs_a_manifest);
    tcase_add_test(group, a_framework_that_fails_to_open_is_not_closed_and_may_try_again);
    tcase_add_test(group, a_component_cannot_select_from_its_own_framework);
    return suite;
}
