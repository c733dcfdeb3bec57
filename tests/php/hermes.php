<?php

// A stand-in for the Hermes library, written for these tests from its documented behaviour.
// Usage: php hermes.php emit|work|shutdown|decode <settings as JSON>. See tests/support/php.py.

declare(strict_types=1);

const DEFAULT_PRIORITY = 100;

final class Message
{
    public function __construct(
        public string $id,
        public string $type,
        public float $created,
        public ?array $payload = null,
        public ?float $execute_at = null,
        public int $retries = 0,
    ) {
        if ($id === '') {
            $this->id = vsprintf('%s%s-%s-%s-%s-%s%s%s', str_split(bin2hex(random_bytes(16)), 4));
        }
    }

    /** Keys that Hermes does not know are dropped here, and so are lost by every re-encoding. */
    public static function decode(string $body): self
    {
        $fields = json_decode($body, true, 512, JSON_THROW_ON_ERROR)['message'] ?? null;
        if (!isset($fields['id'], $fields['type']) || !is_numeric($fields['created'] ?? null)) {
            throw new JsonException('Not a Hermes envelope');
        }
        return new self(
            (string) $fields['id'],
            $fields['type'],
            (float) $fields['created'],
            is_array($fields['payload'] ?? null) ? $fields['payload'] : null,
            is_numeric($fields['execute_at'] ?? null) ? (float) $fields['execute_at'] : null,
            is_numeric($fields['retries'] ?? null) ? (int) $fields['retries'] : 0,
        );
    }

    public function encode(): string
    {
        return json_encode(['message' => $this], JSON_THROW_ON_ERROR);
    }
}

interface Driver
{
    public function send(Message $message, string $queue): void;

    /** Passes one due message of the queue to $handle, or returns false. */
    public function consume(string $queue, callable $handle): bool;

    public function readShutdown(): ?float;

    public function writeShutdown(string $time): void;
}

final class Worker
{
    private bool $stopping = false;

    public function __construct(private Driver $driver, private array $settings)
    {
    }

    public function run(): void
    {
        $started = microtime(true);
        pcntl_async_signals(true);
        pcntl_signal(SIGTERM, fn () => $this->stopping = true);
        $queues = $this->settings['priorities'];
        if ($this->settings['only']) {
            $queues = array_intersect_key($queues, array_flip($this->settings['only']));
        }
        krsort($queues);
        report(['event' => 'ready']);
        $count = 0;
        while (!$this->stopping && !$this->isShutDown($started)) {
            if ($this->consumeOne($queues)) {
                $this->stopping = $this->stopping || ++$count === $this->settings['max_items'];
            } elseif ($this->settings['until_idle']) {
                return;
            } else {
                usleep(20_000);
            }
        }
    }

    private function isShutDown(float $started): bool
    {
        $time = $this->driver->readShutdown();
        return $time !== null && $started < $time && $time <= microtime(true);
    }

    private function consumeOne(array $queues): bool
    {
        foreach ($queues as $priority => $queue) {
            if ($this->driver->consume($queue, fn (Message $message) => $this->dispatch($message, $priority))) {
                return true;
            }
        }
        return false;
    }

    private function dispatch(Message $message, int $priority): void
    {
        $handlers = $this->settings['handlers'];
        $handler = $handlers[$message->type] ?? $handlers['*'] ?? null;
        $fails = $message->retries < ($handler['fails'] ?? 0);
        usleep((int) (($handler['seconds'] ?? 0) * 1e6));
        if (!$fails && isset($handler['replies'])) {
            $this->send(new Message('', $handler['replies'], microtime(true), $message->payload));
        }
        if ($fails && $message->retries < ($handler['max_retry'] ?? 25)) {
            $retry = clone $message;
            $before = $retry->retries++;
            $delay = $handler['retry_delay'] ?? $before ** 4 + 15 + random_int(1, 30) * ($before + 1);
            $retry->execute_at = microtime(true) + $delay;
            $this->send($retry);
        }
        $event = $handler === null ? 'dropped' : ($fails ? 'failed' : 'handled');
        report(['event' => $event, 'priority' => $priority] + (array) $message);
    }

    private function send(Message $message): void
    {
        $this->driver->send($message, queueFor($this->settings, DEFAULT_PRIORITY));
    }
}

function queueFor(array $settings, int $priority): string
{
    return $settings['priorities'][$priority] ?? throw new DomainException("Unknown priority $priority");
}

function report(array $fields): void
{
    echo json_encode($fields, JSON_THROW_ON_ERROR, 1024) . "\n";
}

function inputLines(): Generator
{
    while (($line = fgets(STDIN)) !== false) {
        yield $line;
    }
}

function emit(Driver $driver, array $settings): void
{
    foreach (inputLines() as $line) {
        $given = json_decode($line, true, 512, JSON_THROW_ON_ERROR);
        $message = new Message(
            $given['id'] ?? '',
            $given['type'],
            microtime(true),
            $given['payload'] ?? null,
            $given['execute_at'] ?? null,
        );
        $driver->send($message, queueFor($settings, $given['priority'] ?? DEFAULT_PRIORITY));
        report(['id' => $message->id]);
    }
}

function decode(): void
{
    foreach (inputLines() as $line) {
        try {
            report(['body' => Message::decode(base64_decode($line))->encode()]);
        } catch (JsonException) {
            report(['body' => null]);
        }
    }
}

function openDriver(array $settings): Driver
{
    require __DIR__ . "/{$settings['driver']}.php";
    return $settings['driver'] === 'disk' ? new DiskDriver($settings) : new RedisDriver($settings);
}

$settings = json_decode($argv[2] ?? '{}', true);
match ($argv[1]) {
    'emit' => emit(openDriver($settings), $settings),
    'work' => (new Worker(openDriver($settings), $settings))->run(),
    'shutdown' => openDriver($settings)->writeShutdown(sprintf('%.6f', microtime(true))),
    'decode' => decode(),
};
