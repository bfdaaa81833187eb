<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Closure;
use Psr\Log\LoggerInterface;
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
     * @return Lease|Refusal|null a lease, a refusal to send, or null to go on with no limits
     */
    public function admit(
        mixed $request,
        ?string $peer,
        array $forwarded,
        #[\SensitiveParameter] ?string $authorization,
        #[\SensitiveParameter] ?string $api_key,
    ): Lease|Refusal|null {
        $token = $this->keys->token($authorization, $api_key);
        $arguments = ['ip' => $this->keys->ip($peer, $forwarded), 'token' => $token];
        if ($this->describe !== null) {
            $arguments = array_replace($arguments, ($this->describe)($request, $token));
        }
        try {
            return ($this->gate ??= new Gate($this->socket_path))->acquire(...$arguments);
        } catch (Refused $refused) {
            return Refusal::of($refused->decision);
        } catch (Unavailable $error) {
            $this->log($this->fail_open ? 'letting a request through unchecked' : 'answering 503', $error);
            return $this->fail_open ? null : Refusal::of(Decision::unavailable());
        } catch (UnknownPlan $error) {
            // Unlike a model or a token, a plan is never the caller's choice.
            throw $error;
        } catch (InvalidArgument $error) {
            $this->log('answering 400', $error);
            return Refusal::badRequest();
        }
    }

    private function log(string $outcome, Exception $error): void
    {
        // The message may quote the caller's model.
        $line = "slotgate: $outcome: " . addcslashes($error->getMessage(), "\0..\37\177");
        $this->logger === null ? error_log($line) : $this->logger->error($line);
    }
}
