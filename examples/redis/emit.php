<?php

// Stands in for an application that emits with Hermes's RedisSetDriver. It needs only phpredis.

$redis = new Redis();
$redis->connect('127.0.0.1', (int) (getenv('REDIS_PORT') ?: 6379));

foreach (['report.export' => ['report' => 7], 'invoice.send' => ['invoice' => 12]] as $type => $payload) {
    $redis->sAdd('exports', json_encode(['message' => [
        'id' => bin2hex(random_bytes(16)),
        'type' => $type,
        'created' => microtime(true),
        'payload' => $payload,
        'execute_at' => null,
        'retries' => 0,
    ]]));
}
