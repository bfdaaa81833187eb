<?php

/** The benchmark's PHP worker. main.c gives its arguments and its lines. */

declare(strict_types=1);

use Nyholm\Psr7\Factory\Psr17Factory;
use Psr\Http\Message\ResponseInterface;
use Psr\Http\Message\ServerRequestInterface;
use Slotgate\Gate;
use Slotgate\Lease;
use Slotgate\Middleware\Guard;
use Symfony\Component as Symfony;

require __DIR__ . '/../scenario/php/frameworks.php';

const ARRIVAL_SIZE = 113;
const ARRIVAL_FORMAT = 'a51token/a9channel/a12user/a39ip/Cuser_size/Cip_size';
const USAGE = ['prompt_tokens' => 900, 'completion_tokens' => 400, 'prompt_tokens_details' => ['cached_tokens' => 0]];

/** Addresses, tokens, users and channels, in the order of their arrival. */
function readArrivals(string $path): array
{
    $ips = $tokens = $users = $channels = [];
    foreach (str_split(file_get_contents($path), ARRIVAL_SIZE) as $record) {
        $arrival = unpack(ARRIVAL_FORMAT, $record);
        $ips[] = substr($arrival['ip'], 0, $arrival['ip_size']);
        $users[] = substr($arrival['user'], 0, $arrival['user_size']);
        $tokens[] = $arrival['token'];
        $channels[] = $arrival['channel'];
    }
    return [$ips, $tokens, $users, $channels];
}

// Each contender has its own loop, so that no closure's call is timed with it.

/** What every contender's time includes: fetching the four strings. */
function loop(mixed $none, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++) {
        if ($ips[$i] && $tokens[$i] && $users[$i] && $channels[$i]) {
            $passed++;
        }
    }
    return $passed;
}

function check(Gate $gate, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++) {
        if ($gate->check(ip: $ips[$i], token: $tokens[$i], user: $users[$i], channel: $channels[$i])->allowed) {
            $passed++;
        }
    }
    return $passed;
}

function newGate(string $path, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++) {
        $gate = new Gate($path);
        if ($gate->check(ip: $ips[$i], token: $tokens[$i], user: $users[$i], channel: $channels[$i])->allowed) {
            $passed++;
        }
    }
    return $passed;
}

function headers(Gate $gate, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++) {
        $decision = $gate->check(ip: $ips[$i], token: $tokens[$i], user: $users[$i], channel: $channels[$i]);
        if ($decision->allowed && $decision->headers()) {
            $passed++;
        }
    }
    return $passed;
}

function lease(Gate $gate, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++, $passed++) {
        $gate->acquire(
            ip: $ips[$i],
            token: $tokens[$i],
            user: $users[$i],
            channel: $channels[$i],
            model: 'house-7b',
            input_tokens: 900,
            output_tokens: 500,
        )->settle(USAGE);
    }
    return $passed;
}

function apcu(int $most, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++) {
        if (
            apcu_inc('global') <= $most && apcu_inc($ips[$i]) <= $most && apcu_inc($tokens[$i]) <= $most
            && apcu_inc($users[$i]) <= $most && apcu_inc($channels[$i]) <= $most
        ) {
            $passed++;
        }
    }
    return $passed;
}

/** For those so slow that the closure does not show. */
function each(Closure $passes, array $ips, array $tokens, array $users, array $channels, int $i, int $end): int
{
    for ($passed = 0; $i < $end; $i++) {
        $passed += (int) $passes($ips[$i], $tokens[$i], $users[$i], $channels[$i]);
    }
    return $passed;
}

