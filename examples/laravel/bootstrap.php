<?php

// A stand-in for your application: Debian's Laravel, with its queue and its cache on Redis.
// It looks for Redis on 127.0.0.1, at REDIS_PORT. With DB_URL it has a database too, which holds its failed
// jobs, and its queue or its cache if QUEUE_CONNECTION or CACHE_STORE is "database".

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Database\Events\TransactionBeginning;
use Illuminate\Foundation\Application;
use Illuminate\Support\Facades\Facade;

require 'Illuminate/autoload.php';

spl_autoload_register(function ($class) {
    $file = __DIR__.'/app/'.strtr(substr($class, strlen('App\\')), '\\', '/').'.php';
    if (str_starts_with($class, 'App\\') && is_file($file)) {
        require $file;
    }
});

$redis = ['host' => '127.0.0.1', 'port' => getenv('REDIS_PORT') ?: 6379];
// Laravel reads SQLAlchemy's URL once the Python driver's name is gone.
$database = preg_replace('/^(\w+)\+\w+/', '$1', getenv('DB_URL') ?: '');

$app = new Application(__DIR__);
$app['env'] = 'local';
$app->instance('config', new Illuminate\Config\Repository([
    'database' => [
        'default' => 'main',
        'connections' => ['main' => ['url' => $database] + (str_starts_with($database, 'mysql') ? ['charset' => 'utf8mb4'] : [])],
        'redis' => [
            'client' => 'phpredis',
            'options' => ['prefix' => 'laravel_database_'],
            'default' => $redis + ['database' => 0],
            'cache' => $redis + ['database' => 1],
        ],
    ],
    'cache' => [
        'default' => getenv('CACHE_STORE') ?: 'redis',
        'prefix' => 'laravel_cache',
        'stores' => [
            'redis' => ['driver' => 'redis', 'connection' => 'cache'],
            'database' => ['driver' => 'database', 'table' => 'cache'],
        ],
    ],
    'queue' => [
        'default' => getenv('QUEUE_CONNECTION') ?: 'redis',
        'connections' => [
            'redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90],
            'database' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default', 'retry_after' => 90],
        ],
        'failed' => ['driver' => $database ? 'database-uuids' : 'null', 'database' => 'main', 'table' => 'failed_jobs'],
    ],
    'logging' => ['default' => 'errorlog', 'channels' => ['errorlog' => ['driver' => 'errorlog']]],
]));
$app->singleton(ExceptionHandler::class, Illuminate\Foundation\Exceptions\Handler::class);
Facade::setFacadeApplication($app);
$app->register(Illuminate\Bus\BusServiceProvider::class);
$app->register(Illuminate\Cache\CacheServiceProvider::class);
$app->register(Illuminate\Database\DatabaseServiceProvider::class);
$app->register(Illuminate\Queue\QueueServiceProvider::class);
$app->register(Illuminate\Redis\RedisServiceProvider::class);
$app->boot();

// What 'transaction_mode' => 'IMMEDIATE' does in newer releases: take SQLite's write lock before reading.
if (str_starts_with($database, 'sqlite')) {
    $app['events']->listen(function (TransactionBeginning $event) {
        $event->connection->statement('delete from jobs where 0');
    });
}

$artisan = new Illuminate\Console\Application($app, $app['events'], $app->version());
$artisan->add(new Illuminate\Queue\Console\WorkCommand($app['queue.worker'], $app['cache.store']));
$artisan->add(new Illuminate\Queue\Console\RestartCommand($app['cache.store']));
$artisan->add(new Illuminate\Queue\Console\ListFailedCommand);
$artisan->add(new Illuminate\Queue\Console\RetryCommand);

return $artisan;
