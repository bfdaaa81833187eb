<?php

/** The twin of ../worker.c. ../README.md gives the protocol. */

declare(strict_types=1);

use Slotgate\Decision;
use Slotgate\Gate;
use Slotgate\Lease;

const TEXTS = ['ip', 'token', 'user', 'channel', 'model', 'token_plan', 'user_plan', 'group', 'id'];
const ERRORS = [
    -1 => 'invalid', -2 => 'unknown_plan', -3 => 'unknown_group', -4 => 'no_price', -5 => 'no_segment',
    -6 => 'no_daemon', -7 => 'timeout', -8 => 'conflict', -9 => 'closed', -10 => 'denied', -11 => 'system',
];

function only(array $fields, string ...$names): array
{
    return array_filter(array_intersect_key($fields, array_flip($names)), fn ($value) => $value !== null);
}

function text(string|array $value, int $n): string
{
    if (is_array($value)) {
        return hex2bin($value['hex']);
    }
    return $value === '{ip}' ? long2ip((100 << 24) + $n) : str_replace('{n}', "$n", $value);
}

function cost(array $fields): array
{
    $cost = $fields['cost_nanodollars'] ?? null;
    return $cost === null ? [] : ['cost' => sprintf('%d.%09d', intdiv($cost, 10 ** 9), $cost % 10 ** 9)];
}

function demand(array $command, array $texts): array
{
    $command['requests'] = ($command['requests'] ?? 0) ?: null;
    return $texts + cost($command) + only($command, 'requests', 'input_tokens', 'output_tokens', 'priority');
}

function usage(array $command): array
{
    $usage = $command['usage'] ?? [];
    return cost($usage) + array_diff_key($usage, ['cost_nanodollars' => 0]) + ['input_tokens' => 0];
}

function acquire(Gate $gate, array $command, array $texts, array &$leases): Decision
{
    $times = ['wait' => ($command['wait_ms'] ?? 0) / 1000, 'ttl' => ($command['ttl_ms'] ?? 0) / 1000 ?: null];
    $lease = $gate->acquire(...demand($command, $texts), ...$times);
    if (isset($command['then'])) {
        useLease($lease, $command['then'], $command, $texts);
    } else {
        $leases[] = $lease;
    }
    return $lease->decision;
}

function useLease(Lease $lease, string $call, array $command, array $texts): ?Decision
{
    if ($call === 'abandon' && !$lease->open) {
        throw new Slotgate\LeaseClosed('the lease has ended', array_search('closed', ERRORS));
    }
    return match ($call) {
        'update' => $lease->update(...isset($command['usage']) ? usage($command) : []),
        'settle' => $lease->settle(...usage($command), ...only($command, 'durable')),
        'cancel' => $lease->cancel(),
        'abandon' => $lease->abandon(...only($command, 'failed')),
        'reroute' => $lease->reroute(...only($texts, 'channel', 'group'), ...only($command, 'priority')),
    };
}

function call(Gate $gate, array $command, int $n, array &$leases): Decision|Slotgate\Exception|null
{
    $texts = array_map(fn ($value) => text($value, $n), only($command, ...TEXTS));
    if (isset($command['extras'])) {
        $texts['extras'] = array_map(fn ($key) => $key === null ? null : text($key, $n), $command['extras']);
    }
    try {
        return match ($command['call']) {
            'check' => $gate->check(...demand($command, array_diff_key($texts, ['id' => 0]))),
            'acquire' => acquire($gate, $command, $texts, $leases),
            'consume' => $gate->consume(...usage($command), ...array_diff_key($texts, ['group' => 0])),
            'cooldown' => $gate->cooldown($texts['channel'], ($command['duration_ms'] ?? 0) / 1000),
            default => useLease($leases[$command['lease'] ?? 0], $command['call'], $command, $texts),
        };
    } catch (Slotgate\Refused $refused) {
        return $refused->decision;
    } catch (Slotgate\Exception $error) {
        return $error;
    }
}

function result(Decision|Slotgate\Exception|null $outcome): array
{
    if ($outcome instanceof Slotgate\Exception) {
        return ['result' => ERRORS[$outcome->getCode()], 'error' => $outcome->getMessage()];
    }
    return ['result' => $outcome?->reason ?? 'ok', 'error' => null];
}

/** Puts the unit and the amounts back as the library has them. */
function figures(array $fields, string ...$names): array
{
    $fields['unit'] = $fields['unit'] === 'usd' ? 'nanodollars' : $fields['unit'] ?? 'requests';
    foreach ($names as $name) {
        if (is_string($fields[$name])) {
            [$whole, $fraction] = explode('.', $fields[$name]);
            $fields[$name] = $whole . str_pad($fraction, 9, '0');
        }
        $fields[$name] = (int) $fields[$name];
    }
    return $fields;
}

function describe(Decision $decision, bool $http): array
{
    $fields = figures((array) $decision, 'limit', 'remaining');
    $fields['quota'] = $decision->quota ? figures($decision->quota, 'limit', 'used', 'remaining') : null;
    $fields['limit_name'] ??= '';
    $fields['reset'] ??= 0.0;
    $fields['retry_after'] ??= 0.0;
    return $fields + ($http ? [
        'status' => $decision->status(),
        'headers' => (object) $decision->headers(),
        'body' => $decision->body(),
    ] : []);
}

function callOnce(Gate $gate, array $command, array &$leases): array
{
    $next = count($leases);
    $outcome = call($gate, $command, $command['first'] ?? 0, $leases);
    return result($outcome)
        + ($outcome instanceof Decision ? describe($outcome, $command['http'] ?? false) : [])
        + (count($leases) > $next ? ['lease' => $next] : []);
}

function callRepeatedly(Gate $gate, array $command, array &$leases): array
{
    [$next, $repeat, $results] = [count($leases), $command['repeat'] ?? 0, []];
    $until = isset($command['for_ms']) ? hrtime(true) + $command['for_ms'] * 1_000_000 : null;
    for ($i = 0; $until ? hrtime(true) < $until : $i < $repeat; $i++) {
        $n = ($command['first'] ?? 0) + ($repeat ? $i % $repeat : $i);
        $name = result(call($gate, $command, $n, $leases))['result'];
        $results[$name] = ($results[$name] ?? 0) + 1;
    }
    return ['results' => (object) $results, 'leases' => array_slice(array_keys($leases), $next)];
}

function say($line, array $answer): void
{
    $flags = JSON_PRESERVE_ZERO_FRACTION | JSON_INVALID_UTF8_SUBSTITUTE | JSON_THROW_ON_ERROR;
    fwrite($line, json_encode($answer, $flags) . "\n");
}

[$input, $output, $leases] = [STDIN, STDOUT, []];
pcntl_signal(SIGCHLD, SIG_IGN);
try {
    $gate = new Gate();
} catch (Slotgate\Exception $error) {
    say($output, result($error));
    exit;
}
say($output, result(null));
while (($line = fgets($input)) !== false) {
    $command = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
    while (hrtime(true) < ($command['start_ns'] ?? 0)) {
        continue;
    }
    if ($command['call'] !== 'fork') {
        $repeated = isset($command['repeat']) || isset($command['for_ms']);
        say($output, $repeated ? callRepeatedly($gate, $command, $leases) : callOnce($gate, $command, $leases));
    } elseif ($child = pcntl_fork()) {
        say($output, result(null) + ['pid' => $child]);
    } else {
        array_map(fclose(...), array_unique([$input, $output], SORT_REGULAR));
        $input = $output = stream_socket_client("unix://{$command['path']}");
        say($output, result(null));
    }
}
