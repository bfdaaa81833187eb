<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Psr\Http\Message\ResponseFactoryInterface;
use Psr\Http\Message\ResponseInterface;
use Psr\Http\Message\ServerRequestInterface;
use Psr\Http\Server\MiddlewareInterface;
use Psr\Http\Server\RequestHandlerInterface;
use Slotgate\Lease;
use Throwable;

/** Handlers find the lease in the request's attribute Lease::class. */
final class Psr15 implements MiddlewareInterface
{
    public function __construct(
        private readonly Guard $guard,
        private readonly ResponseFactoryInterface $responses,
    ) {
    }

    public function process(ServerRequestInterface $request, RequestHandlerInterface $handler): ResponseInterface
    {
        $outcome = $this->guard->admit(
            $request,
            $request->getServerParams()['REMOTE_ADDR'] ?? null,
            $request->getHeader('x-forwarded-for'),
            $request->getHeader('authorization'),
            $request->getHeader('x-api-key'),
        );
        if ($outcome instanceof Lease) {
            return self::serve($outcome, $request, $handler);
        }
        return $outcome === null ? $handler->handle($request) : $this->refuse($outcome);
    }

    private static function serve(
        Lease $lease,
        ServerRequestInterface $request,
        RequestHandlerInterface $handler,
    ): ResponseInterface {
        $lease->updateOnOutput();
        try {
            $response = $handler->handle($request->withAttribute(Lease::class, $lease));
        } catch (Throwable $error) {
            $lease->abandon(failed: true);
            throw $error;
        }
        // PSR-7 cannot tell a finished body from one that is made as it is read.
        if ($lease->open) {
            $failed = $response->getStatusCode() >= 400;
            $response = $response->withBody(new LeasedBody($response->getBody(), $lease, $failed));
        }
        return self::withHeaders($response, $lease->decision->headers());
    }

    private function refuse(Refusal $refusal): ResponseInterface
    {
        $response = $this->responses->createResponse($refusal->status);
        $response->getBody()->write($refusal->body);
        $response->getBody()->rewind();
        return self::withHeaders($response, $refusal->headers);
    }

    /** @param array<string, string> $headers */
    private static function withHeaders(ResponseInterface $response, array $headers): ResponseInterface
    {
        foreach ($headers as $name => $value) {
            $response = $response->withHeader($name, $value);
        }
        return $response;
    }
}
