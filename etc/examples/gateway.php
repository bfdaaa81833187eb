<?php

/**
 * An OpenAI-compatible gateway with a budget for each user, in front of mock_provider.py:
 *
 *     PROVIDER_URL=http://127.0.0.1:8001 php -S 127.0.0.1:8000 gateway.php
 */

declare(strict_types=1);

use Slotgate\Decision;
use Slotgate\Gate;
use Slotgate\HttpKeys;
use Slotgate\Lease;

const MAX_TOKENS = 256;

/** Slotgate does not authenticate. This stands in for your database. */
function authenticate(#[SensitiveParameter] ?string $token): ?array
{
    $accounts = [
        hash('sha256', 'sk-ann') => ['user' => 'ann'],
        hash('sha256', 'sk-ann-laptop') => ['user' => 'ann'],
        hash('sha256', 'sk-bob') => ['user' => 'bob'],
    ];
    return $accounts[hash('sha256', $token ?? '')] ?? null;
}

function fail(int $status, string $message): never
{
    header('Content-Type: application/json', response_code: $status);
    $type = $status < 500 ? 'invalid_request_error' : 'server_error';
    exit(json_encode(['error' => ['message' => $message, 'type' => $type, 'code' => null, 'param' => null]]));
}

function answer(Decision $decision): void
{
    http_response_code($decision->status());
    foreach ($decision->headers() as $name => $value) {
        header("$name: $value");
    }
    echo $decision->body();
}

/** Only fields that the estimate covers go upstream: `n`, for one, would multiply the cost. */
function upstreamRequest(mixed $asked): array
{
    $most = $asked['max_completion_tokens'] ?? $asked['max_tokens'] ?? MAX_TOKENS;
    if (!is_string($asked['model'] ?? null) || !is_array($asked['messages'] ?? null) || !is_int($most) || $most < 1) {
        fail(400, 'The body must be JSON with a model, messages, and optionally a positive max_tokens.');
    }
    $request = ['model' => $asked['model'], 'messages' => $asked['messages'], 'max_tokens' => min($most, MAX_TOKENS)];
    $streaming = ['stream' => true, 'stream_options' => ['include_usage' => true]];
    return empty($asked['stream']) ? $request : $request + $streaming;
}

/** @return resource */
function callProvider(Lease $lease, array $request)
{
    $context = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => 'Content-Type: application/json',
        'content' => json_encode(['model' => $lease->model] + $request),
    ]]);
    $reply = @fopen(getenv('PROVIDER_URL') . '/v1/chat/completions', 'r', context: $context);
    if ($reply === false) {
        $lease->cancel();
        fail(502, 'The provider failed.');
    }
    $lease->update(); // it costs something from here on, even if this script fails
    return $reply;
}

/** If the client hangs up, PHP stops at the next flush, and the last update is what is booked. */
function relayStream(Lease $lease, $reply, bool $client_wants_usage): void
{
    header('Content-Type: text/event-stream');
    header('X-Accel-Buffering: no');
    while (ob_get_level() > 0) {
        ob_end_flush();
    }
    for ($chunks = 0; ($line = fgets($reply)) !== false;) {
        if (!str_starts_with($line, 'data:')) {
            continue;
        }
        $chunk = json_decode(substr($line, strlen('data:')));
        if (isset($chunk->usage)) {
            $lease->settle($chunk->usage);
        } elseif (($chunk->choices[0]->delta->content ?? '') !== '') {
            $lease->update(output_tokens: ++$chunks);
        }
        if ($client_wants_usage || !isset($chunk->usage)) {
            echo $line, "\n";
            flush();
        }
    }
}

if ($_SERVER['REQUEST_METHOD'] !== 'POST' || strtok($_SERVER['REQUEST_URI'], '?') !== '/v1/chat/completions') {
    fail(404, 'Only POST /v1/chat/completions is served.');
}
$keys = new HttpKeys();
try {
    $token = $keys->token($_SERVER['HTTP_AUTHORIZATION'] ?? null, $_SERVER['HTTP_X_API_KEY'] ?? null);
} catch (Slotgate\InvalidArgument $error) {
    fail(400, $error->getMessage());
}
$account = authenticate($token) ?? fail(401, 'The API key is missing or unknown.');
$asked = json_decode(file_get_contents('php://input'), true);
$request = upstreamRequest($asked);
$input_tokens = intdiv(strlen(json_encode($request['messages'])), 4);

try {
    $lease = (new Gate())->acquire(
        ip: $keys->ip($_SERVER['REMOTE_ADDR'] ?? null),
        token: $token,
        user: $account['user'],
        model: $request['model'],
        input_tokens: $input_tokens,
        output_tokens: $request['max_tokens'],
    );
} catch (Slotgate\Refused $refused) {
    answer($refused->decision);
    exit;
} catch (Slotgate\InvalidArgument) {
    fail(400, 'That model is not served.');
} catch (Slotgate\Unavailable $error) {
    error_log("slotgate: {$error->getMessage()}");
    answer(Decision::unavailable());
    exit;
}

$reply = callProvider($lease, $request);
answer($lease->decision);
if (isset($request['stream'])) {
    relayStream($lease, $reply, !empty($asked['stream_options']['include_usage']));
} else {
    $completion = stream_get_contents($reply);
    $lease->settle(json_decode($completion)->usage ?? fail(502, "The provider's reply was cut short."));
    header('Content-Type: application/json');
    echo $completion;
}
