<?php

/** Takes a lease of 100 tokens for the user in the query, and ends as the query says. */

declare(strict_types=1);

$gate = new Slotgate\Gate();
if (!isset($_GET['end'])) {
    http_response_code($gate->check(user: 'shared')->status());
    exit;
}

$lease = $gate->acquire(user: $_GET['user'], input_tokens: 60, output_tokens: 40);
if (isset($_GET['update'])) {
    $lease->update(input_tokens: 7, output_tokens: 0);
}
register_shutdown_function(fn () => @trigger_error('this hides any earlier error from error_get_last'));

function stream(): never
{
    ob_end_flush();
    for (;; usleep(10_000)) {
        echo "more\n";
        flush();
    }
}

function exhaustMemory(): never
{
    ini_set('memory_limit', '8M');
    for ($hoard = [];;) {
        $hoard = [$hoard, str_repeat('x', 100)];
    }
}

function exhaustTime(): never
{
    set_time_limit(1);
    for (;;) {
    }
}

match ($_GET['end']) {
    'return' => null,
    'exception' => throw new RuntimeException(),
    'fatal' => eval('function stream() {}'),
    'user-error' => trigger_error('stop', E_USER_ERROR),
    'memory' => exhaustMemory(),
    'time' => exhaustTime(),
    'stream' => stream(),
};
