<?php

/**
 * One application behind either middleware: /psr15 or /laravel. The query says what it does.
 *
 * It keeps the lease and the response in globals, as a long-running server might, and logs a lease
 * that only the end of the request would close.
 */

declare(strict_types=1);

use Illuminate\Contracts\Debug\ExceptionHandler;
use Nyholm\Psr7\Factory\Psr17Factory;
use Psr\Http\Message\ResponseInterface;
use Psr\Http\Message\ServerRequestInterface;
use Slotgate\Lease;
use Slotgate\Middleware\Caller;
use Slotgate\Middleware\Guard;
use Slotgate\Middleware\Laravel;
use Slotgate\Middleware\Psr15;

require __DIR__ . '/frameworks.php';

/** The body, piece by piece. */
function pieces(?Lease $lease): Generator
{
    for ($left = (int) ($_GET['pieces'] ?? 0); $left > 0; $left--) {
        yield "piece\n";
        usleep(20_000);
    }
    if (isset($_GET['echo'])) {
        echo 'the answer'; // it stays in PHP's buffer
    }
    if (isset($_GET['fatal'])) {
        @trigger_error('stop', E_USER_ERROR);
    }
    if (isset($_GET['throw'])) {
        throw new RuntimeException('the application failed');
    }
    if (isset($_GET['settle'])) {
        $lease->settle(['prompt_tokens' => 5, 'completion_tokens' => 4]);
    }
    yield $lease === null ? 'unchecked' : "model $lease->model";
}

function whole(?Lease $lease): string
{
    return implode(iterator_to_array(pieces($lease)));
}

function status(): int
{
    return (int) ($_GET['status'] ?? 200);
}

function send(string $bytes): void
{
    echo $bytes;
    ob_flush();
    flush();
}

final class PiecesStream
{
    public $context;
    private Generator $pieces;
    private bool $started = false;

    // phpcs:disable PSR1.Methods.CamelCapsMethodName -- PHP names a stream wrapper's methods
    public function stream_open(): bool
    {
        $this->pieces = stream_context_get_options($this->context)['pieces']['from'];
        return true;
    }

    public function stream_read(): string
    {
        $this->started && $this->pieces->next();
        $this->started = true;
        return $this->pieces->current() ?? '';
    }

    public function stream_eof(): bool
    {
        return $this->started && !$this->pieces->valid();
    }

    public function stream_seek(): bool
    {
        return false;
    }
    // phpcs:enable
}

final class Handler implements Psr\Http\Server\RequestHandlerInterface
{
    public function handle(ServerRequestInterface $request): ResponseInterface
    {
        $lease = $GLOBALS['lease'] = $request->getAttribute(Lease::class);
        if (!isset($_GET['pieces'])) {
            return new Nyholm\Psr7\Response(status(), body: whole($lease));
        }
        stream_wrapper_register('pieces', PiecesStream::class);
        $context = stream_context_create(['pieces' => ['from' => pieces($lease)]]);
        return new Nyholm\Psr7\Response(status(), body: fopen('pieces://', 'r', context: $context));
    }
}

function servePsr15(Guard $guard): void
{
    $request = new Nyholm\Psr7\ServerRequest('GET', '/', array_filter(getallheaders()), serverParams: $_SERVER);
    $response = $GLOBALS['response'] = (new Psr15($guard, new Psr17Factory()))->process($request, new Handler());
    http_response_code($response->getStatusCode());
    foreach ($response->getHeaders() as $name => [$value]) {
        header("$name: $value");
    }
    if (!isset($_GET['pieces'])) {
        send((string) $response->getBody());
    }
    while (!$response->getBody()->eof()) {
        send($response->getBody()->read(4096));
    }
}

function serveLaravel(Guard $guard): void
{
    $app = new Illuminate\Foundation\Application(__DIR__);
    $app->instance(Guard::class, $guard);
    $app->instance(ExceptionHandler::class, new class ($app) extends Illuminate\Foundation\Exceptions\Handler {
        public function report(Throwable $error)
        {
        }

        public function render($request, Throwable $error)
        {
            return new Illuminate\Http\Response('failed', 500);
        }
    });
    $app['router']->get('/laravel', function (Illuminate\Http\Request $request) {
        $lease = $GLOBALS['lease'] = $request->attributes->get(Lease::class);
        if (!isset($_GET['pieces'])) {
            return new Illuminate\Http\Response(whole($lease), status());
        }
        return new Symfony\Component\HttpFoundation\StreamedResponse(function () use ($lease) {
            foreach (pieces($lease) as $piece) {
                send($piece);
            }
        }, status());
    })->middleware(Laravel::class);
    $app->instance('request', Illuminate\Http\Request::capture());
    $app['router']->dispatch($app['request'])->send();
}

$guard = new Guard(
    describe: fn (object $request, Caller $caller) => isset($_GET['exempt']) ? null : [
        'user' => $_GET['user'] ?? $caller->token,
        'user_plan' => $_GET['plan'] ?? null,
        'model' => $_GET['model'] ?? 'house',
        'input_tokens' => 100,
        'ttl' => (float) ($_GET['ttl'] ?? 600),
    ],
    trusted_proxies: (array) ($_GET['trust'] ?? []),
    fail_open: isset($_GET['fail_open']),
);
try {
    str_starts_with($_SERVER['REQUEST_URI'], '/psr15') ? servePsr15($guard) : serveLaravel($guard);
} catch (RuntimeException) {
    headers_sent() || http_response_code(500);
}
if ($GLOBALS['lease']->open ?? false) {
    error_log('the middleware left a lease open');
}
