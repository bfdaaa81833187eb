<?php

/** Loads Debian's PSR-7 and Laravel classes, and the middleware as Composer would. */

namespace {
    require 'Nyholm/Psr7/autoload.php';
    require 'Illuminate/autoload.php';

    spl_autoload_register(function (string $class): void {
        $package = __DIR__ . '/../../../client/php/middleware';
        foreach (json_decode(file_get_contents("$package/composer.json"))->autoload->{'psr-4'} as $prefix => $folder) {
            if (str_starts_with($class, $prefix)) {
                require "$package/$folder" . substr($class, strlen($prefix)) . '.php';
            }
        }
    });
}

// Debian 12 has PSR-15's two interfaces only in an extension that conflicts with Laravel's package.
namespace Psr\Http\Server {
    use Psr\Http\Message\ResponseInterface;
    use Psr\Http\Message\ServerRequestInterface;

    if (!interface_exists(MiddlewareInterface::class)) {
        interface RequestHandlerInterface
        {
            public function handle(ServerRequestInterface $request): ResponseInterface;
        }

        interface MiddlewareInterface
        {
            public function process(ServerRequestInterface $request, RequestHandlerInterface $next): ResponseInterface;
        }
    }
}
