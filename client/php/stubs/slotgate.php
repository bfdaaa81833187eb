<?php

/**
 * The slotgate extension, for editors and static analysers. Do not include this file.
 *
 * Money is dollars as a decimal string, and times are seconds. A key that is null skips its tier.
 */

namespace Slotgate;

final class Gate
{
    /**
     * A process attaches once for each socket, so this is nearly free after the first time.
     *
     * @param ?string $socket_path by default $SLOTGATE_SOCKET, or else /run/slotgate/slotgate.sock
     * @throws NoSegment
     */
    public function __construct(?string $socket_path = null)
    {
    }

    /**
     * Admits or refuses, and counts the request.
     *
     * @param 'normal'|'low'|null $priority
     * @param ?array<string, string|int|null> $extras keys in the config's extra tiers, by tier
     * @throws InvalidArgument|NoSegment
     */
    public function check(
        ?string $ip = null,
        #[\SensitiveParameter] ?string $token = null,
        string|int|null $user = null,
        ?string $channel = null,
        ?string $model = null,
        ?int $input_tokens = null,
        ?int $output_tokens = null,
        ?string $token_plan = null,
        ?string $user_plan = null,
        ?string $group = null,
        ?string $cost = null,
        ?int $requests = null,
        ?string $priority = null,
        ?array $extras = null,
    ): Decision {
    }

    /**
     * As check, and takes seats and holds the estimate until the lease ends.
     *
     * @param 'normal'|'low'|null $priority
     * @param ?string $id usage with one id is booked once in 7 days
     * @param ?float $wait how long to wait for room
     * @param ?float $ttl how long the lease lasts with no update; by default 10 minutes
     * @param ?array<string, string|int|null> $extras keys in the config's extra tiers, by tier
     * @throws Refused|InvalidArgument|NoSegment
     */
    public function acquire(
        ?string $ip = null,
        #[\SensitiveParameter] ?string $token = null,
        string|int|null $user = null,
        ?string $channel = null,
        ?string $model = null,
        ?int $input_tokens = null,
        ?int $output_tokens = null,
        ?string $token_plan = null,
        ?string $user_plan = null,
        ?string $group = null,
        ?string $cost = null,
        ?int $requests = null,
        ?string $priority = null,
        ?string $id = null,
        ?float $wait = null,
        ?float $ttl = null,
        ?array $extras = null,
    ): Lease {
    }

    /**
     * Books usage after the fact, and returns once it is on disk.
     *
     * @param array<string, mixed>|object|null $usage a provider's usage object
     * @param ?array<string, string|int|null> $extras keys in the config's extra tiers, by tier
     * @throws InvalidArgument|Conflict|Unavailable
     */
    public function consume(
        array|object|null $usage = null,
        ?int $input_tokens = null,
        ?int $output_tokens = null,
        ?string $cost = null,
        ?int $cache_read_tokens = null,
        ?int $cache_write_tokens = null,
        ?int $reasoning_tokens = null,
        ?string $ip = null,
        #[\SensitiveParameter] ?string $token = null,
        string|int|null $user = null,
        ?string $channel = null,
        ?string $model = null,
        ?string $token_plan = null,
        ?string $user_plan = null,
        ?string $id = null,
        ?array $extras = null,
    ): void {
    }

    /** Refuses the channel to all workers for this long. It never shortens a cooldown. */
    public function cooldown(string $channel, float $seconds): void
    {
    }

    /** The admin calls, on this gate's socket. */
    public function admin(): Admin
    {
    }
}

/**
 * As a condition, it is true when allowed.
 *
 * @property-read bool $allowed
 * @property-read ?string $reason rate, concurrency, quota, too_large, blocked, cooldown, full or unavailable
 * @property-read ?float $retry_after null where waiting cannot help
 * @property-read ?string $model the model to call, after any downgrade
 * @property-read ?string $channel
 * @property-read ?string $tier the first that refuses; when admitted, that with the least share left
 * @property-read ?string $kind rate, window, concurrent or quota
 * @property-read ?string $unit requests, tokens or usd
 * @property-read int|string|null $limit
 * @property-read int|string|null $remaining
 * @property-read ?string $limit_name
 * @property-read ?float $reset the Unix time at which the limit is whole again
 * @property-read bool $hopeless a spent quota, or a request that can never fit
 * @property-read bool $downgraded
 * @property-read ?string $original_model
 * @property-read ?string $shadowed the reason that a shadow limit would have given
 * @property-read ?array{unit: string, limit: int|string, used: int|string, remaining: int|string} $quota
 */
final class Decision
{
    /** 200, 429, 403 or 503. */
    public function status(): int
    {
    }

    /** @return array<string, string> */
    public function headers(): array
    {
    }

    /** OpenAI's error object as JSON; empty when admitted. */
    public function body(): string
    {
    }

    /** The refusal to send when Slotgate cannot be asked. */
    public static function unavailable(): Decision
    {
    }
}

/**
 * A lease that is still open when its last reference or the request goes is abandoned.
 *
 * @property-read ?string $model the model to call, after any downgrade
 * @property-read ?string $channel the channel to call, after any reroute
 * @property-read Decision $decision that of the acquire
 * @property-read bool $open false once it has been settled, cancelled or abandoned
 */
