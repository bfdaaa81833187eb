/* Checks tokens "sk-0", "sk-1" and so on, and prints the true rates of the first 100:
 *   skewed_load KEYS SECONDS SEED
 * Token N is asked for in proportion to about 1 / (N + 1), as by Zipf's law. A busy machine makes
 * the pace uneven, so older requests count for less, as they do in the rates that the daemon gives.
 */
#include <math.h>
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { COUNTED = 100, FADE_SECONDS = 60 };

#define WORK_SECONDS 4e-6 /* between checks */

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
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
    if (count != 4 || slotgate_open(NULL, &gate) != SLOTGATE_OK)
        return EXIT_FAILURE;
    double keys = strtod(arguments[1], NULL), seconds = strtod(arguments[2], NULL);
    double asked[COUNTED] = {0}, now = seconds_now(), end = now + seconds;
    srand48(strtol(arguments[3], NULL, 10));

    while (now < end) {
        unsigned number = (unsigned)(pow(2 * keys + 1, drand48()) - 1) / 2;
        if (ask(gate, number) < 0)
            return EXIT_FAILURE;
        if (number < COUNTED)
            asked[number] += exp((now - end) / FADE_SECONDS);
        for (double next = seconds_now() + WORK_SECONDS; now < next;)
            now = seconds_now();
    }
    double faded_seconds = FADE_SECONDS * -expm1(-seconds / FADE_SECONDS);
    for (int number = 0; number < COUNTED; number++)
        printf("sk-%d %f\n", number, asked[number] / faded_seconds);
    slotgate_close(gate);
    return EXIT_SUCCESS;
}
