/* Checks tokens "sk-0", "sk-1" and so on, and prints the true rates of the first 100:
 *   skewed_load KEYS PER-SECOND SECONDS SEED
 * Token N is asked for in proportion to about 1 / (N + 1), as by Zipf's law. */
#include <math.h>
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { COUNTED = 100, BATCH = 200 };

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void wait_until(double seconds)
{
    struct timespec until = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static int ask(slotgate *gate, unsigned number)
{
    char token[32];
    (void)snprintf(token, sizeof token, "sk-%u", number);
    slotgate_decision decision;
    return slotgate_check(gate, &(slotgate_request){.token = slotgate_string(token)}, &decision);
}

int main(int count, char **arguments)
{
    slotgate *gate;
    if (count != 5 || slotgate_open(NULL, &gate) != SLOTGATE_OK)
        return EXIT_FAILURE;
    double keys = strtod(arguments[1], NULL), per_second = strtod(arguments[2], NULL);
    long requests = lround(per_second * strtod(arguments[3], NULL)), asked[COUNTED] = {0};
    srand48(strtol(arguments[4], NULL, 10));

    double began = seconds_now();
    for (long made = 0; made < requests; made++) {
        if (made % BATCH == 0)
            wait_until(began + (double)made / per_second);
        unsigned number = (unsigned)(pow(2 * keys + 1, drand48()) - 1) / 2;
        if (ask(gate, number) < 0)
            return EXIT_FAILURE;
        if (number < COUNTED)
            asked[number]++;
    }
    double seconds = seconds_now() - began;
    for (int number = 0; number < COUNTED; number++)
        printf("sk-%d %f\n", number, (double)asked[number] / seconds);
    slotgate_close(gate);
    return EXIT_SUCCESS;
}
