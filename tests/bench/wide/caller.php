<?php

/** The wide benchmark's worker in PHP. caller.c gives its arguments and its lines. */

declare(strict_types=1);

const USAGE = ['prompt_tokens' => 900, 'completion_tokens' => 400];

[, $name, $path, $socket_path] = $argv;
[$gate, $admin] = [new Slotgate\Gate($socket_path), new Slotgate\Admin($socket_path)];
$keys = new Slotgate\HttpKeys(['10.0.0.0/8']);

// A call that is refused returns false.
$call = match ($name) {
    'check' => fn ($request) => $gate->check(...$request)->allowed,
    'http' => function ($request) use ($gate) {
        $decision = $gate->check(...$request);
        $decision->headers();
        $decision->body();
        return $decision->status() === 200;
    },
    'settle' => function ($request) use ($gate) {
        try {
            $gate->acquire(...$request)->settle(USAGE);
        } catch (Slotgate\Refused) {
            return false;
        }
    },
    'durable' => fn ($request) => $gate->acquire(...$request)->settle(USAGE, durable: true),
    'cancel' => fn ($request) => $gate->acquire(...$request)->cancel(),
    'abandon' => fn ($request) => $gate->acquire(...$request)->abandon(),
    'stream' => function ($request) use ($gate) {
        $lease = $gate->acquire(...$request);
        $lease->update(USAGE);
        $lease->renew();
        $lease->settle(USAGE);
    },
    'reroute' => function ($request) use ($gate) {
        $lease = $gate->acquire(...$request);
        $lease->reroute();
        $lease->settle(USAGE);
    },
    'cooldown' => fn ($request) => $gate->cooldown($request['channel'], 0.001),
    'consume' => fn ($request) => $gate->consume(USAGE, ...$request),
    'find_caller' => fn ($request) => $keys->ip('10.0.0.1', [$request['ip']]) && $keys->token($request['token']),
    'socket' => fn ($request) => $admin->call('check', ...$request)['allowed'],
    'admin' => fn ($calls) => array_map(fn ($each) => $admin->call($each[0], ...$each[1]), $calls),
};

$cpu_ns = function (): int {
    $used = getrusage();
    $seconds = $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec'];
    return $seconds * 10 ** 9 + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) * 1000;
};

$requests = json_decode(file_get_contents($path), true);
gc_disable();
for ($next = 0; fscanf(STDIN, '%d', $count) === 1; $next += $count) {
    $batch = array_map(fn ($i) => $requests[$i % count($requests)], range($next, $next + $count - 1));
    [$refused, $began_ns] = [0, $cpu_ns()];
    foreach ($batch as $request) {
        $refused += (int) ($call($request) === false);
    }
    echo ($cpu_ns() - $began_ns) / $count, ' ', 1 - $refused / $count, "\n";
}
