/* What the mock drivers share. A mock does what its file's name says, so that one build, copied
 * under several names, gives several drivers that behave differently side by side. */
#ifndef OPAL_TEST_MOCKS_DRIVER_H
#define OPAL_TEST_MOCKS_DRIVER_H

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONG_NAME = 100000 };

static inline const char *mock_file(void) {
    static const char anchor;
    Dl_info info;
    return dladdr(&anchor, &info) ? info.dli_fname : "/";
}

static inline const char *mock_base_name(void) {
    const char *slash = strrchr(mock_file(), '/');
    return slash ? slash + 1 : mock_file();
}

static inline bool mock_is(const char *behaviour) {
    return strstr(mock_base_name(), behaviour) != NULL;
}

/* `usual`, or for a mock called "long" that many of its first letter. */
static inline const char *mock_name(const char *usual) {
    static char name[LONG_NAME + 1];
    return mock_is("long") ? memset(name, *usual, LONG_NAME) : usual;
}

/* Adds this process's id to the file FILE.pids. */
static inline void mock_sign(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.pids", mock_file());
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dprintf(fd, "%ld\n", (long)getpid());
    close(fd);
}

static inline _Noreturn void mock_hang(void) {
    mock_sign();
    for (;;)
        pause();
}

/* Returns only once the mocks called ...meet1.so and ...meet2.so have both got here. */
static inline void mock_meet(void) {
    char other[PATH_MAX];
    snprintf(other, sizeof other, "%s.pids", mock_file());
    char *digit = strrchr(other, '.') - strlen("1.so");
    *digit = *digit == '1' ? '2' : '1';
    mock_sign();
    while (access(other, F_OK) != 0)
        usleep(10000);
}

/* What a driver does when it starts. */
static inline void mock_start(void) {
    static bool started;
    if (started)
        return;
    started = true;
    if (mock_is("print")) {
        printf("mock on stdout\n");
        fprintf(stderr, "mock on stderr\n");
    }
    for (int i = 0; mock_is("flood") && i < 20000; i++)
        printf("%099d\n", i);
    if (mock_is("fork") && fork() == 0)
        mock_hang();
    if (mock_is("nosy") && fcntl(77, F_GETFD) >= 0)
        printf("descriptor 77 is open\n");
    for (int fd = 0; mock_is("close") && fd < 1024; fd++)
        close(fd);
    if (mock_is("meet"))
        mock_meet();
    if (mock_is("cold"))
        sleep(10);
    if (mock_is("crash"))
        abort();
    if (mock_is("exit"))
        _exit(0);
    if (mock_is("hang"))
        mock_hang();
}

#endif
