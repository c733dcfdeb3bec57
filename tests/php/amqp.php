<?php
// A stand-in for Hermes's LazyRabbitMqDriver and for RabbitRun. It declares, publishes and consumes as they
// do, on the real php-amqplib.
//
//   php amqp.php URL STYLE NAME send TYPE PAYLOAD [EXECUTE_AT]
//   php amqp.php URL STYLE NAME take COUNT
//
// STYLE is hermes6, hermes5, classic, quorum or pubsub. Each line printed is a JSON value.

require '/usr/share/php/PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

error_reporting(E_ALL & ~E_DEPRECATED);
[, $url, $style, $name, $verb] = $argv;
$at = parse_url($url);
$connection = new AMQPStreamConnection($at['host'], $at['port'], $at['user'], $at['pass'], substr($at['path'], 1));
$channel = $connection->channel();
$isHermes = str_starts_with($style, 'hermes');
[$exchange, $key, $queue] = $isHermes ? ['', $name, $name] : ["{$name}_exchange", '', $name];

if ($isHermes) {
    $channel->queue_declare($queue, false, $style === 'hermes6', false, false);
} elseif ($style === 'pubsub') {
    $channel->exchange_declare($exchange, 'fanout', false, false, false);
    [$queue] = $channel->queue_declare(bin2hex(random_bytes(6)), false, false, true, true);
    $channel->queue_bind($queue, $exchange);
} else {
    $arguments = new AMQPTable($style === 'quorum' ? ['x-queue-type' => 'quorum'] : []);
    $channel->exchange_declare($exchange, 'direct', false, true, false);
    $channel->queue_declare($queue, false, true, false, false, false, $arguments);
    $channel->queue_bind($queue, $exchange);
}

if ($verb === 'send') {
    $payload = json_decode($argv[6], true);
    $document = match ($style) {
        'classic' => ['payload' => $payload, 'queue' => $name],
        'quorum' => ['id' => 41, 'payload' => $payload, 'queue' => $name],
        'pubsub' => $payload,
        default => ['message' => [
            'id' => bin2hex(random_bytes(16)),
            'type' => $argv[5],
            'created' => microtime(true),
            'payload' => $payload,
            'execute_at' => isset($argv[7]) ? (float) $argv[7] : null,
            'retries' => 0,
        ]],
    };
    $isJob = !$isHermes && $style !== 'pubsub';
    $properties = $isJob ? ['content_type' => 'text/plain', 'delivery_mode' => 2] : [];
    $channel->confirm_select();
    $channel->basic_publish(new AMQPMessage(json_encode($document), $properties), $exchange, $key);
    $channel->wait_for_pending_acks(30);
    echo json_encode($document), "\n";
} else {
    if ($style === 'pubsub') {
        echo "\"subscribed\"\n";
    }
    $left = (int) $argv[5];
    $channel->basic_qos(0, 1, false);
    $channel->basic_consume($queue, '', false, false, false, false, function (AMQPMessage $message) use (&$left) {
        echo json_encode(json_decode($message->getBody(), true, flags: JSON_THROW_ON_ERROR)), "\n";
        if (--$left === 0) {
            $message->getChannel()->basic_cancel($message->getConsumerTag());
        }
        $message->ack();
    });
    while ($left > 0) {
        $channel->wait(null, false, 30);
    }
}
$connection->close();
