<?php

declare(strict_types=1);

namespace Slotgate\Middleware;

use Closure;
use Psr\Http\Message\StreamInterface;
use Slotgate\Lease;
use Slotgate\LeaseClosed;
use Throwable;

/**
 * A body that renews its lease while it is read, and ends it once it is finished, closed or dropped.
 *
 * Its parameters have no types, so that it fits both versions of psr/http-message.
 *
 * @internal
 */
final class LeasedBody implements StreamInterface
{
    /** @param bool $failed it is an error's body, which is no sign that the call cost anything */
    public function __construct(
        private readonly StreamInterface $body,
        private readonly Lease $lease,
        private readonly bool $failed,
    ) {
        // For a body that prints itself, or that is detached and passed through.
        $lease->updateOnOutput(!$failed);
    }

    public function __destruct()
    {
        $this->lease->abandon($this->failed);
    }

    public function read($length): string
    {
        $bytes = $this->produce(fn () => $this->body->read($length));
        if ($bytes === '') {
            $this->eof();
        } elseif ($this->failed) {
            $this->lease->renew();
        } elseif ($this->lease->open) {
            try {
                $this->lease->update();
            } catch (LeaseClosed) {
                // It expired while the body was silent. A settle still corrects the books.
            }
        }
        return $bytes;
    }

    public function eof(): bool
    {
        $ended = $this->produce($this->body->eof(...));
        if ($ended) {
            $this->lease->abandon($this->failed);
        }
        return $ended;
    }

    public function getContents(): string
    {
        return $this->finish($this->body->getContents(...));
    }

    public function __toString(): string
    {
        return $this->finish($this->body->__toString(...));
    }

    public function close(): void
    {
        $this->finish($this->body->close(...));
    }

    private function produce(Closure $step): mixed
    {
        try {
            return $step();
        } catch (Throwable $error) {
            $this->lease->abandon(failed: true);
            throw $error;
        }
    }

    private function finish(Closure $step): mixed
    {
        $result = $this->produce($step);
        $this->lease->abandon($this->failed);
        return $result;
    }

    public function detach()
    {
        return $this->body->detach();
    }

    public function getSize(): ?int
    {
        return $this->body->getSize();
    }

    public function tell(): int
    {
        return $this->body->tell();
    }

    public function isSeekable(): bool
    {
        return $this->body->isSeekable();
    }

    public function seek($offset, $whence = SEEK_SET): void
    {
        $this->body->seek($offset, $whence);
    }

    public function rewind(): void
    {
        $this->body->rewind();
    }

    public function isWritable(): bool
    {
        return $this->body->isWritable();
    }

    public function write($string): int
    {
        return $this->body->write($string);
    }

    public function isReadable(): bool
    {
        return $this->body->isReadable();
    }

    public function getMetadata($key = null)
    {
        return $this->body->getMetadata($key);
    }
}
