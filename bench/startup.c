/* Prints the microseconds that a fresh process takes to get as far as a chosen shmem component:
 * with libopal, or with -DOPEN_MPI through Open MPI's opal_init(). startup.sh runs it. */
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#ifdef OPEN_MPI

int opal_init(int *argc, char ***argv);

static bool start(int argc, char **argv) {
    return opal_init(&argc, &argv) == 0;
}

#else

#include <opal/component.h>

static bool start(int argc, char **argv) {
    (void)argc, (void)argv;
    opal_context *context = NULL;
    opal_framework *shmem = NULL;
    opal_module *module = NULL;
    if (opal_context_create(NULL, &context) == OPAL_OK &&
        opal_framework_open(context, "shmem", &shmem) == OPAL_OK &&
        opal_framework_select(shmem, NULL, &module) == OPAL_OK)
        return true;
    fprintf(stderr, "%s\n", opal_last_error());
    return false;
}

#endif

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    double begin = microseconds();
    if (!start(argc, argv))
        return 1;
    printf("%.0f\n", microseconds() - begin);
    return 0;
}
