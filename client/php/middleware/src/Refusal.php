<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Slotgate\Decision;

/** The response to send in place of the application's. */
final class Refusal
{
    /** @param array<string, string> $headers */
    private function __construct(
        public readonly int $status,
        public readonly array $headers,
        public readonly string $body,
    ) {
    }

    public static function of(Decision $decision): self
    {
        return new self($decision->status(), $decision->headers(), $decision->body());
    }

    /** OpenAI's error object, such as a `describe` returns for a bad key or body. */
    public static function error(int $status, string $message, ?string $code = null): self
    {
        return new self($status, ['Content-Type' => 'application/json'], json_encode(['error' => [
            'message' => $message,
            'type' => $status < 500 ? 'invalid_request_error' : 'server_error',
            'code' => $code,
            'param' => null,
        ]], JSON_INVALID_UTF8_SUBSTITUTE));
    }
}
