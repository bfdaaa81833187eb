<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

/** Whose request it is. A stack trace prints a string argument, but not what an object holds. */
final class Caller
{
    public function __construct(
        public readonly ?string $ip,
        #[\SensitiveParameter] public readonly ?string $token,
    ) {
    }

    /** @return array<string, ?string> */
    public function __debugInfo(): array
    {
        return ['ip' => $this->ip];
    }
}
