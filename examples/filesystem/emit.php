<?php

// Stands in for an application that emits with Hermes's FileSystemDriver. It needs only php-cli.

function export(string $queue, string $report, ?float $executeAt = null): void
{
    $path = (getenv('HERMES_DIR') ?: __DIR__ . '/queues') . "/$queue";
    foreach (['tmp', 'new', 'processing', 'failed'] as $part) {
        is_dir("$path/$part") || mkdir("$path/$part", 0775, true);
    }
    $created = microtime(true);
    $name = sprintf('%017.6f-%s.json', $executeAt ?? $created, bin2hex(random_bytes(8)));
    file_put_contents("$path/tmp/$name", json_encode(['message' => [
        'id' => bin2hex(random_bytes(16)),
        'type' => 'report.export',
        'created' => $created,
        'payload' => ['report' => $report],
        'execute_at' => $executeAt,
        'retries' => 0,
    ]]));
    rename("$path/tmp/$name", "$path/new/$name");
}

// They run in the opposite order: the high-priority one first, and the delayed one when it is due.
export('exports', 'nightly', microtime(true) + 5);
export('exports', 'monthly');
export('exports_high', 'urgent');
