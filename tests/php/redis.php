<?php

// Stands in for Hermes's RedisSetDriver; with layout=zset, for REMP's driver; with a schedule_key too, for
// efabrica's sorted set driver; and with layout=list, for its list driver. None has acks.

declare(strict_types=1);

final class RedisDriver implements Driver
{
    private Redis $redis;
    private string $layout;
    private bool $sorted;
    private string $schedule;
    private ?string $stats;

    public function __construct(private array $settings)
    {
        $this->redis = new Redis();
        $this->redis->connect($settings['host'], $settings['port']);
        $this->redis->select($settings['database']);
        $this->redis->setOption(Redis::OPT_PREFIX, $settings['global_keyprefix'] ?? '');
        $this->layout = $settings['layout'] ?? 'set';
        $this->sorted = $this->layout === 'zset' && !isset($settings['schedule_key']);
        $this->schedule = $settings['schedule_key'] ?? 'hermes_schedule';
        $this->stats = $settings['stats_key'] ?? null;
    }

    public function send(Message $message, string $queue): void
    {
        if ($this->sorted) {
            $this->redis->zAdd($queue, $message->execute_at ?? 0, $message->encode());
            $this->count($message, 1);
        } elseif ($this->layout === 'list') {
            $this->redis->rPush($queue, $message->encode());
        } elseif ($message->execute_at > microtime(true)) {
            $this->redis->zAdd($this->schedule, $message->execute_at, $message->encode());
        } elseif ($this->layout === 'zset') {
            $this->redis->zAdd($queue, $message->execute_at ?? microtime(true), $message->encode());
        } else {
            $this->redis->sAdd($queue, $message->encode());
        }
    }

    /** A body that cannot be decoded is lost, and ends the worker. */
    public function consume(string $queue, callable $handle): bool
    {
        if ($this->sorted) {
            $body = $this->takeDue($queue);
        } elseif ($this->layout === 'list') {
            $body = $this->redis->lPop($queue);
        } else {
            $this->promote();
            $body = $this->layout === 'set'
                ? $this->redis->sPop($queue)
                : array_key_first($this->redis->zPopMin($queue)) ?? false;
        }
        if ($body === false) {
            return false;
        }
        $message = Message::decode($body);
        if ($this->sorted) {
            $this->count($message, -1);
        }
        $handle($message);
        return true;
    }

    public function readShutdown(): ?float
    {
        $time = $this->redis->get('hermes_shutdown');
        return is_numeric($time) ? (float) $time : null;
    }

    public function writeShutdown(string $time): void
    {
        $this->redis->set('hermes_shutdown', $time);
    }

    private function promote(): void
    {
        while (($body = $this->takeDue($this->schedule)) !== false) {
            $this->send(Message::decode($body), queueFor($this->settings, DEFAULT_PRIORITY));
        }
    }

    /** A member belongs to the worker whose ZREM removed it. */
    private function takeDue(string $key): string|false
    {
        $now = sprintf('%.6f', microtime(true));
        while ($due = $this->redis->zRangeByScore($key, '-inf', $now, ['limit' => [0, 1]])) {
            if ($this->redis->zRem($key, $due[0]) === 1) {
                return $due[0];
            }
        }
        return false;
    }

    private function count(Message $message, int $change): void
    {
        if ($this->stats !== null) {
            $this->redis->zIncrBy($this->stats, $change, $message->type);
        }
    }
}
