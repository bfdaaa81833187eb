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

    public static function badRequest(): self
    {
        return new self(400, ['Content-Type' => 'application/json'], json_encode(['error' => [
            'message' => 'The key, the model or the size is not accepted.',
            'type' => 'invalid_request_error',
            'code' => null,
            'param' => null,
        ]]));
    }
}
