<?php

/** Makes calls of every kind. Prints how many, and what PHP's heap and the process then grew by. */

declare(strict_types=1);

use Slotgate\Gate;

function privateBytes(): int
{
    preg_match('/RssAnon:\s*(\d+)/', file_get_contents('/proc/self/status'), $found);
    return $found[1] * 1024;
}

function attempt(Closure $call): void
{
    try {
        $call();
    } catch (Slotgate\Exception) {
    }
}

/** Returns the count of its calls. The strings are made anew, so that a lost reference shows. */
function callOften(int $n): int
{
    $gate = new Gate();
    $decision = $gate->check(ip: '192.0.2.' . $n % 9, token: 'k' . $n % 9, user: $n % 9, channel: 'c' . $n % 9);
    [$decision->headers(), $decision->limit, $decision->quota, $decision->channel, $decision->status()];
    $gate->check(user: 'spent', model: "m$n")->body();
    return 7;
}

function callSometimes(int $n): int
{
    $gate = new Gate();
    $lease = $gate->acquire(group: trim(' g'), model: 'm' . $n % 9, user: 1, cost: '0.' . $n % 9, wait: 10);
    $lease->update((object) ['input_tokens' => 9, 'input_tokens_details' => ['cached_tokens' => $n % 9]]);
    $lease->reroute();
    json_encode($lease);
    $n % 3 ? $lease->settle(['prompt_tokens' => 9], cost: '0.01') : $lease->cancel();
    $gate->acquire(channel: 'c' . $n % 9, wait: 10);
    attempt($lease->cancel(...));
    attempt(fn () => $gate->acquire(user: 'spent', model: "m$n"));
    attempt(fn () => $gate->check(ip: "bad$n", model: "m$n"));
    attempt(fn () => $gate->consume(['prompt_tokens' => "x$n"]));
    $keys = new Slotgate\HttpKeys(['10.0.0.0/8']);
    [$keys->ip('10.0.0.1', ['192.0.2.' . $n % 9]), $keys->token("Bearer k$n")];
    return 13;
}

function callSeldom(int $n): int
{
    $gate = new Gate();
    $gate->consume(input_tokens: 1, channel: 'c1');
    $gate->admin()->usage('user', 1);
    attempt(fn () => $gate->admin()->set('user', "u$n", limits: [['rate' => "bad$n"]]));
    return 6;
}

function callAtLeast(int $count): int
{
    for ($calls = $n = 0; $calls < $count; $n++) {
        $calls += callOften($n) + ($n % 20 ? 0 : callSometimes($n)) + ($n % 2000 ? 0 : callSeldom($n));
    }
    return $calls;
}

callAtLeast(intdiv((int) $argv[1], 20));
privateBytes();
[$heap, $process] = [memory_get_usage(), privateBytes()];
$calls = callAtLeast((int) $argv[1]);
echo json_encode([$calls, memory_get_usage() - $heap, privateBytes() - $process]);
