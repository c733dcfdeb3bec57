<?php

// Stands in for Hermes's FileSystemDriver. Like it, this lists and sorts the directory for every message.

declare(strict_types=1);

final class DiskDriver implements Driver
{
    private string $root;
    private float $timeout;

    public function __construct(array $settings)
    {
        $this->root = $settings['directory'];
        $this->timeout = (float) ($settings['visibility_timeout'] ?? 300);
    }

    public function send(Message $message, string $queue): void
    {
        $path = $this->open($queue);
        $due = max(0, $message->execute_at ?? $message->created);
        $name = sprintf('%017.6f-%s.json', $due, bin2hex(random_bytes(8)));
        $body = $message->encode();
        if (@file_put_contents("$path/tmp/$name", $body) !== strlen($body)
            || !@rename("$path/tmp/$name", "$path/new/$name")) {
            @unlink("$path/tmp/$name");
            throw new RuntimeException("Cannot write to $path");
        }
    }

    public function consume(string $queue, callable $handle): bool
    {
        $path = $this->open($queue);
        $this->returnLapsedClaims($path);
        foreach ($this->messagesIn("$path/new") as $name) {
            if ((float) $name > microtime(true)) {
                break;
            }
            $claim = "$path/processing/" . time() . "~$name";
            if (!@rename("$path/new/$name", $claim)) {
                continue;
            }
            try {
                $message = Message::decode((string) @file_get_contents($claim));
            } catch (JsonException) {
                @rename($claim, "$path/failed/$name");
                return true;
            }
            $handle($message);
            @unlink($claim);
            return true;
        }
        return false;
    }

    public function readShutdown(): ?float
    {
        clearstatcache();
        $touched = @filemtime("$this->root/shutdown");
        return $touched === false ? null : max($touched, (float) file_get_contents("$this->root/shutdown"));
    }

    public function writeShutdown(string $time): void
    {
        file_put_contents("$this->root/shutdown", $time);
    }

    private function returnLapsedClaims(string $path): void
    {
        foreach ($this->timeout ? $this->messagesIn("$path/processing") : [] as $claim) {
            if (str_contains($claim, '~') && time() - (int) $claim > $this->timeout) {
                @rename("$path/processing/$claim", "$path/new/" . explode('~', $claim, 2)[1]);
            }
        }
    }

    private function messagesIn(string $directory): array
    {
        return array_filter(@scandir($directory) ?: [], fn (string $name) => str_ends_with($name, '.json'));
    }

    private function open(string $queue): string
    {
        clearstatcache();
        foreach (['tmp', 'new', 'processing', 'failed'] as $part) {
            is_dir("$this->root/$queue/$part") || @mkdir("$this->root/$queue/$part", 0775, true);
        }
        return "$this->root/$queue";
    }
}
