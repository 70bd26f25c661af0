/*
 * The helper process in which libopal runs a device driver. opal/protocol/helper_protocol.h defines
 * the protocol between them.
 *
 * The driver runs in a child, and this process only supervises it. So the host learns how a driver
 * exited even if it ignores SIGCHLD or reaps every child, and it never waits for a stuck driver.
 */
#include "opal/protocol/helper_protocol.h"
#include "opal/util/clock.h"
#include "opal/util/linux.h"
#include "opal/util/text.h"

#include <opal/device_component.h>

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HOST = STDIN_FILENO };

/* How long killed processes get to exit. One that is stuck in the kernel is left to init. */
static const int64_t REAPING_TIME = 500000000;

/* Memory shared with the child, which a driver cannot close as it could a pipe. */
typedef struct answer {
    bool complete;
    opal__helper_reply reply;
    alignas(8) char block[OPAL_INVENTORY_LIMIT];
} answer;

/* ---- The child ---- */

static void keep_line(void *arg, opal_log_level level, const char *message) {
    opal__helper_reply *reply = arg;
    /* Strip the component's name, which the host adds again when it logs the line. */
    const char *name_end = strstr(message, ": ");
    const char *text = name_end ? name_end + 2 : message;
    if (strlen(reply->log) + strlen(text) + sizeof "L\n" <= sizeof reply->log)
        opal__append(reply->log, sizeof reply->log, "%c%s\n", (int)level + 1, text);
}

/*
 * The context is never destroyed: the process is about to exit, and a driver's teardown may fail.
 */
static opal_status find_module(char **argv, opal__helper_reply *reply, opal_module **module) {
    opal_context_options options = {.size = sizeof options,
                                    .env_prefix = "",
                                    .user_file = "",
                                    .system_file = "",
                                    .override_file = "",
                                    .component_path = argv[HELPER_ARG_FOLDER],
                                    .command_line = (const char *const *)argv + HELPER_ARG_SETTINGS,
                                    .log = keep_line,
                                    .log_arg = reply};
    const char *component = argv[HELPER_ARG_COMPONENT], *name = argv[HELPER_ARG_MODULE];
    opal_context *context;
    opal_framework *framework;
    opal_status status = opal_context_create(&options, &context);
    if (!status)
        status = opal_param_set(context, "device_base_hint", component);
    if (!status)
        status = opal_framework_open(context, "device", &framework);
    if (!status)
        status = opal_framework_require(framework, component, module);
    *reply->log = '\0'; /* the host has logged all this once */

    if (status == OPAL_ERR_NOT_FOUND && !*argv[HELPER_ARG_FOLDER])
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                         "%s is built into the host, so no helper can run it; install it as a "
                         "plugin, or set device_base_isolate=false",
                         component);
    if (status)
        return status;
    for (; *module; *module = (*module)->sibling)
        if (strcmp((*module)->name, name) == 0)
            return OPAL_OK;
    return OPAL_FAIL(OPAL_DECLINED, "no runtime: %s has been removed", name);
}

static opal_status ask(char **argv, pid_t host, answer *shared) {
    opal_module *module = NULL;
    opal_status status = find_module(argv, &shared->reply, &module);
    if (status)
        return status;
    const opal_device_ops *ops = module->ops;
    for (const char *const *pair = ops->environment; pair && *pair; pair += 2)
        if (setenv(pair[0], pair[1], 1) != 0)
            return OPAL_FAIL_ERRNO("cannot set %s in the device helper", pair[0]);

    unsigned long number = strtoul(argv[HELPER_ARG_NUMBER], NULL, 10);
    if (ops->test && strcmp(argv[HELPER_ARG_OPERATION], "test") == 0)
        return ops->test(module, number);

    opal_device_request request = {sizeof request, (unsigned)number, host};
    opal_inventory *report;
    status = opal_device_probe(module, &request, &report);
    if (status)
        return status;
    shared->reply.size = (uint32_t)opal_inventory_size(report);
    status = opal_inventory_publish(report, shared->block, sizeof shared->block);
    opal_inventory_destroy(report);
    return status;
}

static _Noreturn void run_child(char **argv, pid_t host, pid_t parent, int output, answer *shared) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* no core file in the host's directory */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    opal_status status;
    /* Standard output is the null device so far. */
    if (dup2(STDOUT_FILENO, HOST) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(output, STDERR_FILENO) < 0) {
        status = OPAL_FAIL_ERRNO("cannot redirect the driver's output");
    } else {
        setvbuf(stdout, NULL, _IONBF, 0); /* so that a crash loses no output */
        status = ask(argv, host, shared);
    }
    shared->reply.status = (int32_t)status;
    if (status)
        opal__append(shared->reply.error, sizeof shared->reply.error, "%s", opal_last_error());
    shared->complete = true;
    _exit(EXIT_SUCCESS); /* no destructor of the driver's runs */
}

/* ---- The watcher ---- */

typedef struct watcher {
    pid_t child;
    int signals, output;
    size_t printed;
} watcher;

