<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Closure;
use Psr\Log\LoggerInterface;
use Slotgate\Complaints;
use Slotgate\Decision;
use Slotgate\Exception;
use Slotgate\Gate;
use Slotgate\HttpKeys;
use Slotgate\InvalidArgument;
use Slotgate\Lease;
use Slotgate\Refused;
use Slotgate\Unavailable;
use Slotgate\UnknownPlan;

/** The settings and the decision that every middleware shares. */
final class Guard
{
    private const COMPLAINT_INTERVAL_SECONDS = 60;

    private readonly ?Closure $describe;
    private readonly HttpKeys $keys;
    private ?Gate $gate = null;

    /**
     * @param ?callable(mixed, Caller): (array<string, mixed>|Refusal|null) $describe takes the request
     *     and its caller. It returns named arguments for Gate::acquire, which win over `ip` and
     *     `token`; or a refusal to send; or null to leave the request alone.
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
     * @param string[] $forwarded every value of this header, and of the next two
     * @param string[] $authorization
     * @param string[] $api_key
     * @return Lease|Refusal|null a lease, a refusal to send, or null to go on with no limits
     */
    public function admit(
        mixed $request,
        ?string $peer,
        array $forwarded,
        #[\SensitiveParameter] array $authorization,
        #[\SensitiveParameter] array $api_key,
    ): Lease|Refusal|null {
        try {
            $token = $this->keys->token(implode(',', $authorization), implode(',', $api_key));
        } catch (InvalidArgument $error) {
            return Refusal::error(400, $error->getMessage());
        }
        $ip = $this->keys->ip($peer, $forwarded);
        if ($ip === null && $forwarded !== [] && Complaints::isDue('no address', INF)) {
            $this->log('skipping the IP tier: a request has X-Forwarded-For, but no address that can be '
                . "believed. Behind a Unix socket, list 'unix' in trusted_proxies.");
        }
        $described = $this->describe === null ? [] : ($this->describe)($request, new Caller($ip, $token));
        if ($described === null || $described instanceof Refusal) {
            return $described;
        }
        return $this->acquire($described + ['ip' => $ip, 'token' => $token]);
    }

    /** @param array<string, mixed> $arguments */
    private function acquire(#[\SensitiveParameter] array $arguments): Lease|Refusal|null
    {
        try {
            return ($this->gate ??= new Gate($this->socket_path))->acquire(...$arguments);
        } catch (Refused $refused) {
            return Refusal::of($refused->decision);
        } catch (Unavailable $error) {
            $this->complain($this->fail_open ? 'letting a request through unchecked' : 'answering 503', $error);
            return $this->fail_open ? null : Refusal::of(Decision::unavailable());
        } catch (UnknownPlan $error) {
            // Unlike a model or a token, a plan is never the caller's choice.
            throw $error;
        } catch (InvalidArgument $error) {
            $this->complain('answering 400', $error);
            return Refusal::error(400, 'The key, the model or the size is not accepted.');
        }
    }

    private function complain(string $outcome, Exception $error): void
    {
        if (Complaints::isDue($outcome . $error::class, self::COMPLAINT_INTERVAL_SECONDS)) {
            // The message may quote the caller's model.
            $this->log("$outcome: " . addcslashes($error->getMessage(), "\0..\37\177"));
        }
    }

    private function log(string $line): void
    {
        $this->logger === null ? error_log("slotgate: $line") : $this->logger->error("slotgate: $line");
    }
}
