/* Attaches threads until one is refused, prints how that went, and keeps them until stdin ends. */
#include <pthread.h>
#include <semaphore.h>
#include <slotgate.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { STACK_BYTES = 256 << 10 };

static slotgate *gate;
static sem_t tried;
static unsigned attached;
static bool is_refused;

static double thread_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void *attach(void *unused)
{
    double began_ms = thread_ms();
    is_refused = slotgate_check(gate, &(slotgate_request){0}, NULL) < 0;
    if (is_refused)
        printf("{\"attached\": %u, \"refusal_ms\": %f, \"error\": \"%s\"}\n", attached,
               thread_ms() - began_ms, slotgate_last_error());
    attached++;
    sem_post(&tried);
    pause();
    return unused;
}

int main(void)
{
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_BYTES);
    sem_init(&tried, 0, 0);
    if (slotgate_open(NULL, &gate) != SLOTGATE_OK)
        return 1;
    for (pthread_t thread; !is_refused && pthread_create(&thread, &small, attach, NULL) == 0;)
        sem_wait(&tried);
    (void)fclose(stdout);
    (void)getchar();
    _exit(0);
}