function symfony(string $folder): Closure
{
    foreach (['RateLimiter', 'Cache', 'Lock'] as $component) {
        require_once "Symfony/Component/$component/autoload.php";
    }
    $limiters = new Symfony\RateLimiter\RateLimiterFactory(
        ['id' => 'bench', 'policy' => 'token_bucket', 'limit' => 10 ** 9, 'rate' => ['interval' => '1 second']],
        new Symfony\RateLimiter\Storage\CacheStorage(new Symfony\Cache\Adapter\ApcuAdapter()),
        new Symfony\Lock\LockFactory(new Symfony\Lock\Store\FlockStore("$folder/locks")),
    );
    return function (string ...$keys) use ($limiters): bool {
        foreach (['global', ...$keys] as $key) {
            if (!$limiters->create($key)->consume()->isAccepted()) {
                return false;
            }
        }
        return true;
    };
}

function guard(string $path, Closure $attribute): Guard
{
    return new Guard(socket_path: $path, describe: fn ($request) => [
        'user' => $attribute($request, 'user'),
        'channel' => $attribute($request, 'channel'),
        'model' => 'house-7b',
        'input_tokens' => 900,
        'output_tokens' => 500,
    ]);
}

/** With no path, the same request and response without the middleware. */
function psr15(?string $path): Closure
{
    $handler = new class implements Psr\Http\Server\RequestHandlerInterface {
        public function handle(ServerRequestInterface $request): ResponseInterface
        {
            $request->getAttribute(Lease::class)?->settle(USAGE);
            return new Nyholm\Psr7\Response();
        }
    };
    $attribute = fn ($request, $name) => $request->getAttribute($name);
    $middleware = $path ? new Slotgate\Middleware\Psr15(guard($path, $attribute), new Psr17Factory()) : null;
    return function (string $ip, string $token, string $user, string $channel) use ($handler, $middleware): bool {
        $headers = ['Authorization' => "Bearer $token"];
        $request = (new Nyholm\Psr7\ServerRequest('POST', '/', $headers, serverParams: ['REMOTE_ADDR' => $ip]))
            ->withAttribute('user', $user)->withAttribute('channel', $channel);
        return ($middleware?->process($request, $handler) ?? $handler->handle($request))->getStatusCode() === 200;
    };
}

function laravel(?string $path): Closure
{
    $next = function (Illuminate\Http\Request $request) {
        $request->attributes->get(Lease::class)?->settle(USAGE);
        return new Illuminate\Http\Response();
    };
    $attribute = fn ($request, $name) => $request->attributes->get($name);
    $middleware = $path ? new Slotgate\Middleware\Laravel(guard($path, $attribute)) : null;
    return function (string $ip, string $token, string $user, string $channel) use ($next, $middleware): bool {
        $request = new Illuminate\Http\Request(
            attributes: ['user' => $user, 'channel' => $channel],
            server: ['REMOTE_ADDR' => $ip, 'HTTP_AUTHORIZATION' => "Bearer $token"],
        );
        return ($middleware?->handle($request, $next) ?? $next($request))->getStatusCode() === 200;
    };
}

function cpuNanoseconds(): int
{
    $used = getrusage();
    $seconds = $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec'];
    return $seconds * 10 ** 9 + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) * 1000;
}

[, $name, $workload, , $place] = $argv;
[$loop, $subject] = match ($name) {
    'check', 'headers', 'lease' => [$name, new Gate($place)],
    'new-gate' => ['newGate', $place],
    'loop' => ['loop', null],
    'apcu' => ['apcu', PHP_INT_MAX],
    'symfony', 'psr15', 'laravel' => ['each', $name($place)],
    'psr15-bare', 'laravel-bare' => ['each', strtok($name, '-')(null)],
};
$arrivals = readArrivals($workload);
// A request's collector never has the benchmark's million strings to walk.
gc_disable();
echo "ready\n";
while (fscanf(STDIN, '%d %d', $first, $count) === 2) {
    [$cpu_before, $began] = [cpuNanoseconds(), hrtime(true)];
    $passed = $loop($subject, ...$arrivals, i: $first, end: $first + $count);
    echo $began, ' ', hrtime(true), ' ', cpuNanoseconds() - $cpu_before, " $passed 0 0\n";
}
