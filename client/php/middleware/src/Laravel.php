<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Closure;
use Illuminate\Http\Request;
use Illuminate\Http\Response as LaravelResponse;
use Slotgate\Lease;
use Symfony\Component\HttpFoundation\Response;
use Symfony\Component\HttpFoundation\StreamedResponse;
use Throwable;

/** The container gives it its Guard. Routes find the lease in the request's attribute Lease::class. */
final class Laravel
{
    public function __construct(private readonly Guard $guard)
    {
    }

    public function handle(Request $request, Closure $next): Response
    {
        $outcome = $this->guard->admit(
            $request,
            $request->server->get('REMOTE_ADDR'),
            $request->headers->all('x-forwarded-for'),
            $request->headers->all('authorization'),
            $request->headers->all('x-api-key'),
        );
        if ($outcome instanceof Refusal) {
            return new LaravelResponse($outcome->body, $outcome->status, $outcome->headers);
        }
        return $outcome === null ? $next($request) : self::serve($outcome, $request, $next);
    }

    private static function serve(Lease $lease, Request $request, Closure $next): Response
    {
        $request->attributes->set(Lease::class, $lease);
        $lease->updateOnOutput();
        try {
            $response = $next($request);
        } catch (Throwable $error) {
            $lease->abandon(failed: true);
            throw $error;
        }
        // Laravel has turned a route's exception into a response by now, perhaps a redirect.
        $failed = $response->getStatusCode() >= 400 || isset($response->exception);
        if ($response instanceof StreamedResponse) {
            $lease->updateOnOutput(false);
            self::holdWhileStreaming($lease, $response, $failed);
        } else {
            $lease->abandon($failed);
        }
        $response->headers->add($lease->decision->headers());
        return $response;
    }

    private static function holdWhileStreaming(Lease $lease, StreamedResponse $response, bool $failed): void
    {
        // Symfony has a getter only from 6.3.
        $stream = (fn () => $this->callback ?? null)->call($response);
        if ($stream === null) {
            return;
        }
        $response->setCallback(static function (mixed ...$arguments) use ($lease, $stream, $failed): void {
            $lease->updateOnOutput(!$failed);
            try {
                $stream(...$arguments);
            } catch (Throwable $error) {
                $lease->abandon(failed: true);
                throw $error;
            }
            $lease->abandon($failed);
        });
    }
}