final class Lease
{
    /**
     * Renews the lease, and notes any usage so far. From now on an error does not cancel it.
     * A side that is left out, input or output, keeps its last value or its estimate.
     *
     * @param array<string, mixed>|object|null $usage a provider's usage object
     * @throws LeaseClosed|InvalidArgument
     */
    public function update(
        array|object|null $usage = null,
        ?int $input_tokens = null,
        ?int $output_tokens = null,
        ?string $cost = null,
        ?int $cache_read_tokens = null,
        ?int $cache_write_tokens = null,
        ?int $reasoning_tokens = null,
    ): void {
    }

    /**
     * Ends the lease with its real usage. After an expiry or an abandon it corrects the books.
     *
     * @param array<string, mixed>|object|null $usage a provider's usage object
     * @param bool $durable return only once the usage is on disk
     * @throws LeaseClosed|InvalidArgument|Unavailable
     */
    public function settle(
        array|object|null $usage = null,
        ?int $input_tokens = null,
        ?int $output_tokens = null,
        ?string $cost = null,
        ?int $cache_read_tokens = null,
        ?int $cache_write_tokens = null,
        ?int $reasoning_tokens = null,
        bool $durable = false,
    ): void {
    }

    /**
     * Ends a lease whose call cost nothing. The request stays counted.
     *
     * @throws LeaseClosed
     */
    public function cancel(): void
    {
    }

    /**
     * Books the last update, or else the estimate. It does nothing to a lease that has ended, or
     * to one that was inherited through a fork.
     *
     * @param bool $failed cancel instead, if no update or settle has been tried
     */
    public function abandon(bool $failed = false): void
    {
    }

    /**
     * Moves the lease to a channel, or to another of a group: by default the acquire's group.
     *
     * @throws Refused|LeaseClosed|InvalidArgument
     */
    public function reroute(?string $channel = null, ?string $group = null, ?string $priority = null): Decision
    {
    }

    /** Only starts the ttl again. False if the lease has ended or expired. */
    public function renew(): bool
    {
    }

    /** While it is on, whatever the script prints counts as update(). */
    public function updateOnOutput(bool $on = true): void
    {
    }
}

/**
 * The daemon's calls. Further named arguments are the fields of slotgate.proto, such as
 * `reason:`, `id:` and `duration_ms:`. Each returns what `slotgate --json` prints.
 */
final class Admin
{
    /** @param ?float $timeout for each answer; by default 30 seconds */
    public function __construct(?string $socket_path = null, ?float $timeout = null)
    {
    }

    /** Any call of the protocol, by name. */
    public function call(string $call, #[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function status(#[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function usage(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function price(?string $model = null, #[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function set(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function unset(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function overrides(#[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function block(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function unblock(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function cooldown(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function forget(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function mode(?string $mode = null, #[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function reload(#[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function reset(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function topup(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        ?string $amount = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function credit(
        ?string $tier = null,
        #[\SensitiveParameter] string|int|null $key = null,
        ?string $amount = null,
        #[\SensitiveParameter] mixed ...$fields,
    ): array {
    }

    public function report(#[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function export(#[\SensitiveParameter] mixed ...$fields): array
    {
    }

    public function audit(#[\SensitiveParameter] mixed ...$fields): array
    {
    }
}

/** Finds the caller's address and token in an HTTP request. */
final class HttpKeys
{
    /**
     * @param string[] $trusted_proxies addresses, networks, or "unix" for a peer with no address
     * @throws InvalidArgument
     */
    public function __construct(array $trusted_proxies = [])
    {
    }

    /**
     * The last address before the trusted proxies.
     *
     * @param string[] $forwarded the values of X-Forwarded-For, in the order received
     */
    public function ip(?string $peer, array $forwarded = []): ?string
    {
    }

    /**
     * The token in `Authorization: Bearer` or `x-api-key`. Join a repeated header's values by commas.
     *
     * @throws InvalidArgument for a repeated header, or two tokens that differ: answer 400
     */
    public function token(
        #[\SensitiveParameter] ?string $authorization,
        #[\SensitiveParameter] ?string $api_key = null,
    ): ?string {
    }
}

/** @internal for the middleware */
final class Complaints
{
    /** True at most once in so many seconds, for each topic in each process. */
    public static function isDue(string $topic, float $seconds): bool
    {
    }
}

class Exception extends \RuntimeException
{
}

/** An acquire or a reroute was not admitted. */
class Refused extends Exception
{
    public readonly Decision $decision;
}

/** An argument is wrong. Nothing was counted. */
class InvalidArgument extends Exception
{
}

class UnknownPlan extends InvalidArgument
{
}

/** There is no such group, or none of its channels serves the model. */
class UnknownGroup extends InvalidArgument
{
}

/** A money limit applies, and the model has no price. */
class NoPrice extends InvalidArgument
{
}

class Unavailable extends Exception
{
}

/** The segment is missing, not this user's to open, or of another version. */
class NoSegment extends Unavailable
{
}

/** Nothing was sent. */
class NoDaemon extends Unavailable
{
}

/** Sent but not answered: send it again with the same id. */
class Timeout extends Unavailable
{
}

/** The id was booked with other amounts. */
class Conflict extends Exception
{
}

class LeaseClosed extends Exception
{
}

class Denied extends Exception
{
}

/** Memory, the disk or the like has run out or failed. */
class SystemFailure extends Unavailable
{
}
