<?php

// A stand-in for your application: Debian's Laravel, with its queue and its cache on Redis.
// It looks for Redis on 127.0.0.1, at REDIS_PORT.

use Illuminate\Contracts\Debug\ExceptionHandler;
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

$app = new Application(__DIR__);
$app['env'] = 'local';
$app->instance('config', new Illuminate\Config\Repository([
    'database' => ['redis' => [
        'client' => 'phpredis',
        'options' => ['prefix' => 'laravel_database_'],
        'default' => $redis + ['database' => 0],
        'cache' => $redis + ['database' => 1],
    ]],
    'cache' => [
        'default' => 'redis',
        'prefix' => 'laravel_cache',
        'stores' => ['redis' => ['driver' => 'redis', 'connection' => 'cache']],
    ],
    'queue' => [
        'default' => 'redis',
        'connections' => ['redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90]],
        'failed' => ['driver' => 'null'],
    ],
    'logging' => ['default' => 'errorlog', 'channels' => ['errorlog' => ['driver' => 'errorlog']]],
]));
$app->singleton(ExceptionHandler::class, Illuminate\Foundation\Exceptions\Handler::class);
Facade::setFacadeApplication($app);
$app->register(Illuminate\Bus\BusServiceProvider::class);
$app->register(Illuminate\Cache\CacheServiceProvider::class);
$app->register(Illuminate\Queue\QueueServiceProvider::class);
$app->register(Illuminate\Redis\RedisServiceProvider::class);
$app->boot();

$artisan = new Illuminate\Console\Application($app, $app['events'], $app->version());
$artisan->add(new Illuminate\Queue\Console\WorkCommand($app['queue.worker'], $app['cache.store']));
$artisan->add(new Illuminate\Queue\Console\RestartCommand($app['cache.store']));

return $artisan;