/* Keeps the start of the driver's output. False once there will be no more. */
static bool drain(watcher *self, opal__helper_reply *reply) {
    char text[65536];
    ssize_t got = read(self->output, text, sizeof text);
    for (ssize_t i = 0; i < got && self->printed < sizeof reply->printed; i++)
        if (text[i])
            reply->printed[self->printed++] = text[i];
    return got != 0;
}

static void forget_signal(const watcher *self) {
    struct signalfd_siginfo signal;
    while (read(self->signals, &signal, sizeof signal) > 0)
        continue;
}

/*
 * Waits until the child has exited, or until the host's socket is readable, in which case `si_pid`
 * is 0. The child is not reaped, so that its id still names its process group.
 */
static siginfo_t watch(watcher *self, opal__helper_reply *reply) {
    struct pollfd watched[] = {{.fd = HOST, .events = POLLIN},
                               {.fd = self->signals, .events = POLLIN},
                               {.fd = self->output, .events = POLLIN}};
    siginfo_t end = {0};
    while (!end.si_pid && !watched[0].revents) {
        poll(watched, 3, -1);
        forget_signal(self);
        waitid(P_PID, (id_t)self->child, &end, WEXITED | WNOHANG | WNOWAIT);
        if (!drain(self, reply))
            watched[2].fd = -1;
    }
    return end;
}

/* Reaps the child and its orphans, which would otherwise pass to a host that is a subreaper. */
static void reap(const watcher *self) {
    struct pollfd signals = {.fd = self->signals, .events = POLLIN};
    int64_t deadline = opal__deadline(REAPING_TIME);
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0; forget_signal(self))
        if (!ended && poll(&signals, 1, opal__poll_timeout(deadline)) <= 0)
            return;
}

static void describe_end(const siginfo_t *end, const char *driver, opal__helper_reply *reply) {
    reply->status = end->si_pid ? OPAL_ERR_DAMAGED : OPAL_ERR_TIMEOUT;
    reply->size = 0;
    *reply->error = '\0'; /* after a timeout the host writes the message */
    if (end->si_pid && end->si_code == CLD_EXITED)
        opal__append(reply->error, sizeof reply->error,
                     "broken driver: %s exited with status %d; repair or remove it", driver,
                     end->si_status);
    else if (end->si_pid)
        opal__append(reply->error, sizeof reply->error,
                     "broken driver: %s crashed with signal %d (%s); repair or remove it", driver,
                     end->si_status, strsignal(end->si_status));
}

static void send_all(const void *bytes, size_t size) {
    for (ssize_t sent; size && (sent = send(HOST, bytes, size, MSG_NOSIGNAL)) > 0;) {
        bytes = (const char *)bytes + sent;
        size -= (size_t)sent;
    }
}

static opal_status supervise(char **argv) {
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    int output[2];
    watcher self = {.signals = signalfd(-1, &child_signal, SFD_NONBLOCK | SFD_CLOEXEC)};
    answer *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    pid_t host = getppid(), parent = getpid();
    if (self.signals < 0 || shared == MAP_FAILED || pipe2(output, O_CLOEXEC) != 0 ||
        fcntl(output[0], F_SETFL, O_NONBLOCK) != 0 || (self.child = fork()) < 0)
        return OPAL_FAIL_ERRNO("the device helper cannot start a process for the driver");
    if (self.child == 0)
        run_child(argv, host, parent, output[1], shared);
    setpgid(self.child, self.child); /* as the child does: either may be first */
    close(output[1]);
    self.output = output[0];

    opal__helper_reply *reply = &shared->reply;
    siginfo_t end = watch(&self, reply);
    kill(-self.child, SIGKILL);
    kill(self.child, SIGKILL); /* it may have left its group */
    opal__helper_reply final = *reply;
    if (!end.si_pid || !shared->complete || final.size > sizeof shared->block)
        describe_end(&end, argv[HELPER_ARG_MODULE], &final);
    send_all(&final, sizeof final);
    send_all(shared->block, final.size);
    reap(&self);
    return OPAL_OK;
}

/* A driver must not keep the host's sockets and pipes open. */
static void close_inherited(void) {
    if (syscall(OPAL__SYS_CLOSE_RANGE, STDERR_FILENO + 1, ~0U, 0) == 0)
        return;
    DIR *open_now = opendir("/proc/self/fd");
    for (const struct dirent *entry; open_now && (entry = readdir(open_now));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(open_now))
            close(fd);
    }
    if (open_now)
        closedir(open_now);
}

int main(int argc, char **argv) {
    if (argc < HELPER_ARG_SETTINGS || strcmp(argv[HELPER_ARG_PROTOCOL], HELPER_PROTOCOL) != 0) {
        fprintf(stderr, "%s: libopal runs this program itself; try opal_info --devices\n", *argv);
        return EXIT_FAILURE;
    }
    close_inherited();
    opal_status status = supervise(argv);
    if (status) {
        opal__helper_reply reply = {.status = (int32_t)status};
        opal__append(reply.error, sizeof reply.error, "%s", opal_last_error());
        send_all(&reply, sizeof reply);
    }
    poll(&(struct pollfd){.fd = HOST, .events = POLLIN}, 1, -1);
    return EXIT_SUCCESS;
}
