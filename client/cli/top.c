/* Takes over the terminal, and gives it back however the command ends. */
#include "client/cli/top.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "client/cli/answer.h"
#include "client/cli/cell.h"
#include "client/cli/cluster.h"
#include "client/cli/text.h"
#include "client/cli/top_view.h"

enum { REFRESH_MS = 1000, LIVE_TIMEOUT_MS = 2000, PLAIN_COLUMNS = 80, PLAIN_LINES = 24 };

/* The alternate screen, with no cursor, and with long lines cut in place of wrapped. */
#define SCREEN_ENTER "\033[?1049h\033[?25l\033[?7l"
#define SCREEN_LEAVE "\033[?7h\033[?25h\033[?1049l"
#define SCREEN_CLEAR "\033[H\033[J"

static void add_default(struct invocation *invocation, const char *name, const char *value)
{
    if (!invocation_find(invocation, name))
        invocation->arguments[invocation->count++] =
            (slotgate_argument){name, slotgate_string(value)};
}

/* NULL after a failure, which slotgate_last_error tells. */
static json_t *fetch(const struct invocation *invocation, uint32_t timeout_ms)
{
    json_t *report;
    answer_fetch(invocation->socket_path, timeout_ms, "traffic", invocation->arguments,
                 invocation->count, &report);
    return report;
}

static void draw(const struct invocation *invocation)
{
    struct winsize size;
    json_auto_t *report = fetch(invocation, LIVE_TIMEOUT_MS);
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0)
        size = (struct winsize){.ws_row = PLAIN_LINES, .ws_col = PLAIN_COLUMNS};
    fputs(SCREEN_CLEAR, stdout);
    if (report) {
        top_view_print(report, size.ws_col, size.ws_row - 1);
    } else {
        json_auto_t *error = admin_json_text(slotgate_string(slotgate_last_error()));
        text_print(stdout, error);
        puts("\nTrying again every second.");
    }
    json_auto_t *host =
        cell_wrap("; this is ", cell_text(json_object_get(report, "cluster"), "host"),
                  " alone, not the whole cluster");
    printf("\033[%d;1H\033[2mq quits", size.ws_row);
    if (host)
        text_print(stdout, host);
    fputs("\033[m", stdout);
    fflush(stdout);
}

/* Waits until it is time to draw again, or returns false. */
static bool goes_on(int signals, bool has_keyboard)
{
    struct pollfd sources[] = {{signals, POLLIN, 0}, {has_keyboard ? STDIN_FILENO : -1, POLLIN, 0}};
    struct signalfd_siginfo signal;
    char key;
    if (poll(sources, 2, REFRESH_MS) <= 0)
        return true;
    if (sources[0].revents)
        return read(signals, &signal, sizeof signal) > 0 && signal.ssi_signo == SIGWINCH;
    return read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
}

static int catch_signals(void)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++)
        sigaddset(&set, caught[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

/* Keys come at once and unseen. Suspending is off, as it would leave the screen taken. */
static bool take_keyboard(struct termios *before)
{
    if (tcgetattr(STDIN_FILENO, before) != 0)
        return false;
    struct termios raw = *before;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VSUSP] = _POSIX_VDISABLE;
    return tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

static enum exit_status run_live(struct invocation *invocation)
{
    static char frame[1 << 16]; /* written whole, so that it does not flicker */
    struct termios before;
    int signals = catch_signals();
    if (signals < 0)
        return text_complain("cannot watch for signals: %m");
    bool has_keyboard = take_keyboard(&before);
    add_default(invocation, "most", "50");
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    fputs(SCREEN_ENTER, stdout);
    do
        draw(invocation);
    while (goes_on(signals, has_keyboard));
    fputs(SCREEN_LEAVE, stdout);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &before);
    close(signals);
    return EXIT_DONE;
}

enum exit_status top_run(struct invocation *invocation)
{
    if (!invocation->json)
        add_default(invocation, "history", "seconds");
    json_auto_t *report = fetch(invocation, 0);
    if (!report)
        return text_complain("%s", slotgate_last_error());
    if (invocation->json) {
        answer_print(report, false);
        putchar('\n');
    } else if (isatty(STDOUT_FILENO)) {
        return run_live(invocation);
    } else {
        top_view_print(report, PLAIN_COLUMNS, SIZE_MAX);
        cluster_tell_coverage(report, true);
    }
    return EXIT_DONE;
}
