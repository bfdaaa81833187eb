<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Closure;
use Psr\Log\LoggerInterface;
use Slotgate\Decision;
use Slotgate\Gate;
use Slotgate\HttpKeys;
use Slotgate\Lease;
use Slotgate\NoSegment;
use Slotgate\Refused;

/** The settings and the decision that every middleware shares. */
final class Guard
{
    private readonly ?Closure $describe;
    private readonly HttpKeys $keys;
    private ?Gate $gate = null;

    /**
     * @param ?callable(mixed, ?string): array<string, mixed> $describe takes the request and its
     *     token, and returns named arguments for Gate::acquire. They win over `ip` and `token`.
     * @param string[] $trusted_proxies whose X-Forwarded-For is believed
     * @param bool $fail_open with no segment, let requests through instead of answering 503
     * @param ?LoggerInterface $logger by default, PHP's error log
     */
    public function __construct(
        ?callable $describe = null,
        array $trusted_proxies = [],
        private readonly bool $fail_open = false,
        private readonly ?string $socket_path = null,
        private readonly ?LoggerInterface $logger = null,
    ) {
        $this->describe = $describe === null ? null : $describe(...);
        $this->keys = new HttpKeys($trusted_proxies);
    }

    /**
     * @param string[] $forwarded
     * @return Lease|Decision|null a lease, a refusal to send, or null to go on with no limits
     */
    public function admit(
        mixed $request,
        ?string $peer,
        array $forwarded,
        #[\SensitiveParameter] ?string $authorization,
        #[\SensitiveParameter] ?string $api_key,
    ): Lease|Decision|null {
        $token = $this->keys->token($authorization, $api_key);
        $arguments = ['ip' => $this->keys->ip($peer, $forwarded), 'token' => $token];
        if ($this->describe !== null) {
            $arguments = array_replace($arguments, ($this->describe)($request, $token));
        }
        try {
            return ($this->gate ??= new Gate($this->socket_path))->acquire(...$arguments);
        } catch (Refused $refused) {
            return $refused->decision;
        } catch (NoSegment $error) {
            $outcome = $this->fail_open ? 'letting a request through unchecked' : 'answering 503';
            $line = "slotgate: $outcome: {$error->getMessage()}";
            $this->logger === null ? error_log($line) : $this->logger->error($line);
            return $this->fail_open ? null : Decision::unavailable();
        }
    }
}
