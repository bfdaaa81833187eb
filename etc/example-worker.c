/* A worker in miniature: it holds an estimate, "calls the model", and settles the real usage.
 *
 *   example-worker USER REQUESTS
 *
 * It prints a line a request. After a single request it also prints the HTTP reply. */
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static slotgate_usage call_the_model(void)
{
    usleep(5000);
    return (slotgate_usage){.input_tokens = 900, .output_tokens = 100};
}

static void print_reply(const slotgate_decision *decision)
{
    slotgate_headers headers;
    char body[SLOTGATE_BODY_MAX];
    slotgate_http_headers(decision, &headers);
    slotgate_http_body(decision, body);
    printf("HTTP/1.1 %d\n", slotgate_http_status(decision));
    for (size_t i = 0; i < headers.count; i++)
        printf("%s: %s\n", headers.list[i].name.data, headers.list[i].value.data);
    printf("\n%s\n", body);
}

static int serve(slotgate *gate, const char *user, slotgate_decision *decision)
{
    slotgate_request request = {.ip = slotgate_string("203.0.113.7"),
                                .user = slotgate_string(user),
                                .model = slotgate_string("house-7b"),
                                .input_tokens = 900,
                                .output_tokens = 500};
    slotgate_lease lease;
    int result = slotgate_acquire(gate, &request, decision, &lease);
    if (result != SLOTGATE_OK)
        return result;
    slotgate_usage usage = call_the_model();
    return slotgate_settle(gate, &lease, &usage, 0);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: example-worker USER REQUESTS\n", stderr);
        return 2;
    }
    long requests = strtol(argv[2], NULL, 10);
    slotgate *gate = NULL;
    int result = slotgate_open(NULL, &gate);
    for (long i = 0; i < requests && result >= 0; i++) {
        slotgate_decision decision;
        result = serve(gate, argv[1], &decision);
        if (result >= 0 && requests == 1)
            print_reply(&decision);
        else if (result >= 0)
            printf("%s%s\n", result ? "refused: " : "admitted", slotgate_reason_name(result));
    }
    if (result < 0)
        fprintf(stderr, "example-worker: %s\n", slotgate_last_error());
    slotgate_close(gate);
    return result < 0;
}
