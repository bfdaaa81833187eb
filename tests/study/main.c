/* Prints the tables of docs/forecasts.md: study FIRST-SEED [TRACE.csv] */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/study/study.h"

enum { SEEDS = 200, SURGE_SEEDS = 100, TRACE_MINUTES_MAX = 1440 };

static const char *const pattern_names[PATTERN_COUNT] = {"Steady", "Daily cycle", "Bursty",
                                                         "Fivefold step"};

struct trace {
    GArray *times;
    double amounts[TRACE_MINUTES_MAX], requests[TRACE_MINUTES_MAX];
    size_t minutes; /* whole ones */
};

static void add_row(struct trace *trace, double at, double tokens)
{
    if (at < 60 * (double)trace->minutes || at >= 60 * TRACE_MINUTES_MAX)
        return;
    g_array_append_val(trace->times, at);
    trace->minutes = (size_t)(at / 60);
    trace->amounts[trace->minutes] += tokens;
    trace->requests[trace->minutes]++;
}

/* Takes the first day of rows that have an ISO time, input tokens and output tokens. */
static bool read_trace(const char *path, struct trace *trace)
{
    g_autofree char *text = NULL;
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) first = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return false;
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) cells = g_strsplit(*line, ",", -1);
        g_autoptr(GDateTime) time =
            g_strv_length(cells) == 3 ? g_date_time_new_from_iso8601(cells[0], utc) : NULL;
        if (time && !first)
            first = g_date_time_ref(time);
        if (time)
            add_row(trace, (double)g_date_time_difference(time, first) / G_USEC_PER_SEC,
                    strtod(cells[1], NULL) + strtod(cells[2], NULL));
    }
    return trace->minutes > 20;
}

static void print_comparison(const char *name, int days_before, struct comparison result)
{
    printf("| %s | %d | %.1f%% | %.1f%% | %.0f | %.0f |\n", name, days_before,
           100 * result.forecast.end_share, 100 * result.line.end_share,
           result.forecast.run_out_minutes, result.line.run_out_minutes);
}

static void print_forecasts(unsigned first_seed, const struct trace *trace)
{
    static const int histories[] = {0, 1, 7};
    puts("| Traffic | Days of history | End use | Straight line | Run-out, min | Straight line |\n"
         "|---|--:|--:|--:|--:|--:|");
    for (enum pattern pattern = 0; pattern < PATTERN_COUNT; pattern++)
        for (size_t i = 0; i < G_N_ELEMENTS(histories); i++)
            print_comparison(pattern_names[pattern], histories[i],
                             study_pattern(pattern, histories[i], first_seed, SEEDS));
    if (trace->minutes)
        print_comparison("The trace", 0, study_minutes(trace->amounts, trace->minutes));
}

static int ascending(const void *one, const void *other)
{
    double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

static void print_delays(double *delays, size_t count)
{
    size_t prompt = 0;
    qsort(delays, count, sizeof *delays, ascending);
    while (prompt < count && delays[prompt] <= 60)
        prompt++;
    printf(" %zu of %zu | %.0f s |", prompt, count, delays[count / 2]);
}

static void print_surges(enum pattern pattern, double per_second, unsigned first_seed)
{
    double delays[SURGE_SEEDS];
    for (unsigned i = 0; i < SURGE_SEEDS; i++) {
        g_autoptr(GArray) times = study_requests(pattern, per_second, 3900, first_seed + i);
        delays[i] = study_surge_delay(times, 3600 + i % 60);
    }
    g_autoptr(GArray) week = study_requests(pattern, per_second, 7 * 86400, first_seed);
    printf("| %s, %g a second |", pattern_names[pattern], per_second);
    print_delays(delays, SURGE_SEEDS);
    printf(" %u in a week |\n", study_false_alarms(week));
}

/* Ten times a quiet minute's requests may be nothing unusual, so busy minutes are counted apart. */
static void print_trace_surges(const struct trace *trace, const char *title, double least_share)
{
    double delays[TRACE_MINUTES_MAX],
        mean = (double)trace->times->len / (double)MAX(trace->minutes, 1);
    size_t count = 0;
    for (size_t minute = 15; minute < trace->minutes; minute++)
        if (trace->requests[minute] >= least_share * mean)
            delays[count++] = study_surge_delay(trace->times, 60 * (double)minute);
    if (count == 0)
        return;
    printf("| %s |", title);
    print_delays(delays, count);
    printf(" %u in %zu minutes |\n", study_false_alarms(trace->times), trace->minutes);
}

int main(int count, char **arguments)
{
    static struct trace trace;
    trace.times = g_array_new(false, false, sizeof(double));
    if (count < 2 || (count > 2 && !read_trace(arguments[2], &trace))) {
        fputs("usage: study FIRST-SEED [TRACE.csv], where a trace has over 20 minutes of rows "
              "such as 2023-11-16 18:17:03.98,4808,10\n",
              stderr);
        return EXIT_FAILURE;
    }
    unsigned first_seed = (unsigned)strtoul(arguments[1], NULL, 10);
    print_forecasts(first_seed, &trace);
    puts("\n| Traffic | Flagged within a minute | Median delay | Alarms with no surge added |\n"
         "|---|--:|--:|--:|");
    print_surges(PATTERN_STEADY, 0.25, first_seed);
    print_surges(PATTERN_STEADY, 5, first_seed);
    print_surges(PATTERN_DAILY, 5, first_seed);
    print_surges(PATTERN_BURSTY, 5, first_seed);
    print_trace_surges(&trace, "The trace, from any minute", 0);
    print_trace_surges(&trace, "The trace, from a minute of at least its mean", 1);
    return EXIT_SUCCESS;
}
