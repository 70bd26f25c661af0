/* The live view, on the terminal's alternate screen. */
#include "tools/top/top.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

/* Keys are not handled while the workers are asked, so this is shorter than for --once. */
#define PATIENCE OPAL_MILLISECONDS(250)
#define PERIOD OPAL_MILLISECONDS(1000)

#define CSI "\033["
#define ENTER_SCREEN CSI "?1049h" CSI "?25l"
#define LEAVE_SCREEN CSI "?25h" CSI "?1049l"

typedef struct screen {
    top_view *view;
    int keys; /* standard input if it is a terminal, else -1 */
    sigset_t caught;
    int signals; /* a signalfd for those */
    struct termios modes;
    bool entered, quit;
    int top, page; /* the first line shown, and how many fit */
} screen;

/*
 * Takes over the terminal. In the background, tcdrain() stops the process, so signals are unblocked
 * meanwhile and can still end it.
 */
static void enter(screen *self) {
    if (!self->entered) {
        sigprocmask(SIG_UNBLOCK, &self->caught, NULL);
        tcdrain(STDOUT_FILENO);
        sigprocmask(SIG_BLOCK, &self->caught, NULL);
        if (self->keys >= 0)
            tcgetattr(self->keys, &self->modes);
    }
    struct termios raw = self->modes;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    if (self->keys >= 0)
        tcsetattr(self->keys, TCSANOW, &raw);
    if (!self->entered)
        fputs(ENTER_SCREEN, stdout);
    self->entered = true;
}

static void leave(screen *self) {
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    if (self->keys >= 0)
        tcsetattr(self->keys, TCSANOW, &self->modes);
    self->entered = false;
}

/* A line that fills the row leaves the cursor on its last character, which must not be erased. */
static void draw_line(int row, const char *text, int length, int width) {
    printf(CSI "%d;1H%.*s%s", row + 1, length < width ? length : width, text,
           length < width ? CSI "K" : "");
}

static void draw_page(screen *self, const char *text, int width) {
    int lines = 0;
    for (const char *at = text; *at; at++)
        lines += *at == '\n';
    if (self->top > lines - self->page)
        self->top = lines - self->page;
    if (self->top < 0)
        self->top = 0;
    for (int line = 0; line < self->top + self->page; line++) {
        int length = (int)strcspn(text, "\n");
        if (line >= self->top)
            draw_line(line - self->top, text, length, width);
        text += length + (text[length] == '\n');
    }
    char status[128];
    int last = self->top + self->page < lines ? self->top + self->page : lines;
    int length =
        snprintf(status, sizeof status,
                 "q quit, v details, c counters, arrows scroll | workers: %zu | lines %d-%d of %d",
                 self->view->all.count, self->top + 1, last, lines);
    fputs(CSI "7m", stdout);
    draw_line(self->page, status, length, width);
    fputs(CSI "m", stdout);
}

static opal_status draw(screen *self) {
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    int width = window.ws_col ? window.ws_col : 80;
    self->page = (window.ws_row ? window.ws_row : 24) - 1;
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    if (!page)
        return OPAL_FAIL_MEMORY();
    top_print(self->view, (top_layout){.width = width, .live = true}, page);
    opal_status status = fclose(page) == 0 && text ? OPAL_OK : OPAL_FAIL_MEMORY();
    if (status == OPAL_OK)
        draw_page(self, text, width);
    free(text);
    if (status == OPAL_OK && fflush(stdout) != 0)
        status = OPAL_FAIL_ERRNO("cannot write to the terminal");
    return status;
}

/* Acts on the key at the start of `keys`, and returns its length. */
static size_t press(screen *self, const char *keys) {
    enum { FAR = 1 << 28 };
    const struct {
        const char *keys[3];
        int lines;
    } moves[] = {{{CSI "A", "\033OA", "k"}, -1},   {{CSI "B", "\033OB", "j"}, 1},
                 {{CSI "5~", "b"}, -self->page},   {{CSI "6~", " "}, self->page},
                 {{CSI "H", CSI "1~", "g"}, -FAR}, {{CSI "F", CSI "4~", "G"}, FAR}};
    for (size_t i = 0; i < OPAL_COUNT(moves); i++) {
        for (size_t j = 0; j < OPAL_COUNT(moves->keys) && moves[i].keys[j]; j++) {
            if (strncmp(keys, moves[i].keys[j], strlen(moves[i].keys[j])) == 0) {
                int top = self->top + moves[i].lines;
                self->top = top < 0 ? 0 : top;
                self->top = self->top > FAR ? FAR : self->top;
                return strlen(moves[i].keys[j]);
            }
        }
    }
    self->quit |= *keys == 'q';
    self->view->verbose ^= *keys == 'v';
    if (*keys == 'c') {
        self->view->counters = !self->view->counters;
        self->top = 0; /* where they appear */
    }
    return 1;
}

static void handle_keys(screen *self) {
    char keys[256] = "";
    ssize_t length = read(self->keys, keys, sizeof keys - 1);
    self->quit = length == 0 || (length < 0 && errno != EINTR && errno != EAGAIN);
    for (const char *at = keys; at < keys + length;)
        at += press(self, at);
}

/* Has the signal take its usual effect, with the terminal as it was found. */
static void handle_signal(screen *self) {
    struct signalfd_siginfo info;
    if (read(self->signals, &info, sizeof info) != sizeof info || info.ssi_signo == SIGWINCH)
        return;
    if (info.ssi_signo != SIGCONT) {
        leave(self);
        raise((int)info.ssi_signo); /* enter() unblocks it */
    }
    enter(self);
}

static opal_status run(screen *self) {
    opal_status status = OPAL_OK;
    for (int64_t due = 0; status == OPAL_OK && !self->quit;) {
        if (opal__now() >= due) {
            due = opal__deadline(PERIOD);
            status = top_refresh(self->view, PATIENCE);
        }
        if (status != OPAL_OK || (status = draw(self)) != OPAL_OK)
            break;
        struct pollfd watched[] = {{.fd = self->signals, .events = POLLIN},
                                   {.fd = self->keys, .events = POLLIN}};
        poll(watched, OPAL_COUNT(watched), opal__poll_timeout(due));
        if (watched[0].revents)
            handle_signal(self);
        else if (watched[1].revents)
            handle_keys(self);
    }
    return status;
}

opal_status top_live(top_view *view) {
    static const int caught[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH};
    static char frame[1 << 16]; /* so that a frame is written at once */
    screen self = {.view = view, .keys = isatty(STDIN_FILENO) ? STDIN_FILENO : -1};
    sigemptyset(&self.caught);
    for (size_t i = 0; i < OPAL_COUNT(caught); i++)
        sigaddset(&self.caught, caught[i]);
    self.signals = signalfd(-1, &self.caught, SFD_CLOEXEC);
    if (self.signals < 0)
        return OPAL_FAIL_ERRNO("cannot watch for signals");
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    enter(&self);
    opal_status status = run(&self);
    leave(&self);
    close(self.signals);
    return status;
}
